package lab_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"virtlet-agent/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

// testShell holds for every lab.
func testShell(t *testing.T, s *lab.Shell) {
	equal(t, "result", s.Env("A=1", "A=2").User(lab.Nobody).Stdin("in").Run("sh", "-c", "cat; echo $A $(id -u) >&2; exit 3"),
		lab.Result{Stdout: "in", Stderr: "2 65534\n", Code: 3})
	equal(t, "output of a command that leaves a daemon", s.Sh("sleep 1000 & seq 5000 | tail -n 1"), "5000")

	s.WriteFile("/a/b", "\x00\r\n\xff")
	equal(t, "file", s.ReadFile("/a/b"), "\x00\r\n\xff")

	p := s.Start("sh", "-c", "echo $$; exec sleep 1000")
	p.AwaitOutput(fmt.Sprintln(p.PID))
	p.Signal(syscall.SIGTERM)
	equal(t, "status after SIGTERM", p.Wait().Code, 143)

	orphan := s.Sh("true & echo $!")
	lab.Eventually(t, "the orphan to be reaped", func() bool { return !s.Exists("/proc/" + orphan) })

	s.Sh("cp /usr/bin/busybox " + lab.BinDir + "; touch /on-node")
	const probe = "test ! -e /on-node && test -e /proc/1/root/on-node"
	equal(t, "hostPID pod sees the node through PID 1", s.InPod(lab.Pod{HostPID: true}).Run("busybox", "sh", "-c", probe).Code, 0)
	equal(t, "PID in a plain pod", s.InPod(lab.Pod{}).Must("busybox", "sh", "-c", "echo $$"), "1")
	s.InPod(lab.Pod{Volumes: map[string]string{"/dev/termination-log": "/on-node"}}).Must("busybox", "sh", "-c", "echo bye >/dev/termination-log")
	equal(t, "volume", s.ReadFile("/on-node"), "bye\n")
}

func TestNodeRunsCommands(t *testing.T) {
	t.Parallel()
	testShell(t, lab.NewNode(t, lab.WithoutProduct).Shell)
}

func TestNodeIsApartFromTheMachine(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithoutProduct)
	for _, kind := range []string{"mnt", "pid", "net", "uts", "ipc", "cgroup"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		if err != nil || n.Must("readlink", "/proc/1/ns/"+kind) == ours {
			t.Errorf("the %s namespace is not the lab's own (%v)", kind, err)
		}
	}
	for _, dir := range []string{"/usr", "/etc", "/dev", "/run", "/var/lib", "/tmp"} {
		path := fmt.Sprint(dir, "/virtlet-lab-", os.Getpid())
		n.WriteFile(path, "")
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s reached the real machine", path)
		}
	}
	for _, path := range []string{"/var/lib/kubelet", "/var/lib/libvirt", "/etc/libvirt", "/usr/libexec/kubernetes", "/lib/modules", "/dev/kvm"} {
		equal(t, path+" exists", n.Exists(path), false)
	}
	for _, path := range []string{"/sys", "/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs"} {
		equal(t, path+" is mounted", n.Must("findmnt", "-no", "VFS-OPTIONS", path)[:2], "ro")
	}
	equal(t, "/dev", n.Must("findmnt", "-no", "FSTYPE", "/dev"), "tmpfs")
	equal(t, "may load modules", strings.Contains(n.Must("setpriv", "--dump"), "sys_module"), false)
	equal(t, "propagation", n.Sh("findmnt -rno PROPAGATION | sort -u"), "private")
	equal(t, "propagation", lab.NewNode(t, lab.WithoutProduct, lab.SharedMounts).Sh("findmnt -rno PROPAGATION | sort -u"), "shared")
}

func TestNodeLeavesNothingWhenTheTestIsKilled(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithoutProduct)
	if os.Getenv("LAB_TEST_VICTIM") != "" {
		device := n.MountExt4("/mnt", 8)
		n.Start("sleep", "1000")
		fmt.Println(device, n.Must("readlink", "/proc/1/ns/pid"))
		time.Sleep(lab.WaitLimit)
	}
	n.MountExt4("/mnt", 8) // Where this skips, so would the victim.

	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "LAB_TEST_VICTIM=1")
	stdout, err := victim.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := victim.Start(); err != nil {
		t.Fatal(err)
	}
	var device, namespace string
	_, err = fmt.Fscan(bufio.NewReader(stdout), &device, &namespace)
	processes := processesIn(namespace)
	groups := labCgroups(processes)
	sequence := "/sys/block/" + filepath.Base(device) + "/diskseq" // It changes when the device is freed.
	attached, _ := os.ReadFile(sequence)
	_ = victim.Process.Kill()
	_ = victim.Wait()
	if err != nil || len(processes) < 2 || len(groups) == 0 {
		t.Fatalf("the victim said %q %q (%v), and had processes %v and cgroups %v", device, namespace, err, processes, groups)
	}

	for _, path := range append(processes, groups...) {
		lab.Eventually(t, path+" to go", func() bool {
			_, err := os.Stat(path)
			return err != nil
		})
	}
	lab.Eventually(t, device+" to be freed", func() bool {
		now, err := os.ReadFile(sequence)
		return err != nil || string(now) != string(attached)
	})
}

func processesIn(pidNamespace string) (dirs []string) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		if link, err := os.Readlink(dir + "/ns/pid"); err == nil && link == pidNamespace {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func labCgroups(processes []string) (dirs []string) {
	for _, process := range processes {
		memberships, _ := os.ReadFile(process + "/cgroup")
		for line := range strings.Lines(string(memberships)) {
			if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); strings.Contains(fields[2], "virtlet-lab-") {
				dirs = append(dirs, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
			}
		}
	}
	return dirs
}

func TestNodeAndTestReachEachOther(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithoutProduct)
	listener := n.Listen("tcp", "127.0.0.1:80")
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	}()
	equal(t, "from the node", n.Must("busybox", "wget", "-qO-", "http://127.0.0.1/"), "hello")
	_, body := n.Get("http://127.0.0.1/")
	equal(t, "from the test", body, "hello")
}

func TestGuestOutlivesLibvirtd(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithoutProduct)
	libvirtd := n.StartLibvirtd(lab.LibvirtOptions{QEMUConf: `user = "nobody"`, QEMUHook: "#!/bin/sh\ntouch /hooked\n"})
	guest := n.StartGuest("vm")
	equal(t, "QEMU's user", n.Must("stat", "-c", "%U", fmt.Sprint("/proc/", guest.PID)), "nobody")
	equal(t, "the hook ran", n.Exists("/hooked"), true)
	libvirtd.Kill()
	equal(t, "guest alive", guest.Alive(), true)
	libvirtd.Restart()
	equal(t, "state", n.Virsh("domstate", "vm"), "running")
	n.Virsh("destroy", "vm")
	equal(t, "guest alive", guest.Alive(), false)
}

func TestAPIKeepsObjectsAndCountsRequests(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithoutProduct)
	api := n.StartAPI()
	api.CreateNode("n1", "a=b")
	api.Apply("---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: probe}}")
	kubeconfig := api.ServiceAccountKubeconfig("default", "probe")
	api.Restart()
	equal(t, "label", api.GetNode("n1").Labels["a"], "b")

	if refusal := n.Run("kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/api/v1/nodes/n1"); !strings.Contains(refusal.Stderr, "Forbidden") {
		t.Fatalf("want a refusal, got %v", refusal)
	}
	lab.Eventually(t, "the refusal to be logged", func() bool {
		requests := api.Requests("system:serviceaccount:default:probe")
		return slices.ContainsFunc(requests, func(r lab.Request) bool { return r.Object.Name == "n1" && r.Response.Code == http.StatusForbidden })
	})
}
