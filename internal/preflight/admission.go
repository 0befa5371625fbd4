package preflight

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"virtlet-agent/internal/kube"
	"virtlet-agent/internal/lockout"
	"virtlet-agent/internal/nodeapi"
)

// admissionRisks finds the pods that a kubelet would kill as it starts, when it admits each one again.
func admissionRisks(node *kube.Node, pods []kube.Pod) []nodeapi.Risk {
	// The label can turn false while kubelet is away, or because it is.
	unready := *node
	unready.Metadata.Labels = map[string]string{nodeapi.ReadyLabel: "false"}
	for key, value := range node.Metadata.Labels {
		if key != nodeapi.ReadyLabel {
			unready.Metadata.Labels[key] = value
		}
	}
	var unmatched, onOurLabel []string
	for _, pod := range pods {
		if !lockout.Selects(pod.Spec.Placement, node) {
			unmatched = append(unmatched, pod.String())
		} else if !lockout.Selects(pod.Spec.Placement, &unready) {
			onOurLabel = append(onOurLabel, pod.String())
		}
	}
	risks := slices.Concat(
		podRisk(nodeapi.PodsNotAdmitted, "kubelet would kill these pods, whose node selector or affinity no longer matches",
			"give the Node those labels back, or move the pods first", unmatched),
		podRisk(nodeapi.PodsNeedOurLabel, "these pods require the label "+nodeapi.ReadyLabel+", and would be killed if it were false just then",
			"make that a preferred affinity, and use the taint to keep VMs off", onOurLabel),
	)
	for _, name := range slices.Sorted(maps.Keys(node.Status.Allocatable)) {
		risks = append(risks, overcommitted(name, node.Status.Allocatable[name], pods)...)
	}
	return risks
}

// overcommitted names all the pods that ask for a resource, as it is not known which of them kubelet would take first.
func overcommitted(name string, allocatable resource.Quantity, pods []kube.Pod) []nodeapi.Risk {
	var sum resource.Quantity
	var users []string
	for _, pod := range pods {
		if request := pod.Request(name); request.Sign() > 0 {
			sum.Add(request)
			users = append(users, pod.String())
		}
	}
	if sum.Cmp(allocatable) <= 0 {
		return nil
	}
	return podRisk(nodeapi.PodsNotAdmitted,
		"the Node has "+allocatable.String()+" of "+name+", so kubelet would kill some of these pods, which ask for "+sum.String(),
		"bring the resource back, or move the pods first", users)
}
