package soak

import (
	"fmt"
	"sync"
	"time"
)

// judgeScript does what a scheduler's VM would: it gets a new disk in the default pool, and starts. The VM goes with virsh.
const judgeScript = `disk=` + gatePool + `/judge-$1
timeout -s KILL $2 qemu-img create -q -f qcow2 $disk 1M
echo "<domain type='qemu'><name>judge-$1</name><memory unit='MiB'>16</memory><os><type arch='x86_64'>hvm</type></os><devices>
  <disk><driver type='qcow2'/><source file='$disk'/><target dev='vda'/></disk><controller type='usb' model='none'/></devices></domain>" >/tmp/judge.xml
timeout -s KILL $2 virsh -c qemu:///system "create --paused --autodestroy /tmp/judge.xml; destroy judge-$1"`

// A judge starts a real VM again and again, and counts for how long the gate has disagreed with the outcome.
type judge struct {
	campaign *gateCampaign
	stop     func() verdicts

	mu sync.Mutex
	verdicts
	// began is when the latest start was tried, and started whether it worked.
	began   time.Time
	started bool
}

type verdicts struct {
	starts, failures int
	// closed counts the samples in which the node was closed.
	closed                           int
	broken, wronglyOpen, wronglyShut time.Duration
}

func (v verdicts) String() string {
	return fmt.Sprintf("%d of %d starts failed, over %.0f s; open though no VM could start: %.0f s; closed though one could: %.0f s",
		v.failures, v.starts, v.broken.Seconds(), v.wronglyOpen.Seconds(), v.wronglyShut.Seconds())
}

func startJudge(c *gateCampaign) *judge {
	j, stop := &judge{campaign: c}, make(chan struct{})
	var wg sync.WaitGroup
	j.stop = sync.OnceValue(func() verdicts {
		close(stop)
		wg.Wait()
		return j.verdicts
	})
	c.t.Cleanup(func() { j.stop() })
	wg.Go(func() {
		for number := 0; ; number++ {
			select {
			case <-stop:
				return
			default:
				j.try(number)
			}
		}
	})
	return j
}

// try lets one start speak for the time until the next, in which it samples the gate.
func (j *judge) try(number int) {
	const sample, atLeast = 100 * time.Millisecond, time.Second
	c, limit := j.campaign, "5"
	if *duration == 0 {
		limit = "60"
	}
	outcome, began := make(chan bool, 1), time.Now()
	go func() {
		started := c.Run("sh", "-ec", judgeScript, "judge", fmt.Sprint(number), limit).Code == 0
		c.Run("timeout", "-s", "KILL", "1", "sh", "-c", "rm -f "+gatePool+"/judge-* "+qemuLogs+"/judge-"+fmt.Sprint(number-10)+".log")
		outcome <- started
	}()
	var open, shut time.Duration
	for last := began; len(outcome) == 0 || time.Since(began) < atLeast; last = time.Now() {
		time.Sleep(sample)
		if c.closed() {
			shut += time.Since(last)
		} else {
			open += time.Since(last)
		}
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	j.starts, j.began, j.started = j.starts+1, began, <-outcome
	if shut > 0 {
		j.closed++
	}
	if j.started {
		j.wronglyShut += shut
	} else {
		j.failures, j.broken, j.wronglyOpen = j.failures+1, j.broken+open+shut, j.wronglyOpen+open
	}
}

func (j *judge) closings() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.closed
}

// await returns when a start that was tried after the call has had this outcome.
func (j *judge) await(started bool) {
	j.campaign.t.Helper()
	now := time.Now()
	j.campaign.await(fmt.Sprint("a real start to work: ", started), func() string {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.began.Before(now) || j.started != started {
			return j.String()
		}
		return ""
	})
}
