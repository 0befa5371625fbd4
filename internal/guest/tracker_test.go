package guest

import (
	"testing"

	"virtlet-agent/internal/libvirt"
)

func TestAVMIsLookedAtAgainIfItsEventsMayHaveBeenMissed(t *testing.T) {
	vm := libvirt.Domain{Name: "a", State: "running", Running: true}
	for change, settled := range map[libvirt.Change]bool{
		{Kind: libvirt.Connected}:                false,
		{Kind: libvirt.Missed}:                   false,
		{Kind: libvirt.DomainChanged, Name: "a"}: false,
		{Kind: libvirt.DomainChanged, Name: "b"}: true,
	} {
		tracker := NewTracker(Examiner{})
		tracker.with(vm.Name, func(r *record) { r.wellUntil = tracker.events + 1 })
		if tracker.receive(t.Context(), change); tracker.settled(vm) != settled {
			t.Errorf("after %+v, settled is not %v", change, settled)
		}
	}
}
