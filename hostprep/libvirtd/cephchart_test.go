package libvirtd

import (
	"os"
	"testing"
	"time"

	"virtlet-agent/internal/host"
	"virtlet-agent/internal/libvirt"
)

func TestAStartScriptComesFirstOnlyWhileItCanStillAct(t *testing.T) {
	its, other := libvirt.UUID{1}, libvirt.UUID{2}
	script := func(start, age time.Duration) startScript {
		return startScript{secrets: []scriptSecret{{its, "usage"}}, daemonStart: start, daemonAge: age}
	}
	c := &cephCheck{seenWhole: map[libvirt.UUID]time.Duration{its: time.Hour}}
	for name, test := range map[string]struct {
		script startScript
		uuid   libvirt.UUID
		want   bool
	}{
		"a new daemon":                   {script(2*time.Hour, time.Second), its, true},
		"one that has had the secret":    {script(time.Hour, time.Second), its, false},
		"one whose script has given up":  {script(2*time.Hour, scriptTime), its, false},
		"a secret that the script lacks": {script(2*time.Hour, time.Second), other, false},
		"no script":                      {startScript{}, its, false},
	} {
		if got := c.scriptComesFirst(test.script, test.uuid); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

var testsBegan = time.Now()

func TestTheAgeOfAProcess(t *testing.T) {
	h, err := host.Open("")
	if err != nil {
		t.Skipf("there is no host to look at: %v", err)
	}
	atLeast := time.Since(testsBegan)
	if start, age := lifetime(h.Process(os.Getpid())); start <= 0 || age < atLeast || age > time.Since(testsBegan)+scriptTime {
		t.Errorf("this process began %v after boot, and is %v old", start, age)
	}
}
