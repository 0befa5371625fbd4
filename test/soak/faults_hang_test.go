package soak

import (
	"maps"
	"syscall"

	"virtlet-agent/test/lab"
)

var hangFaults = []*fault{
	// A libvirtd that starts looks at its guests' disks, and so would hang too.
	hangOn(pool, []string{"libvirt.connection"}, "dirs.state", "disk.space", "images.store").
		alsoShows(statuses{"storage.mounts": lab.Fail, "vms.disks": lab.Warn}, "vms.devices"),
	hangOn(consoleLogs, nil, "logs.dirs", "logs.size", "disk.space").alsoShows(statuses{"storage.mounts": lab.Fail}),
	hangOn(driverDir, nil, "flexvolume.driver"),
	hangOn(cniDir, nil, "cni.config"),
	{
		name: "a mount hangs on " + stateDisk, shows: statuses{"config.file": lab.Unknown, "dirs.state": lab.Unknown, "disk.space": lab.Unknown},
		// These read the node's settings, or need a check that does.
		upsets: append([]string{
			"mounts.shared", "kvm.device", "kvm.access", "cni.config", "sriov.iommu", "sriov.vfs", "libvirt.owner", "libvirt.connection",
			"libvirt.ceph", "vms.survival", "images.store", "images.translations", "runtime.criproxy", "runtime.virtlet",
		}, askLibvirt...),
		inject: func(c *campaign) func() { return c.hang(stateDisk) },
	},
}

func hangOn(dir string, needs []string, blinded ...string) *fault {
	f := &fault{name: "a mount hangs on " + dir, shows: statuses{}, needs: needs}
	for _, id := range blinded {
		f.shows[id] = lab.Unknown
	}
	f.inject = func(c *campaign) func() { return c.hang(dir) }
	return f
}

func (f *fault) alsoShows(more statuses, upsets ...string) *fault {
	maps.Copy(f.shows, more)
	f.upsets = upsets
	return f
}

func (s *site) hang(dir string, flags ...string) (heal func()) {
	server := s.Start(append(append([]string{"hungfs"}, flags...), dir)...)
	server.AwaitOutput("hung")
	return func() {
		server.Signal(syscall.SIGTERM)
		if result := server.Wait(); result.Code != 0 {
			s.t.Fatalf("unmounting %s: %v", dir, result)
		}
	}
}
