package hostprep

import (
	"testing"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/fixture"
)

func TestStateDirectoriesAreCreatedUnlessTheirOwnerWill(t *testing.T) {
	h := fixture.New(t, "openstack-helm", fixture.Files{machineID: "0123\n"})
	h.Inspect(stateDirs(h.Env)).Want(check.StatusFail, "DirectoryMissing", "/var/lib/nova is missing")
	h.Repair(stateDirs(h.Env)).Want(check.StatusOK, "")
	if _, err := h.Host.Stat("/var/lib/nova/instances"); err == nil {
		t.Error("Nova's own directory was created for root")
	}
	h.Write(fixture.Files{"/var/lib/nova/instances": "a file"})
	h.Inspect(stateDirs(h.Env)).Want(check.StatusFail, "NotADirectory", "/var/lib/nova/instances")
	h.Write(fixture.Files{"/var/lib/nova/instances": "-> instances"})
	h.Inspect(stateDirs(h.Env)).Want(check.StatusFail, "NotADirectory", "/var/lib/nova/instances")
}

func TestAPlainHostNeedsOnlyItsDefaultPool(t *testing.T) {
	h := fixture.New(t, "libvirt", nil)
	h.Inspect(stateDirs(h.Env)).Want(check.StatusWarn, "DefaultPoolMissing")
	h.Write(fixture.Files{"/var/lib/libvirt/images/": ""})
	h.Inspect(stateDirs(h.Env)).Want(check.StatusOK, "")
}

func TestTheLogDirectoryMayBeMissingWhereLibvirtWillMakeIt(t *testing.T) {
	for profile, want := range map[string]check.Status{"libvirt": check.StatusOK, "openstack-helm": check.StatusOK, "virtlet": check.StatusFail} {
		h := fixture.New(t, profile, fixture.Files{"/var/log/libvirt/": "", "/var/log/virtlet/vms/": ""})
		if r := h.Inspect(logDirs(h.Env)); r.Status != want {
			t.Errorf("%s: %s: %s", profile, r.Status, r.Message)
		}
	}
	h := fixture.New(t, "libvirt", nil)
	h.Inspect(logDirs(h.Env)).Want(check.StatusFail, "DirectoryMissing")
	h.AddProcess(7, "libvirtd")
	h.Inspect(logDirs(h.Env)).Want(check.StatusOK, "")
}
