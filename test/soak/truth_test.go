package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"virtlet-agent/test/lab"
)

const (
	readyCondition = "VMHostReady"
	readyLabel     = "virtlet.cloud/vm-ready"
)

// groups are spelt out, so that the agent is not judged by its own table.
var groups = map[string][]string{
	"KVMProblem":         {"kvm", "kernel"},
	"LibvirtProblem":     {"libvirt", "vms", "guests", "certs", "migration"},
	"VMHostSetupProblem": {"config", "dirs", "mounts", "flexvolume", "limits", "agent", "site"},
	"VMNetworkProblem":   {"net", "netns", "cni", "sriov"},
	"VMStorageProblem":   {"logs", "disk", "storage", "images"},
	"VMRuntimeProblem":   {"runtime"},
}

// warnOnly are the checks that a fault can blind, and whose unknown changes no condition.
var warnOnly = []string{"images.store", "logs.size"}

func conditionOf(check string) string {
	group, _, _ := strings.Cut(check, ".")
	for condition, members := range groups {
		if slices.Contains(members, group) {
			return condition
		}
	}
	panic("no condition reports " + check)
}

// awaitStatuses waits until the checks show these faults, and nothing else.
func (c *campaign) awaitStatuses(faults []*fault) {
	c.t.Helper()
	want := maps.Clone(c.healthy)
	for _, f := range faults {
		maps.Copy(want, f.shows)
		for _, id := range f.upsets {
			delete(want, id)
		}
	}
	c.await("the checks to match the node", func() string {
		var wrong []string
		got := c.agent.statuses()
		for id, status := range want {
			if got[id] != status {
				wrong = append(wrong, fmt.Sprintf("%s is %q, want %s", id, got[id], status))
			}
		}
		return strings.Join(wrong, "; ")
	})
}

// conditions are a Node's, by type.
type conditions map[string]corev1.NodeCondition

func (c *campaign) published() (all conditions, label string) {
	node := c.api.GetNode(lab.NodeName)
	all = conditions{}
	for _, condition := range node.Status.Conditions {
		all[string(condition.Type)] = condition
	}
	return all, node.Labels[readyLabel]
}

// awaitConditions waits until the Node shows these faults, and returns the conditions that they make True.
func (c *campaign) awaitConditions(faults []*fault) (raised conditions) {
	c.t.Helper()
	shows := statuses{}
	for _, f := range faults {
		maps.Copy(shows, f.shows)
		for _, id := range slices.Concat(slices.Collect(maps.Keys(f.shows)), f.upsets) {
			c.disturbed[conditionOf(id)] = true
		}
	}
	c.await("the conditions to match the node", func() string {
		all, label := c.published()
		ready := all[readyCondition].Status
		raised = conditions{}
		for id, status := range shows {
			switch got := all[conditionOf(id)]; {
			case status == lab.Fail && (got.Status != corev1.ConditionTrue || !strings.Contains(got.Message, id) || ready != corev1.ConditionFalse || label != "false"),
				status == lab.Unknown && !slices.Contains(warnOnly, id) && (got.Status == corev1.ConditionFalse || ready == corev1.ConditionTrue):
				return fmt.Sprintf("%s is %s, but %s is %s and the label %q, with %v", id, status, readyCondition, ready, label, got)
			case status == lab.Fail:
				raised[conditionOf(id)] = got
			}
		}
		for kind, got := range all {
			if kind != readyCondition && !c.disturbed[kind] && got.Status != corev1.ConditionFalse {
				return fmt.Sprintf("no fault explains %v", got)
			}
		}
		if len(c.disturbed) == 0 && (ready != corev1.ConditionTrue || label != "true") {
			return fmt.Sprintf("nothing is wrong, but the label is %q, with %v", label, all[readyCondition])
		}
		return ""
	})
	return raised
}

func (c *campaign) awaitAllClear() {
	c.t.Helper()
	clear(c.disturbed)
	c.awaitConditions(nil)
}

// wantStillShown finds an all-clear, however short, that was given while a fault lasted.
func (c *campaign) wantStillShown(raised conditions) {
	c.t.Helper()
	all, _ := c.published()
	for kind, before := range raised {
		if now := all[kind]; now.Status != before.Status || !now.LastTransitionTime.Equal(&before.LastTransitionTime) {
			c.t.Fatalf("while its fault lasted, %v became %v", before, now)
		}
	}
}
