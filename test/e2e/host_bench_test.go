package e2e

import (
	"testing"
	"time"

	"virtlet-agent/test/lab"
)

// BenchmarkNeighboursAtRest measures what the agent makes the host's services spend, as the difference between a window
// with it and one without. The CPU is emulated, so only the ratio to the agent's own time means anything.
func BenchmarkNeighboursAtRest(b *testing.B) {
	const warmUp, window = 20 * time.Second, 100 * time.Second
	h := lab.BootHost(b, lab.HostOptions{})
	h.Sh("systemctl stop '*.timer'")
	h.StartGuest("guest")
	neighbours := []string{"libvirtd", "systemd-udevd", "systemd-journald", "polkit", "dbus"}
	spend := func(units ...string) map[string]float64 {
		millis := func(unit string) float64 {
			return number(b, h.Sh("awk '/^usage_usec/ {print $2 / 1000}' /sys/fs/cgroup/system.slice/"+unit+".service/cpu.stat || echo 0"))
		}
		time.Sleep(warmUp)
		spent := map[string]float64{}
		for _, unit := range units {
			spent[unit] = -millis(unit)
		}
		time.Sleep(window)
		for _, unit := range units {
			spent[unit] = (spent[unit] + millis(unit)) / window.Minutes()
		}
		return spent
	}
	without := spend(neighbours...)
	h.Must("systemd-run", "--unit=agent", "virtlet-agent", "run", "--profile=libvirt", "--timeout=1m")
	lab.Eventually(b, "the agent's first pass", func() bool { return h.Try("curl -fs 127.0.0.1:20258/readyz") })
	with, caused := spend(append(neighbours, "agent")...), 0.0
	for _, unit := range neighbours {
		caused += with[unit] - without[unit]
		b.ReportMetric(with[unit]-without[unit], unit+"-cpu-ms/minute")
	}
	b.ReportMetric(with["agent"], "agent-cpu-ms/minute")
	b.ReportMetric(caused/with["agent"], "neighbours/agent")
	b.ReportMetric(0, "ns/op")
}
