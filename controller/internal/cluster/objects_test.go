package cluster

import (
	"testing"

	"virtlet-agent/controller/internal/gate"
)

func TestWhatAPodSaysOfItsAgent(t *testing.T) {
	const alone, beside = `{"name": "virtlet-agent"}`, `{"name": "libvirt"}, {"name": "virtlet-agent"}`
	for _, c := range []struct {
		containers, statuses string
		want                 *gate.AgentPod
	}{
		{`{"name": "web"}`, ``, nil},
		{alone, ``, &gate.AgentPod{New: true}},
		{alone, `{"name": "virtlet-agent", "state": {"waiting": {"reason": "ContainerCreating"}}}`, &gate.AgentPod{New: true}},
		{alone, `{"name": "virtlet-agent", "state": {"waiting": {"reason": "ImagePullBackOff"}}}`, &gate.AgentPod{}},
		{alone, `{"name": "virtlet-agent", "restartCount": 1, "state": {"waiting": {"reason": "ContainerCreating"}}}`, &gate.AgentPod{}},
		{alone, `{"name": "virtlet-agent", "state": {"running": {}}}`, &gate.AgentPod{Running: true}},
		{
			beside, `{"name": "virtlet-agent", "ready": true, "state": {"running": {}}}, {"name": "libvirt"}`,
			&gate.AgentPod{Ready: true, Running: true, Sidecar: true},
		},
	} {
		i, kept, err := source[pod]{keep: (*pod).hasAgent}.decode([]byte(
			`{"spec": {"containers": [` + c.containers + `]}, "status": {"containerStatuses": [` + c.statuses + `]}}`))
		if err != nil {
			t.Fatal(err)
		}
		if kept != (c.want != nil) || kept && i.value.agent() != *c.want {
			t.Errorf("%s with %s: kept is %v, and it says %+v", c.containers, c.statuses, kept, i.value.agent())
		}
	}
}
