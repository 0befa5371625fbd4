package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"virtlet-agent/test/lab/internal/wire"
)

// oldRoot is where the former root stays while a new one is being built.
const oldRoot = "/.old"

// builder builds a root. After the first error it does nothing more,
// so that a failed pivot can never lead to writes in the former root.
type builder struct{ err error }

func (b *builder) do(what string, step func() error) {
	if b.err != nil {
		return
	}
	if err := step(); err != nil {
		b.err = fmt.Errorf("%s: %w", what, err)
	}
}

// pivot moves this mount namespace to an empty tmpfs. Any directory serves as the
// first mount point, since the pivot uncovers it again; so nothing is left to remove.
func (b *builder) pivot() {
	b.propagation(unix.MS_PRIVATE)
	b.tmpfs("/tmp", "mode=755")
	b.mkdir("/tmp" + oldRoot)
	b.do("pivot_root", func() error { return unix.PivotRoot("/tmp", "/tmp"+oldRoot) })
	b.do("chdir", func() error { return os.Chdir("/") })
}

func (b *builder) dropOldRoot() {
	b.do("detach the former root", func() error { return unix.Unmount(oldRoot, unix.MNT_DETACH) })
	b.do("remove "+oldRoot, func() error { return unix.Rmdir(oldRoot) })
}

func (b *builder) propagation(kind uintptr) {
	b.do("set propagation", func() error { return unix.Mount("", "/", "", unix.MS_REC|kind, "") })
}

func (b *builder) mkdir(dirs ...string) {
	for _, dir := range dirs {
		b.do("mkdir", func() error { return os.MkdirAll(dir, 0o755) })
	}
}

func (b *builder) tempDir(dir string) {
	b.mkdir(dir)
	b.do("chmod", func() error { return os.Chmod(dir, fs.ModeSticky|0o777) })
}

func (b *builder) write(path, content string) {
	b.mkdir(filepath.Dir(path))
	b.do("write", func() error { return os.WriteFile(path, []byte(content), 0o644) })
}

func (b *builder) symlink(target, path string) {
	b.do("symlink", func() error { return os.Symlink(target, path) })
}

func (b *builder) mount(source, target, fstype string, flags uintptr, data string) {
	b.mkdir(target)
	b.do("mount "+target, func() error { return unix.Mount(source, target, fstype, flags, data) })
}

func (b *builder) tmpfs(target, options string) { b.mount("tmpfs", target, "tmpfs", 0, options) }

func (b *builder) bind(bind wire.Bind) {
	b.mkdir(filepath.Dir(bind.Target))
	b.do("bind "+bind.Target, func() error {
		source, err := os.Stat(bind.Source)
		if err != nil {
			return err
		}
		if source.IsDir() {
			err = os.MkdirAll(bind.Target, 0o755)
		} else if _, err = os.Stat(bind.Target); err != nil {
			err = os.WriteFile(bind.Target, nil, 0o644)
		}
		if err != nil {
			return err
		}
		if err := unix.Mount(bind.Source, bind.Target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil || !bind.ReadOnly {
			return err
		}
		return unix.Mount("", bind.Target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	})
}

func (b *builder) mknod(path string, major, minor, mode uint32) {
	b.mkdir(filepath.Dir(path))
	b.do("mknod "+path, func() error {
		if err := unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(major, minor))); err != nil {
			return err
		}
		return unix.Chmod(path, mode)
	})
}

// dev makes a /dev of tmpfs: there is only one devtmpfs, and it is the real machine's.
func (b *builder) dev(extra []wire.Device) {
	b.tmpfs("/dev", "mode=755")
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9} {
		b.mknod("/dev/"+name, 1, minor, 0o666)
	}
	b.mknod("/dev/tty", 5, 0, 0o666)
	for _, device := range extra {
		b.mknod("/dev/"+device.Name, device.Major, device.Minor, device.Mode)
	}
	b.mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=666")
	b.symlink("pts/ptmx", "/dev/ptmx")
	b.tmpfs("/dev/shm", "mode=1777")
	b.descriptorLinks()
}

func (b *builder) descriptorLinks() {
	b.symlink("/proc/self/fd", "/dev/fd")
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		b.symlink(fmt.Sprint("/proc/self/fd/", fd), "/dev/"+name)
	}
}

// guardedProc mounts a /proc in which only the network's sysctls, which belong to the namespace, can be set.
func (b *builder) guardedProc() {
	b.mount("proc", "/proc", "proc", 0, "")
	for _, path := range []string{"sys/kernel", "sys/vm", "sys/fs", "sys/dev", "sys/debug", "sysrq-trigger", "irq", "bus"} {
		path = "/proc/" + path
		if _, err := os.Stat(path); err == nil {
			b.bind(wire.Bind{Source: path, Target: path, ReadOnly: true})
		}
	}
}

// skeleton makes the directories and accounts of a Debian machine that has libvirt's user.
func (b *builder) skeleton() {
	b.mkdir("/root", "/var/lib", "/var/log", "/var/cache", "/mnt")
	b.tempDir("/tmp")
	b.tempDir("/var/tmp")
	b.tmpfs("/run", "mode=755")
	b.symlink("../run", "/var/run")
	b.write("/etc/passwd", wire.Passwd)
	b.write("/etc/group", wire.Group)
	b.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
	b.write("/etc/hosts", "127.0.0.1 localhost "+wire.Hostname+"\n")
	b.write("/etc/resolv.conf", "")
	b.write("/etc/machine-id", "6c61626c61626c61626c61626c616221\n")
	b.do("set the host name", func() error { return unix.Sethostname([]byte(wire.Hostname)) })
}

func copyFile(from, to string, mode fs.FileMode) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, mode)
}
