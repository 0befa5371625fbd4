package e2e

import (
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

const (
	proxyUnitDir  = "/etc/systemd/system/"
	kubeletDropIn = "kubelet.service.d/zz-criproxy.conf"
)

// unitCommand returns the last ExecStart of a unit that uses no quotes or variables.
func unitCommand(unit string) []string {
	unit = strings.ReplaceAll(unit, "\\\n", " ")
	command, _, _ := strings.Cut(unit[strings.LastIndex(unit, "ExecStart=")+len("ExecStart="):], "\n")
	return strings.Fields(command)
}

func TestTheProxysUnitsFitTheKubeletOrAreRefused(t *testing.T) {
	t.Parallel()
	node := lab.NewNode(t, lab.WithKubelets(t, lab.Kubernetes117, lab.Kubernetes118, lab.Kubernetes120, lab.Kubernetes125))
	current := node.Sh("command -v kubelet")
	gen := func(n *lab.Shell, kubelet string, flags ...string) lab.Result {
		n.Sh("rm -rf " + proxyUnitDir + "; mkdir -p " + proxyUnitDir)
		return n.Stdin("[Service]\nExecStart=" + kubelet + "\n").
			Run(append([]string{"virtlet-agent", "gen", "criproxy", "-f", "-", "--output-dir", proxyUnitDir}, flags...)...)
	}

	for name, c := range map[string]struct{ kubelet, flag string }{
		"dockershim on 1.18": {lab.Kubernetes118.Program("kubelet"), "--runtime=dockershim"},
		"containerd on 1.20": {lab.Kubernetes120.Program("kubelet"), "--runtime=containerd"},
		"containerd on 1.25": {lab.Kubernetes125.Program("kubelet"), "--runtime=containerd"},
	} {
		t.Run(name+" is accepted", func(t *testing.T) {
			n := node.For(t)
			if r := gen(n, c.kubelet, c.flag); r.Code != 0 || strings.Contains(r.Stderr, "WARNING") {
				t.Fatal(r)
			}
			// Kubelet parses all its flags before it prints its version.
			n.Must(append(unitCommand(n.ReadFile(proxyUnitDir+kubeletDropIn)), "--version")...)
			if c.flag == "--runtime=dockershim" {
				shim := n.Run(unitCommand(n.ReadFile(proxyUnitDir + "dockershim.service"))...)
				runWantText(t, shim.Stderr, "Cannot connect to the Docker daemon")
			}
		})
	}

	for name, c := range map[string]struct {
		kubelet, flags, version string
		// With the units for an older version, the command of unit ends with complaint.
		unit, complaint string
	}{
		"dockershim on 1.20": {
			lab.Kubernetes120.Program("kubelet"), "", "1.20.",
			"dockershim.service", "unknown flag: --experimental-dockershim",
		},
		"the propagation gate on 1.17": {
			lab.Kubernetes117.Program("kubelet"), "--mount-propagation", "1.17.",
			kubeletDropIn, "unrecognized feature gate: MountPropagation",
		},
		"a current kubelet": {
			current, "--runtime=containerd", strings.TrimPrefix(node.Must(current, "--version"), "Kubernetes v"),
			kubeletDropIn, "unknown flag: --container-runtime",
		},
	} {
		t.Run(name+" is refused, and would not start", func(t *testing.T) {
			n := node.For(t)
			r := gen(n, c.kubelet, strings.Fields(c.flags)...)
			if r.Code == 0 || !strings.Contains(r.Stderr, "kubelet "+c.version) || n.Sh("ls "+proxyUnitDir) != "" {
				t.Errorf("want a refusal that names %s, and no file: %s", c.version, r)
			}
			if r := gen(n, c.kubelet, strings.Fields(c.flags+" --kubelet-version=1.9")...); r.Code != 0 {
				t.Fatal(r)
			}
			r = n.Run(unitCommand(n.ReadFile(proxyUnitDir + c.unit))...)
			runWantText(t, r.Stdout+r.Stderr, c.complaint)
		})
	}

	t.Run("without that kubelet, the limit is named", func(t *testing.T) {
		r := gen(node.For(t), "/absent/kubelet")
		runWantText(t, r.Stderr, "Wrote ", "only up to kubelet 1.18", "--kubelet-version", "virtlet.cloud/vm-ready")
	})
}
