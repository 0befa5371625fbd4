//go:build modular

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"virtlet-agent/test/lab"
)

func TestModularDaemons(t *testing.T) {
	t.Parallel()
	m := lab.NewModular(t, lab.LibvirtOptions{QEMUHook: lab.HoldingHook, DaemonConf: "max_clients = 25"})
	m.StartGuest("running")
	m.DefineGuest("stuck")

	t.Run("virtqemud answers", func(t *testing.T) {
		report := libvirtCheck(m.For(t))
		report.Want(t, libvirtConnection, lab.OK, "", "libvirt 11.", "virtqemud-sock", "domains: 2, running: 1")
		report.Want(t, "libvirt.owner", lab.OK, "", fmt.Sprintf("virtqemud (process %d", m.QEMU.PID))
	})

	t.Run("run connects again after virtsecretd restarts", func(t *testing.T) {
		const uuid, key = "457eb676-33da-42ec-9a8c-9293d545c337", "AQAAAAAAAAAAABAAAQIDBAUGBwgJCgsMDQ4P/w=="
		s := m.For(t).Env("CEPH_CINDER_USER=cinder", "LIBVIRT_CEPH_CINDER_SECRET_UUID="+uuid, "CEPH_CINDER_KEYRING="+key)
		agent, metric := libvirtRun(m.Node, s, "--only=libvirt", "--timeout=30s", "--interval=1s")
		hasKey := func() bool {
			return strings.Contains(s.Run("virsh", "-c", "qemu:///system", "secret-get-value", uuid).Stdout, key)
		}
		is := func(status lab.Status) func() bool {
			return func() bool { return metric(libvirtStatus("libvirt.ceph", status)) == "1" }
		}
		agent.Await("the secret to be defined", hasKey)
		agent.Await("libvirt.ceph to pass", is(lab.OK))

		m.Secret.Kill()
		agent.Await("virtsecretd's absence to be noticed", is(lab.Unknown))
		s.Sh("rm -r /etc/libvirt/secrets")
		m.RestartSecret()
		agent.Await("the secret to be defined again", hasKey)
		agent.Await("libvirt.ceph to pass", is(lab.OK))
		agent.Await("the next probe to count one reconnect", func() bool { return metric("virtlet_agent_libvirt_reconnects_total") == "1" })
	})

	t.Run("a locked domain only warns", func(t *testing.T) {
		defer m.HoldGuest("stuck")()
		libvirtAwaitReason(t, m.For(t), "DomainStuck", "--timeout=2s").
			Want(t, libvirtConnection, lab.Warn, "DomainStuck", "the domain stuck")
	})

	t.Run("max_clients is read from virtqemud.conf", func(t *testing.T) {
		m.For(t).Start("sh", "-c", "for i in $(seq 25); do virsh -c qemu:///system event --all --loop & done; wait")
		r := libvirtAwaitReason(t, m.For(t), "LibvirtTooManyClients", "--timeout=2s").
			Want(t, libvirtConnection, lab.Fail, "LibvirtTooManyClients", "max_clients = 25", "held by virsh")
		if !strings.Contains(r.Remedy, "virtqemud.conf") {
			t.Errorf("remedy: %s", r.Remedy)
		}
	})

	t.Run("a stopped virtqemud is wedged, and a dead one refuses", func(t *testing.T) {
		m.QEMU.Signal(syscall.SIGSTOP)
		libvirtCheck(m.For(t), "--timeout=2s").Want(t, libvirtConnection, lab.Fail, "LibvirtWedged", "is stopped")
		m.QEMU.Kill()
		libvirtCheck(m.For(t)).Want(t, libvirtConnection, lab.Fail, "LibvirtRefusing", "virtqemud-sock")
	})
}
