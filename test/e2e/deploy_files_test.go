package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"virtlet-agent/test/lab"
)

func TestAlertRulesFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"check", "rules", "--lint-fatal", "rules.yaml"}, {"test", "rules", "rules_test.yaml"}} {
		cmd := exec.CommandContext(t.Context(), lab.Tool(t, "promtool"), args...)
		cmd.Dir = lab.SourcePath(t, "deploy/alerts")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	for _, program := range []string{"/usr/bin/kubelet", "/usr/local/bin/kubelet", "/usr/local/bin/criproxy"} {
		n.WriteExecutable(program, "#!/bin/sh\n")
	}
	n.Sh("[ -e /usr/local/bin/virtlet-agent ] || ln -s " + lab.BinDir + "/virtlet-agent /usr/local/bin/")
	const kubelet = "[Service]\nEnvironmentFile=-/etc/kubernetes/kubelet.env\nExecStart=/usr/local/bin/kubelet \\\n\t$KUBELET_ARGS\n"
	// Most mistakes are only warnings to systemd-analyze.
	verify := func(units string) {
		t.Helper()
		if r := n.Run("sh", "-c", "systemd-analyze verify --man=no "+units); r.Code != 0 || r.Stdout+r.Stderr != "" {
			t.Errorf("%s: %s", units, r)
		}
	}

	n.WriteFile("/tmp/agent/virtlet-agent.service", deploySource(t, "deploy/virtlet-agent.service"))
	verify("/tmp/agent/virtlet-agent.service")
	for name, flags := range map[string]string{"own": "--mount-propagation", "containerd": "--runtime=containerd"} {
		n.WriteFile("/tmp/"+name+"/kubelet.service", kubelet)
		n.Stdin(kubelet).Sh("virtlet-agent gen criproxy -f - --output-dir=/tmp/" + name + " " + flags)
		verify("/tmp/" + name + "/*.service")
	}
	n.WriteFile("/tmp/printed/kubelet.service", kubelet)
	for _, file := range strings.Split(n.Must("virtlet-agent", "gen", "criproxy"), "# /etc/systemd/system/")[1:] {
		name, text, _ := strings.Cut(file, "\n")
		n.WriteFile("/tmp/printed/"+name, text)
	}
	verify("/tmp/printed/kubelet.service /tmp/printed/criproxy.service /tmp/printed/dockershim.service")

	dump := n.Env("SYSTEMD_LOG_LEVEL=debug").Run("systemd-analyze", "verify", "--man=no", "/tmp/own/kubelet.service").Stdout
	if commands := regexp.MustCompile(`Command Line: .*kubelet.*criproxy.sock.*`).FindAllString(dump, -1); len(commands) != 1 || !strings.Contains(commands[0], "$KUBELET_ARGS") {
		t.Errorf("with the drop-in, systemd would start kubelet as %q", commands)
	}
}

func TestKustomizeAppliesAPatchAsKubectlDoes(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	kubectl := lab.Tool(t, "kubectl")
	var original string
	for _, step := range []struct{ shape, flags string }{
		{"virtlet-shared-run", "--profile=virtlet"},
		{"openstack-helm", "--profile=openstack-helm --ceph-keyring-secret=key --http-address=127.0.0.1:9000"},
		// A step without a shape updates the sidecar of the one before.
		{"", "--profile=openstack-helm --ceph-secret=ceph"},
		{"", "--profile=openstack-helm --ceph-keyring-secret=key"},
	} {
		if step.shape != "" {
			documents := strings.Split(deployServable(deployShape(t, step.shape), step.shape), "---\n")
			original = documents[len(documents)-1]
		}
		dir := t.TempDir()
		for file, text := range map[string]string{
			"original.yaml":      original,
			"patch.yaml":         deployGen(n.Stdin(original), strings.Fields("patch -f - --sidecar "+step.flags)...),
			"kustomization.yaml": "resources: [original.yaml]\npatches: [{path: patch.yaml}]\n",
		} {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		// The two differ only in where they put new items of lists whose order means nothing.
		result := func(args ...string) corev1.PodSpec {
			cmd := exec.CommandContext(t.Context(), kubectl, args...)
			cmd.Dir = dir
			output, err := cmd.CombinedOutput()
			var ds appsv1.DaemonSet
			if err := errors.Join(err, yaml.UnmarshalStrict(output, &ds)); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			original = string(output)
			pod := ds.Spec.Template.Spec
			for _, c := range pod.Containers {
				slices.SortFunc(c.VolumeMounts, func(a, b corev1.VolumeMount) int { return strings.Compare(a.MountPath, b.MountPath) })
			}
			return pod
		}
		if got, want := result("kustomize"), result("patch", "--local", "-f", "original.yaml", "--patch-file=patch.yaml", "-o", "yaml"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: kustomize gives\n%v\nand kubectl\n%v", step.flags, &got, &want)
		}
	}
}

func TestOtherProfilesTouchNothingOfVirtlets(t *testing.T) {
	t.Parallel()
	for profile, shared := range map[string][]string{"openstack-helm": {"/var/lib/libvirt", "/var/lib/nova"}, "libvirt": nil} {
		t.Run(profile, func(t *testing.T) {
			n := lab.NewNode(t)
			n.MountTmpfs("/var/lib/libvirt", 16)
			flags := []string{"--profile=" + profile, "--skip=kvm", "--timeout=1m"}
			n.InPod(lab.Pod{HostPID: true}).Agent(append([]string{"prepare"}, flags...)...).WantCode(t, 0)
			n.Sh("test -d /var/lib/libvirt/images -a -d /var/log/libvirt")
			if inPod := shared != nil; n.Exists("/etc/libvirt/qemu") != inPod || n.Exists("/run/libvirt") != inPod {
				t.Error("libvirt's own directories are made only where they are a pod's volumes")
			}
			for _, dir := range shared {
				if propagation := n.Must("findmnt", "-no", "PROPAGATION", "-T", dir); propagation != "shared" {
					t.Errorf("%s is on a %s mount", dir, propagation)
				}
			}
			if shared == nil && (n.Exists("/var/lib/nova") || n.Try("grep -q shared: /proc/1/mountinfo")) {
				t.Error("a plain libvirt host got OpenStack-Helm's directory or shared mounts")
			}

			runStart(n, n.Shell, flags...).stop(t)
			report := n.Agent(append([]string{"check"}, flags...)...)
			for _, r := range report.Results {
				group, _, _ := strings.Cut(r.ID, ".")
				switch group {
				case "config", "flexvolume", "netns", "cni", "images", "runtime":
					t.Errorf("%s was checked", r.ID)
				}
				if strings.Contains(r.Message, "/virtlet") {
					t.Errorf("%s looks at Virtlet's files: %s", r.ID, r.Message)
				}
			}
			for _, path := range []string{"/var/lib/virtlet", "/var/log/virtlet", "/run/netns", "/var/lib/kubelet", "/usr/libexec/kubernetes"} {
				if n.Exists(path) {
					t.Errorf("%s was created", path)
				}
			}

			n.Must("rm", "/etc/machine-id")
			if dirs := n.Agent("check", "--profile="+profile, "--only=dirs", "--timeout=1m").Get(t, "dirs.state"); (dirs.Reason == "MachineIDMissing") != (profile == "openstack-helm") {
				t.Errorf("without a machine ID: %+v", dirs)
			}
		})
	}
}
