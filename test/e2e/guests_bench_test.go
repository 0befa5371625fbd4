package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"virtlet-agent/test/lab"
)

// BenchmarkGuestFaultToEvent measures from the kill of a guest's QEMU until the API server has the Event.
func BenchmarkGuestFaultToEvent(b *testing.B) {
	s := guestsNewSite(b, "")
	var took []time.Duration
	for i := range 9 {
		name := fmt.Sprint("vm", i)
		kill := s.Start("sh", "-c", fmt.Sprintf("trap 'kill -KILL %d; exit' USR1; echo ready; sleep 600 & wait", s.StartGuest(name).PID))
		kill.AwaitOutput("ready")
		began := time.Now()
		kill.Signal(unix.SIGUSR1)
		for len(s.events("domain "+name)) == 0 {
			if time.Sleep(2 * time.Millisecond); time.Since(began) > lab.WaitLimit {
				b.Fatal("no Event for " + name)
			}
		}
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(took[len(took)-1].Seconds()*1000, "max-ms")
}
