package lab

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// LibvirtSocket is where libvirtd listens.
const LibvirtSocket = "/run/libvirt/libvirt-sock"

// LibvirtOptions adjusts libvirtd. The zero value runs QEMU as QEMUUser, unconfined,
// in libvirtd's own cgroups, with logs written straight to files.
type LibvirtOptions struct {
	// DaemonConf and QEMUConf are lines that take precedence in libvirtd.conf and qemu.conf.
	DaemonConf, QEMUConf string
	// QEMUHook is a script for /etc/libvirt/hooks/qemu.
	QEMUHook string
	// Listen starts the daemon with --listen.
	Listen bool
}

// Libvirtd is the real daemon, running on a node. Kill and Signal come from its Proc.
type Libvirtd struct {
	*Proc
	node *Node
	argv []string
}

// StartLibvirtd configures and starts libvirtd, and returns once it answers.
// The daemon creates its own directories, /var/log/libvirt/qemu among them.
func (n *Node) StartLibvirtd(options ...LibvirtOptions) *Libvirtd {
	n.t.Helper()
	n.ConfigureLibvirt(options...)
	l := &Libvirtd{node: n, argv: []string{"libvirtd"}}
	if slices.ContainsFunc(options, func(o LibvirtOptions) bool { return o.Listen }) {
		l.argv = append(l.argv, "--listen")
	}
	l.Restart()
	return l
}

// ConfigureLibvirt only writes the configuration, for a libvirtd that is started in some other way.
func (n *Node) ConfigureLibvirt(options ...LibvirtOptions) {
	n.t.Helper()
	require(n.t, "libvirt in the node lab", "/usr/sbin/libvirtd", "/usr/bin/virsh", "/usr/bin/qemu-system-x86_64")
	// libvirt takes the first value that it finds for a key.
	var daemon, qemu strings.Builder
	for _, o := range options {
		daemon.WriteString(o.DaemonConf + "\n")
		qemu.WriteString(o.QEMUConf + "\n")
		if o.QEMUHook != "" {
			n.WriteExecutable("/etc/libvirt/hooks/qemu", o.QEMUHook)
		}
	}
	n.WriteFile("/etc/libvirt/libvirtd.conf", daemon.String()+`auth_unix_ro = "none"
auth_unix_rw = "none"
unix_sock_rw_perms = "0700"
`)
	n.WriteFile("/etc/libvirt/qemu.conf", qemu.String()+`user = "libvirt-qemu"
group = "libvirt-qemu"
security_driver = "none"
stdio_handler = "file"
remember_owner = 0
namespaces = []
cgroup_controllers = []
`)
	n.Must("mkdir", "-p", "/var/log/libvirt")
}

// Restart starts the daemon again, killing it first if it still runs, and returns once it answers.
func (l *Libvirtd) Restart() {
	l.node.t.Helper()
	if l.Proc != nil {
		l.Kill()
	}
	l.Proc = l.node.Start(l.argv...)
	l.Await("libvirtd to answer", l.node.LibvirtAnswers)
}

// LibvirtAnswers tells whether a libvirtd answers at LibvirtSocket. It hangs with a stopped one.
func (n *Node) LibvirtAnswers() bool {
	n.t.Helper()
	return n.Try("test -S " + LibvirtSocket + " && virsh -c qemu:///system list")
}

// Virsh runs a virsh command that has to succeed.
func (n *Node) Virsh(args ...string) string {
	n.t.Helper()
	return n.Must(append([]string{"virsh", "-q", "-c", "qemu:///system"}, args...)...)
}

// Guest is a real, emulated VM that has booted and sits halted, at almost no cost.
type Guest struct {
	Name string
	// PID is QEMU's.
	PID int
	// Disk is its boot disk, and Console the file that its serial port writes to.
	Disk, Console string

	node *Node
}

// bootSector writes "up" to the first serial port and halts for good.
var bootSector = func() []byte {
	sector := make([]byte, 1<<20) // The BIOS does not boot from a disk of one sector.
	copy(sector, []byte{
		0xba, 0xf8, 0x03, // mov dx, 0x3f8
		0xb0, 'u', 0xee, //  mov al, 'u'; out dx, al
		0xb0, 'p', 0xee, //  mov al, 'p'; out dx, al
		0xfa,       //       cli
		0xf4,       //       hlt
		0xeb, 0xfd, //       jmp to the hlt
	})
	sector[510], sector[511] = 0x55, 0xaa
	return sector
}()

const guestXML = `<domain type='qemu'>
  <name>%s</name>
  <memory unit='MiB'>16</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type='file'><driver name='qemu' type='raw'/><source file='%s'/><target dev='hda' bus='ide'/></disk>
    <serial type='file'><source path='%s'/></serial>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
  </devices>
</domain>
`

// DefineGuest defines a guest in whichever libvirtd has the node's socket, and does not start it.
func (n *Node) DefineGuest(name string) *Guest {
	n.t.Helper()
	base := "/var/lib/libvirt/images/" + name
	g := &Guest{Name: name, Disk: base + ".img", Console: base + ".console", node: n}
	n.write(g.Disk, bootSector, 0o644)
	n.WriteFile("/tmp/"+name+".xml", fmt.Sprintf(guestXML, name, g.Disk, g.Console))
	n.Virsh("define", "/tmp/"+name+".xml")
	return g
}

// StartGuest defines and starts a guest, and returns once it has booted.
func (n *Node) StartGuest(name string) *Guest {
	n.t.Helper()
	g := n.DefineGuest(name)
	n.Virsh("start", name)
	Eventually(n.t, "guest "+name+" to boot", func() bool { return n.ReadFile(g.Console) == "up" })
	g.findPID()
	return g
}

// findPID does without libvirt's PID file, which is of no use when the daemon is in a pod with its own PIDs.
func (g *Guest) findPID() {
	g.node.t.Helper()
	var err error
	g.PID, err = strconv.Atoi(g.node.Must("pgrep", "-f", "^/usr/bin/qemu-system-x86_64 -name guest="+g.Name+","))
	must(g.node.t, err)
}

// Alive tells, without asking libvirtd, whether the guest's QEMU is there and neither stopped nor dead.
func (g *Guest) Alive() bool {
	g.node.t.Helper()
	return g.node.Try(fmt.Sprintf("grep -q '^State:.[RSD]' /proc/%d/status", g.PID))
}

// Root returns the path at which the test's own process sees the node's files, for as long as the node lasts.
func (n *Node) Root() string {
	n.t.Helper()
	info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", n.pidfd.Fd()))
	must(n.t, err)
	_, rest, _ := strings.Cut(string(info), "\nPid:")
	return "/proc/" + strings.Fields(rest)[0] + "/root"
}

// HoldingHook is a QEMUHook that keeps a domain NAME locked as it starts, for as long as /tmp/hold-NAME exists.
// It creates /tmp/held-NAME, and in the end it fails that start.
const HoldingHook = `#!/bin/sh
[ "$2" = prepare ] && [ -e "/tmp/hold-$1" ] || exit 0
touch "/tmp/held-$1"
while [ -e "/tmp/hold-$1" ]; do sleep 0.2; done
rm "/tmp/held-$1"
exit 1
`

// HoldGuest starts a defined guest under HoldingHook, and returns once libvirt has it locked.
func (n *Node) HoldGuest(name string) (release func()) {
	n.t.Helper()
	n.Must("touch", "/tmp/hold-"+name)
	virsh := n.Start("virsh", "-c", "qemu:///system", "start", name)
	virsh.Await("the hook to run", func() bool { return n.Exists("/tmp/held-" + name) })
	return func() {
		n.Must("rm", "/tmp/hold-"+name)
		virsh.Wait()
	}
}
