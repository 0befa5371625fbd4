package kube

import (
	"context"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/fields"
)

// A Pod holds the fields by which kubelet admits it.
type Pod struct {
	Metadata struct {
		Namespace string            `json:"namespace"`
		Name      string            `json:"name"`
		Labels    map[string]string `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		Placement
		NodeName   string `json:"nodeName"`
		Containers []struct {
			Resources struct {
				Requests map[string]resource.Quantity `json:"requests"`
			} `json:"resources"`
		} `json:"containers"`
	} `json:"spec"`
}

func (p Pod) String() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

// Request returns how much of a resource the pod's containers ask for together.
func (p Pod) Request(name string) (sum resource.Quantity) {
	for _, c := range p.Spec.Containers {
		sum.Add(c.Resources.Requests[name])
	}
	return sum
}

// LivePods lists the pods that have not ended, on one node or, given "", on all. An error ends the list.
func (c *Client) LivePods(ctx context.Context, node string) iter.Seq2[Pod, error] {
	where := fields.OneTermEqualSelector("spec.nodeName", node)
	if node == "" {
		where = fields.OneTermNotEqualSelector("spec.nodeName", "")
	}
	return list[Pod](withReplyLimit(ctx, nodePageLimit), c, listing{
		path: "/api/v1/pods", fields: where.String() + ",status.phase!=Succeeded,status.phase!=Failed", timeout: time.Minute,
	})
}
