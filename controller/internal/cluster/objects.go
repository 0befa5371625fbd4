package cluster

import (
	"maps"
	"reflect"
	"slices"
	"time"
	"unique"

	"k8s.io/client-go/tools/cache"

	"virtlet-agent/controller/internal/gate"
	"virtlet-agent/internal/kube"
	"virtlet-agent/internal/nodeapi"
)

// A Feed tells a gate what the cluster holds.
type Feed struct {
	API  *kube.Client
	Gate *gate.Gate
	// Changed is called when a plan is due.
	Changed func()
}

// Nodes returns the informer of all Nodes.
func (f Feed) Nodes(count func(error)) (Informer, error) {
	s := source[kube.Node]{f.API, "/api/v1/nodes", func(n *kube.Node) bool { Trim(n); return true }, count}
	return s.informer(nil, func(_ cache.Indexer, before, after *kube.Node) {
		if after == nil {
			f.Gate.ForgetNode(before.Metadata.Name)
		}
		if after == nil || f.Gate.SeeNode(after, time.Now()) {
			f.Changed()
		}
	})
}

// Trim drops what the gate does not read of a Node.
func Trim(n *kube.Node) {
	maps.DeleteFunc(n.Metadata.Annotations, func(key, _ string) bool {
		return key != nodeapi.GateAnnotation && key != nodeapi.NovaHostAnnotation
	})
	// Nodes can have hundreds of labels, and nearly all the same.
	labels := make(map[string]string, len(n.Metadata.Labels))
	for key, value := range n.Metadata.Labels {
		labels[unique.Make(key).Value()] = unique.Make(value).Value()
	}
	var conditions []kube.Condition
	for _, c := range n.Status.Conditions {
		if c.Type != nodeapi.VMHostReady {
			c.Message = ""
		}
		if c.Type == "Ready" || slices.Contains(nodeapi.ConditionTypes, c.Type) {
			conditions = append(conditions, c)
		}
	}
	n.Metadata.Labels, n.Status.Conditions = labels, conditions
}

type pod struct {
	Spec struct {
		NodeName   string
		Containers []namedContainer
	}
	Status struct{ ContainerStatuses []containerStatus }
}

type namedContainer struct{ Name string }

type containerStatus struct {
	Name         string
	Ready        bool
	RestartCount int
	State        struct {
		Running *struct{}
		Waiting struct{ Reason string }
	}
}

func (p *pod) hasAgent() bool {
	return slices.Contains(p.Spec.Containers, namedContainer{nodeapi.AgentContainer})
}

func (p *pod) agent() gate.AgentPod {
	a := gate.AgentPod{New: len(p.Status.ContainerStatuses) == 0, Sidecar: len(p.Spec.Containers) > 1}
	for _, c := range p.Status.ContainerStatuses {
		if c.Name == nodeapi.AgentContainer {
			a.Ready, a.Running = c.Ready, c.State.Running != nil
			a.New = c.RestartCount == 0 && slices.Contains([]string{"ContainerCreating", "PodInitializing"}, c.State.Waiting.Reason)
		}
	}
	return a
}

// Pods returns the informer of the agents' pods. It has to read all pods, since a sidecar's has no label of ours.
func (f Feed) Pods(count func(error)) (Informer, error) {
	const byNode = "node"
	indexers := cache.Indexers{byNode: func(object any) ([]string, error) { return []string{valueOf[pod](object).Spec.NodeName}, nil }}
	s := source[pod]{f.API, "/api/v1/pods", (*pod).hasAgent, count}
	return s.informer(indexers, func(store cache.Indexer, before, after *pod) {
		for _, p := range []*pod{before, after} {
			if p == nil || p.Spec.NodeName == "" {
				continue
			}
			var agents []gate.AgentPod
			neighbours, _ := store.ByIndex(byNode, p.Spec.NodeName) // the index exists
			for _, neighbour := range valuesOf[pod](neighbours) {
				agents = append(agents, neighbour.agent())
			}
			if f.Gate.SeePods(p.Spec.NodeName, agents, time.Now()) {
				f.Changed()
			}
		}
	})
}

// DaemonSets returns the informer of all DaemonSets, and a function that hands them to the gate if they have changed.
// That waits for the whole first list: part of it would hide a pod that the taint keeps out.
func (f Feed) DaemonSets(count func(error)) (informer Informer, handOver func(), err error) {
	changed := make(chan cache.Indexer, 1)
	s := source[kube.DaemonSet]{f.API, "/apis/apps/v1/daemonsets", func(*kube.DaemonSet) bool { return true }, count}
	informer, err = s.informer(nil, func(store cache.Indexer, before, after *kube.DaemonSet) {
		if !reflect.DeepEqual(before, after) { // most changes are of the status
			select {
			case changed <- store:
			default:
			}
			f.Changed()
		}
	})
	first := true
	return informer, func() {
		if !informer.Synced() {
			return
		}
		select {
		case store := <-changed:
			f.Gate.SeeDaemonSets(valuesOf[kube.DaemonSet](store.List()))
		default:
			if first {
				f.Gate.SeeDaemonSets(nil)
			}
		}
		first = false
	}, err
}
