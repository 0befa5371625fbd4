// Command demo shows a throwaway node failing its checks, being prepared, and passing.
// It runs in a node lab, and changes nothing on the real machine.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"virtlet-agent/test/lab"
)

const network = `{
  "cniVersion": "0.3.1", "name": "demo", "type": "bridge", "bridge": "cni0",
  "ipam": {"type": "host-local", "subnet": "10.78.0.0/24"}
}
`

func main() {
	var d demo
	node := lab.NewNode(&d)
	node.WriteFile("/etc/cni/net.d/10-demo.conf", network)
	node.Sh("mkdir -p /opt/cni; ln -s " + lab.CNIBinDir + " /opt/cni/bin")
	say("This node is made of namespaces, and vanishes at the end. It has a CNI network and nothing else.\n" +
		"Neither Virtlet nor kubelet runs on it, hence --skip runtime.")
	shell := node.Shell
	if !lab.HasKVM() {
		say("This machine has no KVM, so the node is set to software emulation: VIRTLET_DISABLE_KVM=1.")
		shell = shell.Env("VIRTLET_DISABLE_KVM=1")
	}

	say("1. As it comes, it cannot run VMs.")
	d.show(shell, 1, "check", "--skip", "runtime")

	say("2. prepare fixes it. Here it runs as an init container does: privileged, with hostPID and no volume.")
	d.show(shell.InPod(lab.Pod{HostPID: true}), 0, "prepare")

	say("3. libvirtd starts, in a mount namespace of its own as in Virtlet's pod, and the node passes.")
	node.ConfigureLibvirt()
	node.Start("unshare", "--mount", "--propagation=slave", "libvirtd").Await("libvirtd to answer", node.LibvirtAnswers)
	d.show(shell, 0, "check", "--skip", "runtime")
	d.end()
}

func say(text string) { fmt.Printf("\n# %s\n", strings.ReplaceAll(text, "\n", "\n# ")) }

// demo stands in for a test, as the lab's owner.
type demo struct {
	cleanups []func()
	failed   bool
}

func (d *demo) show(shell *lab.Shell, wantCode int, args ...string) {
	argv := append([]string{"virtlet-agent"}, args...)
	fmt.Println("$", strings.Join(argv, " "))
	result := shell.Run(argv...)
	fmt.Printf("%s(exit status %d)\n", result.Stdout, result.Code)
	if result.Code != wantCode {
		d.Fatalf("expected exit status %d\n%s", wantCode, result.Stderr)
	}
}

func (d *demo) end() {
	for _, cleanup := range slices.Backward(d.cleanups) {
		cleanup()
	}
	if d.failed {
		os.Exit(1)
	}
}

func (d *demo) Helper()          {}
func (d *demo) Cleanup(f func()) { d.cleanups = append(d.cleanups, f) }
func (d *demo) Failed() bool     { return d.failed }

func (d *demo) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "demo: "+format+"\n", args...)
}

func (d *demo) Errorf(format string, args ...any) {
	d.failed = true
	d.Logf(format, args...)
}

func (d *demo) Fatalf(format string, args ...any) {
	d.Errorf(format, args...)
	d.end()
}

func (d *demo) Skipf(format string, args ...any) { d.Fatalf(format, args...) }
