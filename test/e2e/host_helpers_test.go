package e2e

import (
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

// hostWantClean asserts that every check passed or did not apply, and that none had a repair.
func hostWantClean(t *testing.T, report lab.Report) {
	t.Helper()
	for _, r := range report.Results {
		if r.Status != lab.OK && r.Status != lab.Skip || r.Repaired {
			t.Errorf("not clean: %+v", r)
		}
	}
	if report.Code != 0 || report.Stderr != "" {
		t.Errorf("exit status %d; stderr:\n%s", report.Code, report.Stderr)
	}
}

// hostMetric returns a metric of the running agent, as a value for each set of labels. It is empty until the agent serves.
func hostMetric(h *lab.Host, name string) map[string]string {
	series := map[string]string{}
	for line := range strings.Lines(h.Run("curl", "-fs", "127.0.0.1:20258/metrics").Stdout) {
		if rest, ok := strings.CutPrefix(line, "virtlet_agent_"+name+"{"); ok {
			labels, value, _ := strings.Cut(strings.TrimSpace(rest), "} ")
			series[labels] = value
		}
	}
	return series
}

// hostAwaitRuns waits until a check has run n more times, and returns how often each check was seen to run meanwhile.
func hostAwaitRuns(t *testing.T, h *lab.Host, id string, n int) map[string]int {
	t.Helper()
	runs, last := map[string]int{}, hostMetric(h, "check_duration_seconds")
	lab.Eventually(t, id+" to run again", func() bool {
		for labels, duration := range hostMetric(h, "check_duration_seconds") {
			if duration != last[labels] {
				last[labels] = duration
				runs[strings.Split(labels, `"`)[1]]++
			}
		}
		return runs[id] >= n
	})
	return runs
}

func hostAwaitReady(t *testing.T, h *lab.Host) {
	t.Helper()
	lab.Eventually(t, "the agent's first pass", func() bool { return h.Run("curl", "-fs", "127.0.0.1:20258/readyz").Code == 0 })
}

// hostUevents returns the number of the kernel's last uevent, once udev has handled it.
func hostUevents(h *lab.Host) string {
	return h.Sh("udevadm settle; cat /sys/kernel/uevent_seqnum")
}
