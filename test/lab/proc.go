package lab

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"virtlet-agent/test/lab/internal/wire"
)

// Proc is a command running in a lab.
type Proc struct {
	// PID is its number inside the lab.
	PID int

	shell   *Shell
	name    string
	request uint64
	exited  chan struct{}
	code    int

	mu                   sync.Mutex
	stdout, stderr, both strings.Builder
}

// Start runs a command in the background. When the test ends, the command is
// killed and, if the test has failed, the end of its output is logged.
func (s *Shell) Start(argv ...string) *Proc {
	s.t.Helper()
	p := s.start(argv)
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("last output of %s:\n%s", p.name, tail(p.Output()))
		}
		if !p.Exited() {
			_ = p.signal(syscall.SIGKILL, true) // A lab that has ended has nothing left to kill.
		}
	})
	return p
}

func (s *Shell) start(argv []string) *Proc {
	s.t.Helper()
	p := &Proc{shell: s, name: fmt.Sprintf("%.100s", strings.Join(argv, " ")), exited: make(chan struct{})}
	command := s.command
	command.Argv = slices.Concat(s.wrapper, argv)
	reply, err := s.client.call(wire.Request{Start: &command}, p)
	must(s.t, err)
	p.PID, p.request = reply.PID, reply.ID
	return p
}

// Signal signals the process, unless it has exited.
func (p *Proc) Signal(signal syscall.Signal) {
	p.shell.t.Helper()
	must(p.shell.t, p.signal(signal, false))
}

func (p *Proc) signal(signal syscall.Signal, group bool) error {
	_, err := p.shell.client.call(wire.Request{Signal: &wire.Signal{Start: p.request, Signal: signal, Group: group}}, nil)
	return err
}

// Kill is kill -9, and returns when the process is gone. Its children live on.
func (p *Proc) Kill() {
	p.shell.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Wait waits for the process to exit.
func (p *Proc) Wait() Result {
	t := p.shell.t
	t.Helper()
	select {
	case <-p.exited:
	case <-p.shell.client.ended:
		t.Fatalf("%s: %v; last output:\n%s", p.name, errLabEnded, tail(p.Output()))
	case <-time.After(p.shell.timeout):
		t.Fatalf("%s still runs after %v; last output:\n%s", p.name, p.shell.timeout, tail(p.Output()))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Code: p.code}
}

// Exited tells whether the process has exited.
func (p *Proc) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Output is what the process has written so far, to stdout and stderr together.
func (p *Proc) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.both.String()
}

// Await is Eventually for something that this process brings about: it fails at once if the process exits first.
func (p *Proc) Await(what string, done func() bool) {
	t := p.shell.t
	t.Helper()
	Eventually(t, what, func() bool {
		t.Helper()
		exited := p.Exited()
		if done() {
			return true
		}
		if exited {
			t.Fatalf("waiting for %s, but %s exited with status %d", what, p.name, p.code)
		}
		return false
	})
}

// AwaitOutput waits until the process has written text.
func (p *Proc) AwaitOutput(text string) {
	p.shell.t.Helper()
	p.Await("the output "+text, func() bool { return strings.Contains(p.Output(), text) })
}

func (p *Proc) record(output wire.Output) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.both.Write(output.Data)
	if output.Stderr {
		p.stderr.Write(output.Data)
	} else {
		p.stdout.Write(output.Data)
	}
}

func (p *Proc) exit(code int) {
	p.code = code
	close(p.exited)
}

func tail(log string) string {
	const keep = 25
	lines := strings.Split(strings.TrimRight(log, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-keep):], "\n")
}
