package lab

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"virtlet-agent/test/lab/internal/wire"
)

// Shell acts on a lab, as root unless told otherwise. For, Env, User, Stdin, Timeout
// and InPod return a changed copy: n.Env("A=1").User(65534).Run("id").
type Shell struct {
	t       T
	client  *client
	command wire.Command
	timeout time.Duration
	// wrapper goes before each command.
	wrapper []string
}

func newShell(t T, c *client) *Shell {
	return &Shell{t: t, client: c, timeout: WaitLimit, command: wire.Command{Env: []string{"PATH=" + wire.Path, "HOME=/root"}}}
}

// For reports to a subtest, and ends what is started through it when that subtest ends.
func (s Shell) For(t T) *Shell {
	s.t = t
	return &s
}

// Env sets variables, each given as NAME=VALUE. Nothing is inherited from the test process.
func (s Shell) Env(variables ...string) *Shell {
	env := slices.Clone(s.command.Env)
	for _, variable := range variables {
		name, _, _ := strings.Cut(variable, "=")
		env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		env = append(env, variable)
	}
	s.command.Env = env
	return &s
}

// User runs commands with this user ID, the group of the same number, and no other group.
func (s Shell) User(uid int) *Shell {
	s.command.UID, s.command.GID = uid, uid
	return &s
}

// Stdin gives commands this input.
func (s Shell) Stdin(input string) *Shell {
	s.command.Stdin = []byte(input)
	return &s
}

// Timeout replaces WaitLimit as the limit on waiting for a command.
func (s Shell) Timeout(limit time.Duration) *Shell {
	s.timeout = limit
	return &s
}

// Pod describes a privileged container with no runtime behind it. Its root is like the
// product's image: the lab's installed programs at /, /prepare-node.sh, and no shell.
type Pod struct {
	HostPID bool
	// OwnNetwork gives it an empty network namespace in place of the node's.
	OwnNetwork bool
	// Volumes maps paths in the pod to existing files or directories of the node, without
	// propagation. A file at /dev/termination-log lets the test read that message.
	Volumes map[string]string
}

// InPod runs commands as if in such a pod, a new one each time. Files are still the node's.
func (s Shell) InPod(pod Pod) *Shell {
	s.command.Pod = &wire.Pod{HostPID: pod.HostPID, OwnNetwork: pod.OwnNetwork}
	for target, source := range pod.Volumes {
		s.command.Pod.Binds = append(s.command.Pod.Binds, wire.Bind{Source: source, Target: target})
	}
	// A volume must come before those inside it.
	slices.SortFunc(s.command.Pod.Binds, func(a, b wire.Bind) int { return strings.Compare(a.Target, b.Target) })
	return &s
}

// Result is how a command ended. Code is 128 plus the signal if one killed it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout:\n%s\nstderr:\n%s", r.Code, r.Stdout, r.Stderr)
}

// Run runs a command to its end, whatever its exit status.
func (s *Shell) Run(argv ...string) Result {
	s.t.Helper()
	return s.start(argv).Wait()
}

// Must runs a command that has to succeed, and returns its output without the final newlines.
func (s *Shell) Must(argv ...string) string {
	s.t.Helper()
	result := s.Run(argv...)
	if result.Code != 0 {
		s.t.Fatalf("%s: %v", strings.Join(argv, " "), result)
	}
	return strings.TrimRight(result.Stdout, "\n")
}

// Sh is Must for a script, run by sh -e.
func (s *Shell) Sh(script string) string {
	s.t.Helper()
	return s.Must("sh", "-ec", script)
}

// Try tells whether a script succeeds; it suits Eventually.
func (s *Shell) Try(script string) bool {
	s.t.Helper()
	return s.Run("sh", "-ec", script).Code == 0
}

// Exists tells whether there is anything at path, a dangling link included.
func (s *Shell) Exists(path string) bool {
	s.t.Helper()
	return s.Run("stat", path).Code == 0
}

// WriteFile writes a file in place, creating its directories.
func (s *Shell) WriteFile(path, content string) {
	s.t.Helper()
	s.write(path, []byte(content), 0o644)
}

// WriteExecutable is WriteFile for a script or a program.
func (s *Shell) WriteExecutable(path, content string) {
	s.t.Helper()
	s.write(path, []byte(content), 0o755)
}

func (s *Shell) write(path string, data []byte, mode fs.FileMode) {
	s.t.Helper()
	_, err := s.client.call(wire.Request{Write: &wire.File{Path: path, Data: data, Mode: mode}}, nil)
	must(s.t, err)
}

// ReadFile returns the content of a file that has to exist.
func (s *Shell) ReadFile(path string) string {
	s.t.Helper()
	reply, err := s.client.call(wire.Request{Read: &wire.File{Path: path}}, nil)
	must(s.t, err)
	return string(reply.Data)
}

// Install builds a Go program, named from the module's root like ./test/helpers/writer,
// and puts it on the lab's PATH. It returns its path there.
// A kernel lab's serial line is too slow for this: use KernelOptions.Helpers.
func (s *Shell) Install(pkg string) string {
	s.t.Helper()
	built := build(s.t, pkg)
	target := path.Join(BinDir, built.name)
	s.write(target, built.data, 0o755)
	return target
}

// MountTmpfs mounts a tmpfs of this many MiB, creating the directory.
func (s *Shell) MountTmpfs(dir string, mib int) {
	s.t.Helper()
	s.Must("mkdir", "-p", dir)
	s.Must("mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%dm,mode=755", mib), "tmpfs", dir)
}
