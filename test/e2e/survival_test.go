package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"virtlet-agent/test/lab"
)

const vmsSurvival = "vms.survival"

const vmsProtector = `apiVersion: v1
kind: Pod
metadata: {name: protector}
spec:
  hostPID: true
  terminationGracePeriodSeconds: 1
  containers:
  - name: agent
    image: ` + lab.AgentImage + `
    args: [run, --profile=openstack-helm, --only=vms.survival, --protect-vms, --http-address=]
    env: [{name: VIRTLET_DISABLE_KVM, value: "1"}]
    securityContext: {privileged: true}
`

func TestVMsOutliveLibvirtsPodOnlyWhenProtected(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t)
	pod := c.StartLibvirtdPod()
	inspect := func() lab.Report { return libvirtCheck(c.Shell, "--profile=openstack-helm", "--only=libvirt,vms") }
	replacePod := func() {
		c.Kubectl("delete", "pod", "--namespace=kube-system", pod.Name)
		lab.Eventually(t, "kubelet to remove the pod's cgroups", func() bool {
			return c.Run("find", "/sys/fs/cgroup", "-name", "pod"+string(pod.UID)).Stdout == ""
		})
		pod = c.AwaitSelected("kube-system", "app=libvirtd")
		lab.Eventually(t, "the new libvirtd to answer", c.LibvirtAnswers)
	}

	report := inspect()
	report.WantCode(t, 0)
	report.Want(t, "libvirt.owner", lab.OK, "", "in a container")

	doomed := c.StartGuest("doomed")
	agent, metric := libvirtRun(c.Node, c.Shell, "--only="+vmsSurvival)
	agent.Await("the warning", func() bool { return metric("virtlet_agent_vms_at_risk") == "1" })
	inspect().Want(t, vmsSurvival, lab.Warn, "VMsInPodCgroup", "doomed", string(pod.UID))
	preflightWant(t, c.Shell, 1, "libvirt --profile=openstack-helm", "VMsWouldDie", "doomed", "--protect-vms")
	replacePod()
	if doomed.Alive() {
		t.Fatal("the guest has outlived its pod unprotected")
	}

	if c.Exists("/sys/fs/cgroup/unified") {
		// As Virtlet 1.5 leaves QEMU on hybrid cgroups: in the pod, but only in the unified hierarchy.
		escaped := c.StartGuest("escaped")
		c.Sh(fmt.Sprintf(`for h in /sys/fs/cgroup/*/; do [ $h = /sys/fs/cgroup/unified/ ] || echo %[1]d >${h}cgroup.procs; done
			grep '^0::.*%[2]s' /proc/%[1]d/cgroup`, escaped.PID, pod.UID))
		inspect().Want(t, vmsSurvival, lab.OK, "", "Terminating", "escaped")
		old := pod
		c.Kubectl("delete", "pod", "--namespace=kube-system", "--wait=false", old.Name)
		lab.Eventually(t, "kubelet to remove the pod's cgroups of v1", func() bool {
			return c.Run("find", "/sys/fs/cgroup/memory", "/sys/fs/cgroup/cpu/", "-name", "pod"+string(old.UID)).Stdout == ""
		})
		if !escaped.Alive() {
			t.Fatal("the guest has died through the unified hierarchy")
		}
		c.Sh(fmt.Sprint("kill ", escaped.PID))
		c.Kubectl("delete", "pod", "--namespace=kube-system", "--force", "--ignore-not-found", old.Name)
		pod = c.AwaitSelected("kube-system", "app=libvirtd")
		lab.Eventually(t, "the new libvirtd to answer", c.LibvirtAnswers)
	}

	before := c.StartGuest("before")
	c.Apply(vmsProtector)
	c.AwaitPod("default", "protector")
	c.Sh("mkdir -p /opt/cni/bin; ln -sf " + lab.CNIBinDir + "/* /opt/cni/bin")
	deep := lab.ParseReport(t, c.Run("kubectl", "exec", "protector", "--", "/virtlet-agent", "check", "--deep", "--profile=virtlet",
		"--only=cni,vms.canary", "--timeout=30s", "-o", "json"))
	deep.Want(t, "cni.probe", lab.OK, "")
	deep.Want(t, vmsCanary, lab.OK, "")
	after := c.StartGuest("after")
	lab.Eventually(t, "both guests to be moved", func() bool { return inspect().Get(t, vmsSurvival).Status == lab.OK })
	replacePod()
	if running := strings.Fields(c.Virsh("list", "--name")); !before.Alive() || !after.Alive() || len(running) != 2 {
		t.Fatalf("the guests have not survived; the new daemon runs %q", running)
	}
	c.Virsh("destroy", "before")
	if before.Alive() || c.GetPod("default", "protector").Status.Phase != corev1.PodRunning {
		t.Error("the new daemon cannot stop a protected guest, or the agent has ended")
	}
}

func TestProtectionLeavesLibvirtItsOwnCgroups(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	if !n.Exists("/sys/fs/cgroup/cpuset") {
		t.Skip("this needs cgroup v1")
	}
	const podDir = "kubepods/pod0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
	const enterPod = `for h in /sys/fs/cgroup/*/; do
			mkdir -p ${h}` + podDir + `
			for f in cpuset.cpus cpuset.mems; do
				if [ -e $h$f ]; then cat $h$f >${h}kubepods/$f; cat $h$f >${h}` + podDir + `/$f; fi
			done
			echo $$ >${h}` + podDir + `/cgroup.procs
		done`
	n.Must("mkdir", "-p", "/run/libvirt")
	protect := func(t *testing.T) {
		agent, metric := libvirtRun(n, n.For(t), "--only="+vmsSurvival, "--protect-vms")
		agent.Await("the move", func() bool { return metric(libvirtStatus(vmsSurvival, lab.OK)) == "1" })
		agent.Kill()
	}
	threads := func(g *lab.Guest, command string) string {
		return n.Sh(fmt.Sprintf("cd /proc/%d/task; %s", g.PID, command))
	}

	t.Run("a VM of the host's is left alone", func(t *testing.T) {
		daemon := n.StartLibvirtd()
		defer daemon.Kill()
		guest := n.StartGuest("hosts")
		protect(t)
		if cgroups := threads(guest, "cat */cgroup"); strings.Contains(cgroups, "protected") {
			t.Errorf("it was moved:\n%s", cgroups)
		}
		n.Virsh("destroy", "hosts")
	})

	t.Run("a VM moves only where libvirt has not placed it, and can still be tuned", func(t *testing.T) {
		n.ConfigureLibvirt(lab.LibvirtOptions{QEMUConf: `cgroup_controllers = ["cpu", "cpuacct", "devices"]`})
		libvirtContained(n.For(t), enterPod).Await("libvirtd to answer", n.LibvirtAnswers)
		guest := n.StartGuest("tuned")
		// Since Linux 6.2, a pin by sched_setaffinity outlasts a move by itself. One by a cpuset never does.
		n.Sh("cd /sys/fs/cgroup/cpuset; grep -o '^[0-9]*' cpuset.cpus >" + podDir + "/cpuset.cpus")
		const placement = "grep -h libvirt-qemu */cgroup | sort -u; grep -h Cpus_allowed_list */status | sort -u"
		before := threads(guest, placement)
		libvirtCheck(n.For(t), "--only=vms").Want(t, vmsSurvival, lab.Warn, "VMsInPodCgroup", "tuned")
		protect(t)
		if after := threads(guest, placement); after != before || !strings.Contains(after, ":devices:") {
			t.Errorf("libvirt's cgroups or the pinning have changed from\n%s\nto\n%s", before, after)
		}
		if cgroups := threads(guest, "cat */cgroup"); strings.Contains(cgroups, podDir) {
			t.Errorf("a thread is still in the pod:\n%s", cgroups)
		}
		n.Virsh("schedinfo", "tuned", "--live", "cpu_shares=77")
		n.Sh("grep -x 77 /sys/fs/cgroup/cpu/machine/*tuned*/cpu.shares")

		n.Sh(fmt.Sprintf("ls /proc/%d/task | sort -n | grep -vx %[1]d | head -n 1 >/sys/fs/cgroup/cpuset/%s/tasks", guest.PID, podDir))
		libvirtCheck(n.For(t), "--only=vms").Want(t, vmsSurvival, lab.Warn, "VMsInPodCgroup", "tuned")
		n.Virsh("destroy", "tuned")
	})

	t.Run("no move can save a VM in the pod's PID namespace", func(t *testing.T) {
		n.ConfigureLibvirt()
		n.For(t).Start("unshare", "--pid", "--mount-proc", "--kill-child", "libvirtd").Await("libvirtd to answer", n.LibvirtAnswers)
		n.StartGuest("trapped")
		libvirtCheck(n.For(t), "--only=vms").Want(t, vmsSurvival, lab.Warn, "VMsInPodPIDNamespace", "trapped")
	})
}

// The kernel lab cannot hold libvirt, so its VMs are processes with QEMU's name,
// threads and devices, beside the files that libvirt would have written.
func TestVMsAreProtectedOnCgroupV2(t *testing.T) {
	t.Parallel()
	k := lab.BootKernel(t, lab.KernelOptions{Helpers: []string{"./test/helpers/vhostowner"}, Programs: []string{"unshare"}})
	const (
		slice    = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod"
		libvirts = slice + "0b1c2d3e_4f50_6172_8394_a5b6c7d8e9f0.slice"
		launcher = slice + "11111111_4f50_6172_8394_a5b6c7d8e9f0.slice"
		agents   = slice + "22222222_4f50_6172_8394_a5b6c7d8e9f0.slice"
	)
	// With nsdelegate, which systemd sets, a cgroup namespace is a boundary to moves.
	k.Sh(`modprobe vhost_net; mount -o remount,nsdelegate /sys/fs/cgroup; mkdir -p /run/libvirt/qemu
		ln -s $(which vhostowner) /tmp/qemu-system-x86_64`)
	startIn := func(pod string, command string) *lab.Proc {
		dir := "/sys/fs/cgroup" + pod + "/cri-containerd-c0ffee.scope"
		if pod == libvirts { // as where libvirt sees only its container's part of the tree
			dir += "/machine/qemu-1.libvirt-qemu"
		}
		return k.Start("sh", "-ec", "mkdir -p "+dir+"; echo $$ >"+dir+"/cgroup.procs; exec "+command)
	}
	startVM := func(pod, name, status string) *lab.Proc {
		vm := startIn(pod, "/tmp/qemu-system-x86_64 -name guest="+name)
		vm.AwaitOutput("ready")
		if status != "" {
			k.Sh(fmt.Sprintf(`cd /run/libvirt/qemu; printf %d >%s.pid; echo "<domstatus %s>" >%[2]s.xml`, vm.PID, name, status))
		}
		return vm
	}
	cgroups := func(p *lab.Proc) string { return k.Sh(fmt.Sprintf("sort -u /proc/%d/task/*/cgroup", p.PID)) }
	ours := startVM(libvirts, "ours", "state='running' reason='booted'")
	starting := startVM(libvirts, "starting", "state='paused' reason='starting up'")
	kubevirts := startVM(launcher, "default_vmi", "")

	const confined = "unshare --cgroup virtlet-agent "
	const flags = " --only=vms --timeout=1m"
	report := lab.ParseReport(t, startIn(agents, confined+"check -o json"+flags).Wait())
	if r := report.Want(t, vmsSurvival, lab.Warn, "VMsInPodCgroup", "0b1c2d3e-4f50"); !strings.HasSuffix(r.Message, ": ours") || !strings.Contains(r.Remedy, "limits") {
		t.Errorf("the wrong VMs are named, or the cost of a move is not: %+v", r)
	}

	agent := startIn(agents, confined+"run --protect-vms --http-address="+flags)
	agent.AwaitOutput("move ours")
	if got := cgroups(ours); got != "0::/protected-vms" || !strings.Contains(cgroups(starting), libvirts) || !strings.Contains(cgroups(kubevirts), launcher) {
		t.Fatalf("the cgroups are %s, %s and %s", got, cgroups(starting), cgroups(kubevirts))
	}

	// As the runtime ends a container. A kernel thread that stayed would keep the cgroup from going.
	k.Sh("echo 1 >/sys/fs/cgroup" + libvirts + "/cgroup.kill")
	starting.Wait()
	lab.Eventually(t, "the container's cgroup to be removable", func() bool { return k.Try("rmdir $(find /sys/fs/cgroup" + libvirts + " -depth -type d)") })
	if ours.Exited() {
		t.Error("the protected VM has died")
	}
}
