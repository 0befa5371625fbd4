package e2e

import (
	"fmt"
	"testing"

	"virtlet-agent/test/lab"
)

// kvmAgent allows for an emulated CPU.
func kvmAgent(k *lab.Shell, args ...string) lab.Report {
	return k.Agent(append(args, "--timeout", "1m")...)
}

func TestPrepareBringsUpKVMFromABareBoot(t *testing.T) {
	t.Parallel()
	k := lab.BootKernel(t, lab.KernelOptions{Helpers: []string{"./test/helpers/createvm"}, Programs: []string{"setfacl", "getfacl"}, Modules: []string{"msr"}})
	mayCreate := func(uid int) bool { return k.User(uid).Run("createvm").Code == 0 }

	t.Run("check names the modules and loads none", func(t *testing.T) {
		k := k.For(t)
		k.Sh("mknod /dev/vhost-net c 10 238") // as systemd does, so that opening it loads the module
		report := kvmAgent(k, "check", "--only", "kvm,net")
		report.Want(t, "kvm.device", lab.Fail, "ModuleNotLoaded", "kvm_amd")
		report.Want(t, "kvm.access", lab.Skip, "NeedUnmet", "kvm.device")
		kvmAgent(k, "check", "--only", "kvm.access").Want(t, "kvm.access", lab.Unknown, "CannotInspect", "no device")
		report.Want(t, "net.tun", lab.Fail, "ModuleNotLoaded")
		report.Want(t, "net.vhost", lab.OK, "", "first opened")
		if loaded := k.ReadFile("/proc/modules"); loaded != "" {
			t.Errorf("loaded:\n%s", loaded)
		}
	})

	t.Run("a module that would not load on demand is named", func(t *testing.T) {
		const conf, sysctl = "/etc/modprobe.d/test.conf", "/proc/sys/kernel/modprobe"
		module, dependency := k.For(t).Must("modinfo", "-n", "vhost_net"), k.For(t).Must("modinfo", "-n", "vhost")
		for _, c := range []struct{ change, undo, reason, evidence string }{
			{"echo blacklist vhost_net >" + conf, "rm " + conf, "ModuleNotLoaded", "blacklisted"},
			{"echo install vhost_net /bin/false >" + conf, "rm " + conf, "LoadsOnDemand", "/bin/false"},
			{"mv " + module + " /tmp/away", "mv /tmp/away " + module, "ModuleNotLoaded", "vhost_net.ko is missing"},
			{"mv " + dependency + " /tmp/away", "mv /tmp/away " + dependency, "ModuleNotLoaded", "depends on"},
			{"echo >" + sysctl, "echo /sbin/modprobe >" + sysctl, "ModuleNotLoaded", "kernel.modprobe"},
			{"mv /dev/vhost-net /dev/away; mknod /dev/vhost-net c 1 3", "mv /dev/away /dev/vhost-net", "ModuleNotLoaded", "1:3"},
		} {
			t.Run(c.evidence, func(t *testing.T) {
				k := k.For(t)
				k.Sh("mkdir -p /etc/modprobe.d; " + c.change)
				defer k.Sh(c.undo)
				kvmAgent(k, "check", "--only", "net.vhost").Want(t, "net.vhost", lab.Warn, c.reason, c.evidence)
			})
		}
		kvmAgent(k.For(t).User(lab.Nobody), "check", "--only", "net.vhost").Want(t, "net.vhost", lab.OK, "")
	})

	t.Run("prepare lets QEMU's user, and nobody else, create a VM", func(t *testing.T) {
		report := kvmAgent(k.For(t).InPod(lab.Pod{HostPID: true}), "prepare")
		report.WantCode(t, 0)
		for _, id := range []string{"kvm.device", "kvm.access", "net.tun"} {
			if !report.Want(t, id, lab.OK, "").Repaired {
				t.Errorf("%s was not repaired", id)
			}
		}
		if !mayCreate(lab.QEMUUser) || mayCreate(lab.Nobody) {
			t.Errorf("the wrong users have access:\n%s", k.Must("getfacl", "-n", "/dev/kvm"))
		}
	})

	t.Run("nobody else gains or loses access", func(t *testing.T) {
		k := k.For(t)
		for script, others := range map[string]map[int]bool{
			"chown 5:7 /dev/kvm; chmod 660 /dev/kvm":                                  {5: true, 7: true, 8: false},
			"chown 0:7 /dev/kvm; chmod 660 /dev/kvm; setfacl -m u:8:rw,m::r /dev/kvm": {7: false, 8: false},
			"chown 0:0 /dev/kvm; chmod 666 /dev/kvm; setfacl -m u:64055:r /dev/kvm":   {8: true},
			"chown 64055:0 /dev/kvm; chmod 400 /dev/kvm":                              {8: false},
		} {
			k.Sh("setfacl -b /dev/kvm; " + script)
			if mayCreate(lab.QEMUUser) {
				t.Fatalf("%s: QEMU's user has access already", script)
			}
			kvmAgent(k, "check", "--only", "kvm").Want(t, "kvm.access", lab.Fail, "AccessDenied", "64055")
			kvmAgent(k, "prepare", "--only", "kvm").Want(t, "kvm.access", lab.OK, "")
			others[lab.QEMUUser] = true
			for uid, want := range others {
				if mayCreate(uid) != want {
					t.Errorf("%s: access of user %d should be %v:\n%s", script, uid, want, k.Must("getfacl", "-n", "/dev/kvm"))
				}
			}
		}
	})

	t.Run("access through a group is left as it is", func(t *testing.T) {
		k := k.For(t)
		k.Sh("setfacl -b /dev/kvm; chown 0:108 /dev/kvm; chmod 660 /dev/kvm")
		if kvmAgent(k, "prepare", "--only", "kvm", "--qemu-user", "42:108").Want(t, "kvm.access", lab.OK, "").Repaired {
			t.Error("access was granted twice")
		}
		kvmAgent(k, "check", "--only", "kvm", "--profile", "openstack-helm").Want(t, "kvm.access", lab.Warn, "AccessUnproven", "42424")
		unprivileged := kvmAgent(k.User(lab.Nobody), "check", "--only", "kvm")
		unprivileged.Want(t, "kvm.device", lab.Unknown, "NoPrivilege")
		unprivileged.Want(t, "kvm.access", lab.Fail, "AccessDenied")
	})

	t.Run("a missing or wrong node is made anew", func(t *testing.T) {
		k := k.For(t)
		for script, evidence := range map[string]string{":": "is missing", "mkdir /dev/kvm": "a directory", "mknod /dev/kvm c 1 3": "the device 1:3"} {
			k.Sh("rm /dev/kvm; " + script)
			kvmAgent(k, "check", "--only", "kvm").Want(t, "kvm.device", lab.Fail, "DeviceNodeMissing", evidence)
			kvmAgent(k, "prepare", "--only", "kvm").WantCode(t, 0)
			if !mayCreate(lab.QEMUUser) {
				t.Errorf("after %q, QEMU's user cannot create a VM", script)
			}
		}
	})

	t.Run("without ACLs, a node of root's changes its owner and any other stays", func(t *testing.T) {
		k := k.For(t)
		k.Sh("mkdir -p /mnt/bare; mount -t ramfs none /mnt/bare; mknod -m 660 /mnt/bare/kvm c 10 232; mount --bind /mnt/bare/kvm /dev/kvm")
		defer k.Sh("umount /dev/kvm")
		k.Sh("chown 5:7 /dev/kvm")
		kvmAgent(k, "prepare", "--only", "kvm").Want(t, "kvm.access", lab.Fail, "AccessDenied", "not supported")
		k.Sh(`test "$(stat -c '%u:%g %a' /dev/kvm)" = "5:7 660"; chown 0 /dev/kvm`)
		kvmAgent(k, "prepare", "--only", "kvm").Want(t, "kvm.access", lab.OK, "")
		if !mayCreate(lab.QEMUUser) || !mayCreate(7) || mayCreate(lab.Nobody) {
			t.Errorf("the wrong users have access: %s", k.Must("ls", "-ln", "/dev/kvm"))
		}
	})

	t.Run("a pod's variables do not make the host a container", func(t *testing.T) {
		entered := k.For(t).Env("KUBERNETES_SERVICE_HOST=10.96.0.1") // as after nsenter from kubectl debug
		kvmAgent(entered, "check", "--only", "kvm.device").Want(t, "kvm.device", lab.OK, "")
	})

	t.Run("a CPU that another hypervisor holds is named", func(t *testing.T) {
		k := k.For(t)
		// From Linux 6.12 on, KVM takes the CPU as it loads, unless told to wait for a VM.
		k.Sh("rmmod kvm_amd kvm; modprobe kvm enable_virt_at_load=0; modprobe kvm_amd; modprobe msr")
		k.Sh("[ -e /dev/cpu/0/msr ] || { mkdir -p /dev/cpu/0; mknod /dev/cpu/0/msr c 202 0; }")
		// A hypervisor claims the CPU with the bit SVME of the register EFER.
		setEFER := func(secondByte string) {
			k.Sh(`printf '\1` + secondByte + `\0\0\0\0\0\0' | dd of=/dev/cpu/0/msr bs=8 seek=$((0xc0000080 / 8)) conv=notrunc`)
		}
		setEFER(`\35`)
		defer setEFER(`\15`)
		kvmAgent(k, "prepare", "--only", "kvm").Want(t, "kvm.device", lab.Fail, "RivalHypervisor", "busy")
	})

	t.Run("a module that will not load is named", func(t *testing.T) {
		k := k.For(t)
		k.Sh("rmmod kvm_amd kvm; mkdir -p /etc/modprobe.d; echo 'install kvm_amd /bin/false' >/etc/modprobe.d/no.conf")
		report := kvmAgent(k, "prepare", "--only", "kvm")
		report.WantCode(t, 1)
		report.Want(t, "kvm.device", lab.Fail, "ModuleNotLoaded", "the repair failed: load kvm_amd")
	})
}

func TestACPUWithoutVirtualizationFailsPrepareAfterItsOtherWork(t *testing.T) {
	t.Parallel()
	k := lab.BootKernel(t, lab.KernelOptions{NoSVM: true})
	report := kvmAgent(k.Shell, "prepare")
	report.WantCode(t, 1)
	report.Want(t, "kvm.device", lab.Fail, "NoCPUSupport", "this machine is a VM whose CPU offers neither vmx nor svm")
	for _, id := range []string{"config.file", "dirs.state", "mounts.shared", "flexvolume.driver", "net.tun", "netns.dir"} {
		report.Want(t, id, lab.OK, "")
	}
	k.Sh("test -x " + installedDriver + "; test -c /dev/net/tun; test ! -e /dev/kvm")
	kvmAgent(k.Env(emulated), "prepare").WantCode(t, 0)

	// Firmware can leave the flag, and have the module refuse as it does here.
	k.Sh("echo 'flags : fpu svm' >/tmp/cpuinfo; mount --bind /tmp/cpuinfo /proc/cpuinfo")
	kvmAgent(k.Env("VIRTLET_DISABLE_KVM="), "prepare", "--only", "kvm").Want(t, "kvm.device", lab.Fail, "DisabledInFirmware", "kvm_amd", "Operation not supported")
}

func TestKVMAccessAgreesWithTheGroupsOfARealQEMU(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	// As on Debian: kvm is the user's primary group, but not the one in qemu.conf.
	n.Sh(`echo vm:x:700:701::/:/bin/false >>/etc/passwd; printf 'vmkvm:x:701:\nvm:x:700:\n' >>/etc/group`)
	n.StartLibvirtd(lab.LibvirtOptions{QEMUConf: "user = \"vm\"\ngroup = \"vm\""})
	n.Sh(fmt.Sprintf("grep -w 'Groups:.*701' /proc/%d/status", n.StartGuest("guest").PID))
	n.Sh("mknod -m 660 /dev/kvm c 1 3; chgrp 701 /dev/kvm") // only its permissions matter

	report := n.Agent("check", "--profile", "libvirt", "--only", "kvm.access")
	report.Want(t, "kvm.access", lab.OK, "", "user 700 (according to libvirtd)")
	if report.Has("libvirt.connection") {
		t.Errorf("--only reports more than it names:\n%s", report)
	}
	n.Agent("check", "--profile", "libvirt", "--only", "kvm.access", "--skip", "libvirt").Want(t, "kvm.access", lab.OK, "", "according to /etc/libvirt/qemu.conf")
}
