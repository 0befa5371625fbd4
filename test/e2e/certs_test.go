package e2e

import (
	"strconv"
	"testing"

	"virtlet-agent/test/lab"
)

// The certificates are where only libvirtd's pod has them.
func TestConsoleCertificatesAgreeWithRealStarts(t *testing.T) {
	t.Parallel()
	lab.RequireServices(t)
	const id, issue = "certs.qemu", issueScript + "issue /srv/pki/libvirt-vnc/server- "
	n := lab.NewNode(t)
	h := newNeedsHost(t, n.Shell).inPod("virtlet")
	nova := h.inPod("openstack-helm")
	h.Sh(issue + "-1 99; cp /tmp/ca.pem /srv/pki/libvirt-vnc/ca-cert.pem; mkdir /etc/pki")
	n.ConfigureLibvirt(lab.LibvirtOptions{QEMUConf: "vnc_tls = 1"})
	libvirtContained(n.Shell, "mount --bind /srv/pki /etc/pki").Await("libvirtd to answer", n.LibvirtAnswers)
	h.define("desk", "<graphics type='vnc' autoport='yes' listen='127.0.0.1'/>", "")
	nova.want(id, lab.OK, "", "valid for vnc")
	h.starts("desk")

	for _, c := range []struct{ script, libvirts, reason, ours string }{
		{issue + "-9 -1", "has expired", "CertificateExpired", "/etc/pki/libvirt-vnc/server-cert.pem expired on"},
		{issue + "1 9", "not yet active", "CertificateInvalid", "not valid before"},
		{issue + "-1 99; chmod 600 /srv/pki/libvirt-vnc/server-key.pem", "server-key.pem", "CertificateUnreadable", "server-key.pem"},
		{issueScript + "rm /srv/pki/*/server-key.pem; key /srv/pki/libvirt-vnc/server-key.pem", "do not match", "CertificateInvalid", "does not belong"},
		{"rm /srv/pki/*/server-key.pem", "server-key.pem", "CertificateMissing", "server-key.pem"},
	} {
		h.Sh(c.script)
		h.refuses("virsh start desk", c.libvirts)
		h.want(id, lab.Warn, c.reason, c.ours, "VMs: desk")
	}
	nova.want(id, lab.Fail, "ConsoleCertificateUnusable", "no VM with a VNC console starts")

	h.Sh(issue + "-95 5")
	h.Sh("virsh start desk")
	nova.want(id, lab.Warn, "CertificateExpiring", "expires on")
	h.Sh(issue + "-1 99")
	nova.want(id, lab.Warn, "CertificateNotLoaded", "the consoles of desk still serve")
	h.Sh("virsh destroy desk; virsh start desk")
	h.Sh(issue + "-1 98")
	nova.want(id, lab.OK, "")

	t.Run("the limits of a real QEMU and daemon", func(t *testing.T) {
		h := newNeedsHost(t, n.Shell).inPod("openstack-helm")
		h.want("limits.files", lab.OK, "")
		qemu := h.Sh("cat /run/libvirt/qemu/desk.pid")
		open := int(number(t, h.Sh("ls /proc/"+qemu+"/fd | wc -l")))
		h.User(lab.QEMUUser).Must("prlimit", "--pid", qemu, "--nofile="+strconv.Itoa(open)+":", "--nproc=5:")
		report := h.check("limits.files,limits.processes")
		report.Want(t, "limits.files", lab.Warn, "OpenFilesLow", "which runs the VM desk")
		report.Want(t, "limits.processes", lab.Warn, "ProcessesLow", "of 5 threads that QEMU's user 64055 may have")
	})
}
