package lab

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	hostQEMU = "/usr/bin/qemu-system-x86_64"
	// bootTimeout allows for a machine whose cores are shared with many other labs.
	bootTimeout = 15 * time.Minute
)

// hostMachine is one run of a host lab's QEMU. It ends where the machine would reboot.
type hostMachine struct {
	requests io.Writer
	replies  *os.File
	monitor  *os.File
	ended    <-chan struct{}
}

// hostQEMUArgs expects the disk as descriptor 3, and the monitor's socket as 4.
func hostQEMUArgs() []string {
	return []string{
		"-machine", "q35,sata=off,smbus=off,i8042=off", "-accel", "tcg", "-cpu", "max", "-m", "1536",
		"-nodefaults", "-display", "none", "-no-reboot", "-serial", "file:/dev/stderr",
		"-drive", "file=/dev/fd/3,format=qcow2,if=virtio,cache=unsafe", "-device", "virtio-rng-pci",
		"-chardev", "stdio,id=lab,signal=off", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=lab,name=lab",
		"-chardev", "socket,id=monitor,fd=4", "-mon", "monitor",
		"-kernel", cachePath("host", "vmlinux"), "-initrd", cachePath("host", "initrd"),
		// Emulation on a busy machine misses the kernel's timer check and systemd's deadlines.
		"-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0 " +
			"no_timer_check systemd.default_timeout_start_sec=900 systemd.service_watchdogs=0",
	}
}

// startHostMachine boots from the disk or, given the file of a snapshot's memory, resumes from that.
func startHostMachine(t T, disk *os.File, memory string) *hostMachine {
	t.Helper()
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	m := &hostMachine{monitor: os.NewFile(uintptr(sockets[0]), "monitor")}
	qemuMonitor := os.NewFile(uintptr(sockets[1]), "monitor")
	defer qemuMonitor.Close()

	var console lockedBuffer
	cmd := exec.Command(hostQEMU, hostQEMUArgs()...)
	cmd.Dir, cmd.ExtraFiles, cmd.Stderr = cachePath("host"), []*os.File{disk, qemuMonitor}, &console
	if memory != "" {
		cmd.Args = append(cmd.Args, "-incoming", "exec:cat "+memory)
	}
	m.requests, err = cmd.StdinPipe()
	must(t, err)
	replies, qemuReplies, err := os.Pipe()
	must(t, err)
	defer qemuReplies.Close()
	m.replies, cmd.Stdout = replies, qemuReplies
	m.ended, err = startWithTest(cmd)
	must(t, err)
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-m.ended
		_, _ = m.monitor.Close(), m.replies.Close()
		if t.Failed() {
			t.Logf("last output of the console:\n%s", tail(console.String()))
		}
	})
	return m
}

func (m *hostMachine) awaitBoot(t T) {
	t.Helper()
	must(t, m.replies.SetReadDeadline(time.Now().Add(bootTimeout)))
	if _, err := fmt.Fscanf(m.replies, "booted\n"); err != nil {
		t.Fatalf("the host lab did not boot: %v", err)
	}
	must(t, m.replies.SetReadDeadline(time.Time{}))
}

func (m *hostMachine) awaitExit(t T) {
	t.Helper()
	select {
	case <-m.ended:
	case <-time.After(bootTimeout):
		t.Fatalf("the host lab still runs after %v", bootTimeout)
	}
}

// newOverlay returns a disk in memory that takes the writes to another.
func newOverlay(t T, base, format string) *os.File {
	t.Helper()
	fd, err := unix.MemfdCreate("disk", unix.MFD_CLOEXEC)
	must(t, err)
	disk := os.NewFile(uintptr(fd), "disk")
	t.Cleanup(func() { _ = disk.Close() })
	cmd := exec.Command("qemu-img", "create", "-f", "qcow2", "-b", base, "-F", format, "/dev/fd/3")
	cmd.ExtraFiles = []*os.File{disk}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("host lab: qemu-img: %v: %s", err, output)
	}
	return disk
}

// A snapshot is the booted machine, as two files. memory is relative to the host lab's directory,
// since QEMU passes it to a shell.
type snapshot struct{ disk, memory string }

// hostSnapshot returns the snapshot for this QEMU and these arguments, and takes it if there is none.
func hostSnapshot(t T) snapshot {
	t.Helper()
	version, err := exec.Command(hostQEMU, "--version").Output()
	must(t, err)
	name := fmt.Sprintf("booted-%.6x", sha256.Sum256(fmt.Append(version, hostQEMUArgs())))
	dir := cachePath("host")
	s := snapshot{disk: filepath.Join(dir, name+".qcow2"), memory: name + ".memory"}

	lock, err := os.Open(dir)
	must(t, err)
	defer lock.Close()
	must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if installed(s.disk) {
		return s
	}

	disk := newOverlay(t, filepath.Join(dir, "root.img"), "raw")
	m := startHostMachine(t, disk, "")
	m.awaitBoot(t)
	// The monitor reads the next command only when the migration has ended.
	_, err = fmt.Fprintf(m.monitor, "migrate_set_parameter max-bandwidth 10G\nmigrate \"exec:cat >%s\"\ninfo migrate\nquit\n", s.memory)
	must(t, err)
	said, _ := io.ReadAll(m.monitor) // QEMU's exit may reset the connection
	m.awaitExit(t)
	if !bytes.Contains(said, []byte("status: completed")) {
		t.Fatalf("host lab: no snapshot was taken: %q", said)
	}
	data, err := io.ReadAll(disk)
	must(t, err)
	must(t, os.WriteFile(s.disk+".new", data, 0o644))
	must(t, os.Rename(s.disk+".new", s.disk))
	return s
}
