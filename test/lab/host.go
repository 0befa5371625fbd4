package lab

import (
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
)

// Host is Debian 12 as its packages set it up, under emulation: systemd, udev, logind, journald, polkit, AppArmor,
// cgroup v2, logrotate and socket-activated libvirt. It has KVM and no network card. Anything may be done to it.
type Host struct {
	*Shell
	disk    *os.File
	machine *hostMachine
}

// HostOptions adjusts a host lab.
type HostOptions struct {
	// WithoutProduct neither builds nor installs the agent and the driver.
	WithoutProduct bool
}

// RequireHost skips the test where BootHost would, for a test that has costly work to do first.
func RequireHost(t T) {
	t.Helper()
	requireRoot(t, "host lab")
	if runtime.GOARCH != "amd64" {
		skip(t, "host lab", "it is an x86-64 machine")
	}
	require(t, "host lab", hostQEMU, "qemu-img", cachePath("host", "root.img"))
}

// BootHost returns a host lab that lasts until the test ends. Each resumes from a snapshot of the untouched, booted
// machine, which takes seconds, so a test can have one of its own. The first call after test/setup.sh takes the snapshot.
func BootHost(t T, options HostOptions) *Host {
	t.Helper()
	RequireHost(t)
	// These are built first, since a machine that runs costs CPU even while it waits.
	build(t, initPackage)
	var product []string
	if !options.WithoutProduct {
		product = productPackages
	}
	for _, pkg := range product {
		build(t, pkg)
	}

	snapshot := hostSnapshot(t)
	h := &Host{disk: newOverlay(t, snapshot.disk, "qcow2")}
	h.machine = startHostMachine(t, h.disk, snapshot.memory)
	h.Shell = newShell(t, h.machine.connect(t))
	for _, pkg := range product {
		h.Install(pkg)
	}
	return h
}

// Subtest returns the same machine for a subtest. Reboot is not for such a copy.
func (h *Host) Subtest(t T) *Host {
	sub := *h
	sub.Shell = h.For(t)
	return &sub
}

// Reboot shuts the machine down through systemd and boots it from its disk, which takes about a minute of CPU.
// Copies of its Shell that were made before are of no use afterwards.
func (h *Host) Reboot() {
	h.t.Helper()
	// A timer lets the command return before the shutdown ends the connection.
	h.Must("systemd-run", "--on-active=1", "--timer-property=AccuracySec=1", "systemctl", "reboot")
	h.machine.awaitExit(h.t)
	h.machine = startHostMachine(h.t, h.disk, "")
	h.machine.awaitBoot(h.t)
	h.client = h.machine.connect(h.t)
}

// Journal starts to record the journal. The function returns the entries that have come since, one a line,
// narrowed by these arguments to journalctl.
func (h *Host) Journal() func(args ...string) string {
	h.t.Helper()
	since := h.Must("date", "+@%s.%6N")
	return func(args ...string) string {
		h.t.Helper()
		h.Must("journalctl", "--sync")
		return h.Must(append([]string{"journalctl", "--quiet", "--since", since}, args...)...)
	}
}

const hostGuestXML = `<domain type='kvm'>
  <name>%[1]s</name>
  <memory unit='MiB'>32</memory>
  <os><type>hvm</type></os>
  <devices>
    <disk type='file'><source file='/var/lib/libvirt/images/%[1]s.img'/><target dev='hda' bus='ide'/></disk>
    <interface type='ethernet'><model type='virtio'/><rom enabled='no'/></interface>
    <serial type='file'><source path='%[2]s'/></serial>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
  </devices>
</domain>
`

// StartGuest defines and starts a KVM guest with a tap device, and returns once it has booted. It then sits halted.
func (h *Host) StartGuest(name string) {
	h.t.Helper()
	console := path.Join("/var/log/libvirt/qemu", name+".console")
	h.write("/var/lib/libvirt/images/"+name+".img", bootSector, 0o644)
	h.Stdin(fmt.Sprintf(hostGuestXML, name, console)).Must("virsh", "define", "/dev/stdin")
	h.Must("virsh", "start", name)
	Eventually(h.t, "guest "+name+" to boot", func() bool { return h.ReadFile(console) == "up" })
}

// connect sends lab-init to the service that waits for it.
func (m *hostMachine) connect(t T) *client {
	t.Helper()
	program := build(t, initPackage).data
	go func() { _, _ = io.WriteString(m.requests, fmt.Sprintf("%d\n%s", len(program), program)) }() // connect tells of a failure
	c, err := connect(m.replies, m.requests)
	must(t, err)
	return c
}
