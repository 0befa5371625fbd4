package lab_test

import (
	"testing"

	"virtlet-agent/test/lab"
)

func TestHostIsDebianAsPackaged(t *testing.T) {
	t.Parallel()
	h := lab.BootHost(t, lab.HostOptions{WithoutProduct: true})
	equal(t, "failed units", h.Must("systemctl", "--failed", "--no-legend"), "")
	h.Sh(`for unit in systemd-udevd systemd-logind systemd-journald apparmor libvirtd.socket logrotate.timer; do
			systemctl is-active $unit
		done
		test -e /sys/fs/cgroup/cgroup.controllers`)
	equal(t, "/dev/kvm", h.Must("stat", "-c", "%G %a", "/dev/kvm"), "kvm 660")

	journal := h.Journal()
	h.Must("logger", "-t", "probe", "hello")
	lab.Eventually(t, "the journal's entry", func() bool { return journal("-t", "probe", "-o", "cat") == "hello" })

	h.StartGuest("guest")
	h.Sh(`grep '^libvirt-.*(enforce)' /proc/$(cat /run/libvirt/qemu/guest.pid)/attr/current`)
}
