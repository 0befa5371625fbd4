package e2e

import (
	"fmt"
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

func TestTheAdmissionPolicyConfinesTheAgent(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	api := n.StartAPI()
	api.CreateNode(lab.NodeName, "extraRuntime=virtlet")
	api.CreateNode("other")
	api.Kubectl("patch", "node", lab.NodeName, "-p", `{"spec":{"taints":[{"key":"theirs","effect":"PreferNoSchedule"}]}}`)
	api.Kubectl("patch", "node", lab.NodeName, "--subresource=status", "-p", `{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
	api.Apply(deployGen(n.Shell, "daemonset", "--taint", "--admission-policy"))
	// kubectl, unlike the agent, reads what it is about to patch.
	api.Kubectl("create", "clusterrole", "kubectl", "--verb=get", "--resource=nodes/status")
	api.Kubectl("create", "clusterrolebinding", "kubectl", "--clusterrole=kubectl", "--serviceaccount=kube-system:virtlet-agent")
	n.Stdin(deployPod("agent", "serviceAccountName: virtlet-agent, nodeName: "+lab.NodeName+",")).Must("kubectl", "-n", "kube-system", "create", "-f", "-")
	agent := "--kubeconfig=" + api.ServiceAccountKubeconfig("kube-system", "virtlet-agent", "--bound-object-kind=Pod", "--bound-object-name=agent")

	patch := func(node, subresource, body string) lab.Result {
		return n.Run("kubectl", agent, "patch", "node", node, "--dry-run=server", "--subresource="+subresource, "-p", body)
	}
	conditions := func(item string) string { return `{"status":{"conditions":[` + item + `]}}` }
	taints := func(item string) string {
		return `{"spec":{"taints":[{"key":"theirs","effect":"PreferNoSchedule"},` + item + `]}}`
	}
	own := conditions(`{"type":"KVMProblem","status":"True"}`)
	event := func(kind, name string) lab.Result {
		return n.Stdin(fmt.Sprintf(`{"apiVersion":"v1","kind":"Event","metadata":{"name":"e"},"involvedObject":{"kind":%q,"name":%q}}`, kind, name)).
			Run("kubectl", agent, "create", "--dry-run=server", "--validate=false", "-f", "-")
	}
	for want, attempt := range map[string]func() lab.Result{
		"only the Node that its pod runs on": func() lab.Result { return patch("other", "status", own) },
		"only events about the Node":         func() lab.Result { return event("Node", "other") },
	} {
		var r lab.Result
		lab.Eventually(t, "the policy to take effect", func() bool { r = attempt(); return r.Code != 0 })
		if !strings.Contains(r.Stderr, want) {
			t.Fatalf("want the refusal %q, got %s", want, r)
		}
	}
	if r := event("Node", lab.NodeName); r.Code != 0 {
		t.Errorf("an event about its own Node is refused: %s", r)
	}

	for _, test := range []struct{ what, subresource, body, refusal string }{
		{"set its condition", "status", own, ""},
		{"set its label", "status", `{"metadata":{"labels":{"virtlet.cloud/vm-ready":"false"}}}`, ""},
		{"add its taint", "", taints(`{"key":"virtlet.cloud/vm-not-ready","effect":"NoSchedule"}`), ""},
		{"change Ready", "status", conditions(`{"type":"Ready","status":"False"}`), "its own conditions"},
		{"remove Ready", "status", conditions(`{"type":"Ready","$patch":"delete"}`), "its own conditions"},
		{"add another condition", "status", conditions(`{"type":"NetworkUnavailable","status":"True"}`), "its own conditions"},
		{"change the capacity", "status", `{"status":{"capacity":{"pods":"1"}}}`, "its own conditions"},
		{"add a label", "status", `{"metadata":{"labels":{"a":"b"}}}`, "no label but"},
		{"remove extraRuntime", "", `{"metadata":{"labels":{"extraRuntime":null}}}`, "no label but"},
		{"add an annotation", "status", `{"metadata":{"annotations":{"a":"b"}}}`, "no annotation but"},
		{"write its summary", "status", `{"metadata":{"annotations":{"virtlet.cloud/summary":"{}"}}}`, ""},
		{"silence itself", "status", `{"metadata":{"annotations":{"virtlet.cloud/silences":"[]"}}}`, "no annotation but"},
		{"silence itself with the right to taint", "", `{"metadata":{"annotations":{"virtlet.cloud/silences":"[]"}}}`, "no annotation but"},
		{"add a finalizer", "status", `{"metadata":{"finalizers":["example.com/a"]}}`, "no metadata but"},
		{"cordon", "", `{"spec":{"unschedulable":true}}`, "nothing in a Node's spec"},
		{"remove another's taint", "", `{"spec":{"taints":null}}`, "nothing in a Node's spec"},
		{"evict with its own key", "", taints(`{"key":"virtlet.cloud/vm-not-ready","effect":"NoExecute"}`), "nothing in a Node's spec"},
	} {
		r := patch(lab.NodeName, test.subresource, test.body)
		if (r.Code == 0) != (test.refusal == "") || !strings.Contains(r.Stderr, test.refusal) {
			t.Errorf("trying to %s: want the refusal %q, got %s", test.what, test.refusal, r)
		}
	}
}
