package kube

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const nodesPath = "/api/v1/nodes"

// A Node holds the few fields of a Node that the agent reads.
type Node struct {
	Metadata struct {
		Name            string            `json:"name"`
		ResourceVersion string            `json:"resourceVersion"`
		Labels          map[string]string `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		// Taints stay raw, because those of others have to be written back as they were.
		Taints []json.RawMessage `json:"taints"`
	} `json:"spec"`
	Status struct {
		Conditions []Condition `json:"conditions"`
	} `json:"status"`
}

// A Condition is one of a Node's.
type Condition struct {
	Type               string                 `json:"type"`
	Status             metav1.ConditionStatus `json:"status"`
	Reason             string                 `json:"reason"`
	Message            string                 `json:"message"`
	LastHeartbeatTime  metav1.Time            `json:"lastHeartbeatTime"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime"`
}

// Condition returns the condition of a type, if the Node has it.
func (n *Node) Condition(kind string) (Condition, bool) {
	for _, c := range n.Status.Conditions {
		if c.Type == kind {
			return c, true
		}
	}
	return Condition{}, false
}

// Node reads a Node.
func (c *Client) Node(ctx context.Context, name string) (*Node, error) {
	request := c.REST().Get().AbsPath("/api/v1").Resource("nodes").Name(name).Timeout(requestTimeout)
	return realNode(Decode[Node](request.Do(ctx)))
}

// realNode refuses an object without a name, such as a proxy's own answer.
func realNode(n Node, err error) (*Node, error) {
	if err != nil {
		return nil, err
	}
	if n.Metadata.Name == "" {
		return nil, errNotAnObject
	}
	return &n, nil
}

// Nodes lists the Nodes that match a label selector, page by page. An error ends the list.
func (c *Client) Nodes(ctx context.Context, selector string) iter.Seq2[*Node, error] {
	nodes := list[Node](withReplyLimit(ctx, nodePageLimit), c, listing{path: nodesPath, selector: selector, timeout: time.Minute})
	return func(yield func(*Node, error) bool) {
		for item, err := range nodes {
			if node, err := realNode(item, err); !yield(node, err) || err != nil {
				return
			}
		}
	}
}

// A StatusChange is one write to a Node's conditions and labels. What it does not name stays as it is.
type StatusChange struct {
	Set []Condition
	// Remove holds types of conditions.
	Remove []string
	// Labels with a nil value are removed.
	Labels map[string]*string
}

// ChangeStatus needs only the right to patch nodes/status, and returns the Node as it is afterwards.
func (c *Client) ChangeStatus(ctx context.Context, name string, change StatusChange) (*Node, error) {
	type entry struct {
		*Condition
		Type      string `json:"type"`
		Directive string `json:"$patch,omitempty"`
	}
	var patch struct {
		Metadata struct {
			Labels map[string]*string `json:"labels,omitempty"`
		} `json:"metadata"`
		Status struct {
			Conditions []entry `json:"conditions,omitempty"`
		} `json:"status"`
	}
	patch.Metadata.Labels = change.Labels
	for _, condition := range change.Set {
		patch.Status.Conditions = append(patch.Status.Conditions, entry{Condition: &condition, Type: condition.Type})
	}
	for _, kind := range change.Remove {
		patch.Status.Conditions = append(patch.Status.Conditions, entry{Type: kind, Directive: "delete"})
	}
	// A plain merge patch would replace the whole list of conditions.
	request := c.REST().Patch(types.StrategicMergePatchType).AbsPath(nodesPath, name, "status")
	return realNode(send[Node](ctx, request, patch))
}

type taint struct {
	Key    string `json:"key"`
	Effect string `json:"effect"`
}

const noSchedule = "NoSchedule"

func isTaint(key string) func(json.RawMessage) bool {
	return func(raw json.RawMessage) bool {
		var t taint
		return json.Unmarshal(raw, &t) == nil && t == taint{key, noSchedule}
	}
}

// Tainted reports whether the Node has the NoSchedule taint with this key.
func (n *Node) Tainted(key string) bool { return slices.ContainsFunc(n.Spec.Taints, isTaint(key)) }

// conflictRetries is how often SetTaint gives way to another writer before it gives up.
const conflictRetries = 8

// SetTaint adds or removes a NoSchedule taint, and returns the Node as it is
// afterwards. Taints are one atomic list, so the write is bound to the version
// of the Node that it was made from: otherwise it could erase those of others.
func (c *Client) SetTaint(ctx context.Context, n *Node, key string, present bool) (*Node, error) {
	own, err := json.Marshal(taint{key, noSchedule})
	if err != nil {
		return nil, err
	}
	for conflicts := 0; n.Tainted(key) != present; conflicts++ {
		var patch struct {
			Metadata struct {
				ResourceVersion string `json:"resourceVersion"`
			} `json:"metadata"`
			Spec struct {
				Taints []json.RawMessage `json:"taints"`
			} `json:"spec"`
		}
		patch.Metadata.ResourceVersion = n.Metadata.ResourceVersion
		patch.Spec.Taints = slices.DeleteFunc(slices.Clone(n.Spec.Taints), isTaint(key))
		if present {
			patch.Spec.Taints = append(patch.Spec.Taints, own)
		}
		request := c.REST().Patch(types.MergePatchType).AbsPath(nodesPath, n.Metadata.Name)
		written, err := realNode(send[Node](ctx, request, patch))
		if !apierrors.IsConflict(err) || conflicts == conflictRetries {
			return written, err
		}
		if n, err = c.Node(ctx, n.Metadata.Name); err != nil {
			return nil, err
		}
	}
	return n, nil
}
