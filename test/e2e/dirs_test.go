package e2e

import (
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

func TestDirectoriesAreJudgedAsLibvirtUsesThem(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	agent := func(s *lab.Shell, command, profile string) lab.Report {
		return s.Agent(command, "--profile="+profile, "--only=dirs,logs.dirs", "--timeout=1m")
	}
	n.Sh("mkdir -p /var/lib/libvirt/images /var/lib/nova; echo 0123456789abcdef0123456789abcdef >/etc/machine-id")

	t.Run("a daemon that would have nowhere to log needs the directory", func(t *testing.T) {
		s := n.For(t)
		agent(s, "check", "libvirt").Want(t, "logs.dirs", lab.Fail, "DirectoryMissing")
		s.WriteFile("/run/systemd/journal/socket", "")
		defer s.Sh("rm -r /run/systemd")
		agent(s, "check", "libvirt").Want(t, "logs.dirs", lab.OK, "")
		agent(s, "check", "openstack-helm").Want(t, "logs.dirs", lab.Fail, "DirectoryMissing")
	})

	t.Run("those that libvirt makes on demand need no repair, and a VM starts without them", func(t *testing.T) {
		s := n.For(t)
		daemon := n.StartLibvirtd()
		defer daemon.Kill()
		s.Sh("rm -rf /etc/libvirt/qemu " + logsQEMU)
		for _, command := range []string{"check", "prepare"} {
			report := agent(s, command, "libvirt")
			if report.Status != lab.OK || strings.Contains(report.Stdout, `"repair"`) {
				t.Errorf("%s: %v", command, report)
			}
		}
		agent(s, "check", "openstack-helm").Want(t, "logs.dirs", lab.OK, "")
		n.StartGuest("first")
		n.Virsh("destroy", "first")
	})

	t.Run("one that cannot be made fails", func(t *testing.T) {
		s := n.For(t)
		s.Sh("rm -r " + logsQEMU + "; mount --bind -o ro /var/log/libvirt /var/log/libvirt")
		defer s.Sh("umount /var/log/libvirt; mkdir " + logsQEMU)
		agent(s, "check", "libvirt").Want(t, "logs.dirs", lab.Fail, "DirectoryNotWritable", "/var/log/libvirt is on a read-only")
	})

	for _, dir := range []string{"/var/lib/nova/instances", "/var/lib/libvirt/qemu"} {
		t.Run("a read-only mount at "+dir+" fails", func(t *testing.T) {
			s := n.For(t)
			agent(s, "prepare", "openstack-helm").Want(t, "dirs.state", lab.OK, "")
			s.Sh("mkdir -p " + dir + "; mount --bind -o ro " + dir + " " + dir)
			defer s.Must("umount", dir)
			agent(s, "check", "openstack-helm").Want(t, "dirs.state", lab.Fail, "DirectoryNotWritable", dir)
		})
	}

	t.Run("free space on a read-only mount does not count", func(t *testing.T) {
		s := n.For(t)
		const dir = "/var/lib/nova/instances"
		s.Sh("mkdir -p " + dir + "; mount --bind -o ro " + dir + " " + dir)
		defer s.Must("umount", dir)
		s.Agent("check", "--profile=openstack-helm", "--only=disk.space", "--timeout=1m").
			Want(t, "disk.space", lab.Fail, "DiskReadOnly", "the file system of "+dir+" is read-only")
	})

	t.Run("a mount that is read-only for libvirtd alone fails, but does not block its next pod", func(t *testing.T) {
		s := n.For(t)
		libvirtContained(s, "mount --bind -o ro /var/lib/nova /var/lib/nova").Await("libvirtd to answer", n.LibvirtAnswers)
		agent(s, "check", "openstack-helm").
			Want(t, "dirs.state", lab.Fail, "DirectoryNotWritable", "/var/lib/nova is read-only in the mount namespace of libvirtd")
		agent(s, "prepare", "openstack-helm").WantCode(t, 0)
	})
}
