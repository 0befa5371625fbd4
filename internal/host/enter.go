package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The main thread cannot be thrown away, and /proc/self describes it. This
// keeps every other goroutine, and so Enter, off it.
func init() { runtime.LockOSThread() }

// The mount namespace comes last, because it changes what /proc is.
var namespaces = []struct {
	name string
	flag int
}{{"net", unix.CLONE_NEWNET}, {"uts", unix.CLONE_NEWUTS}, {"ipc", unix.CLONE_NEWIPC}, {"mnt", unix.CLONE_NEWNS}}

// Enter calls do on a throwaway thread inside the host's mount, network, UTS
// and IPC namespaces, where host paths need no translation. Child processes
// start inside; goroutines stay outside. The thread may be moved further.
func (h *Host) Enter(do func() error) error {
	if !h.live {
		return errors.New("--host-root is a plain directory, which cannot be entered")
	}
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := joinInit()
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

func joinInit() error {
	for _, ns := range namespaces {
		theirs := "/proc/1/ns/" + ns.name
		if sameFile(theirs, "/proc/thread-self/ns/"+ns.name) {
			continue
		}
		fd, err := unix.Open(theirs, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if errors.Is(err, fs.ErrPermission) && !InPod() {
			return nil // an ordinary user on the host, who is there already
		} else if err != nil {
			return pathError("open", theirs, err)
		}
		if ns.flag == unix.CLONE_NEWNS {
			err = unix.Unshare(unix.CLONE_FS) // threads that share a root cannot part ways
		}
		if err == nil {
			err = unix.Setns(fd, ns.flag)
		}
		_ = unix.Close(fd)
		if err != nil {
			return fmt.Errorf("enter the host's %s namespace: %w", ns.name, err)
		}
	}
	return nil
}

// A Command is a program of the host's.
type Command struct {
	// Path is absolute.
	Path string
	// Name, if set, is what the program is told that it was started as.
	Name string
	Args []string
	// Env is added to a standard PATH. The agent's own environment, which can
	// hold secrets, is never passed on.
	Env   []string
	Stdin []byte
	// EndChildren kills what is left in the program's process group when the program exits.
	EndChildren bool
}

// Output is what a program printed, up to a limit of 1 MiB on each stream.
type Output struct{ Stdout, Stderr []byte }

const outputLimit = 1 << 20

// Run runs a program in the host's namespaces. When ctx ends, it is killed with
// its process group. Under a plain directory it runs in place.
func (h *Host) Run(ctx context.Context, c Command) (Output, error) {
	var stdout, stderr bytes.Buffer
	run := func() error {
		preload(c.Path)
		for {
			cmd := exec.CommandContext(ctx, c.Path, c.Args...)
			cmd.Args[0] = cmp.Or(c.Name, c.Path)
			cmd.Env = append([]string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C"}, c.Env...)
			cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(c.Stdin), capped{&stdout}, capped{&stderr}
			cmd.Dir = "/"
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
			cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
			cmd.WaitDelay = time.Second
			// A file that was just written is busy until every child that another
			// thread forked meanwhile has called exec.
			if err := cmd.Start(); errors.Is(err, unix.ETXTBSY) {
				time.Sleep(lockPoll)
				continue
			} else if err != nil {
				return err
			}
			if c.EndChildren {
				endGroup(cmd.Process.Pid)
			}
			return cmd.Wait()
		}
	}
	var err error
	if h.live {
		err = h.Enter(run)
	} else if c.Path, err = h.Path(c.Path); err == nil {
		runtime.LockOSThread() // Pdeathsig fires when the starting thread ends
		err = run()
		runtime.UnlockOSThread()
	}
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return Output{Stdout: stdout.Bytes(), Stderr: stderr.Bytes()}, err
}

// endGroup waits for the leader of a process group to exit, and kills the rest. The leader is not yet reaped,
// so its number cannot have passed to another process.
func endGroup(leader int) {
	for errors.Is(unix.Waitid(unix.P_PID, leader, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	_ = unix.Kill(-leader, unix.SIGKILL)
}

// preload makes the first reads of an exec, so that hung storage stops this
// goroutine alone. Go starts a program by vfork, during which it cannot pause the
// thread: the next garbage collection would wait for it, and all else with it.
// Errors are left for the exec to report.
func preload(program string) {
	if info, err := os.Stat(program); err != nil || !info.Mode().IsRegular() {
		return
	}
	if f, err := os.Open(program); err == nil {
		_, _ = f.Read(make([]byte, os.Getpagesize()))
		_ = f.Close()
	}
}

type capped struct{ to *bytes.Buffer }

func (c capped) Write(p []byte) (int, error) {
	c.to.Write(p[:min(len(p), outputLimit-c.to.Len())])
	return len(p), nil
}
