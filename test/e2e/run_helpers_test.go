package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"virtlet-agent/test/lab"
)

// The names are spelt out, so that a change to this public interface breaks a test.
const (
	runLabel    = "virtlet.cloud/vm-ready"
	runTaint    = "virtlet.cloud/vm-not-ready"
	runReady    = "VMHostReady"
	runSummary  = "virtlet.cloud/summary"
	runSilences = "virtlet.cloud/silences"
	runSetup    = "VMHostSetupProblem"
)

var runOwnTaint = corev1.Taint{Key: runTaint, Effect: corev1.TaintEffectNoSchedule}

// runRBAC gives the group agents what the manifests give the agent, and the group tainters what --taint adds.
const runRBAC = `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: agents}, rules: [
  {apiGroups: [""], resources: [nodes], verbs: [get, watch]},
  {apiGroups: [""], resources: [nodes/status], verbs: [patch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: agents},
  roleRef: {kind: ClusterRole, name: agents}, subjects: [{kind: Group, name: agents}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: agents, namespace: default}, rules: [
  {apiGroups: [""], resources: [events], verbs: [create, patch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: agents, namespace: default},
  roleRef: {kind: Role, name: agents}, subjects: [{kind: Group, name: agents}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: tainters}, rules: [
  {apiGroups: [""], resources: [nodes], verbs: [patch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: tainters},
  roleRef: {kind: ClusterRole, name: tainters}, subjects: [{kind: Group, name: tainters}]}
`

func runStartAPI(n *lab.Node) *lab.API {
	api := n.StartAPI()
	api.Apply("# In flow style, a document needs a line before it not to be taken for JSON." + runRBAC)
	return api
}

// runPatient keeps a busy machine from missing a deadline that is not under test.
const runPatient = "--timeout=1m"

var runPorts atomic.Int32

// A runAgent is a process of `run`.
type runAgent struct {
	*lab.Proc
	node *lab.Node
	url  string
}

// runStart returns when the first pass is done. The interval is so long that
// only events can explain what the agent does afterwards.
func runStart(n *lab.Node, sh *lab.Shell, args ...string) *runAgent {
	return runStartWithDefaults(n, sh, append([]string{"--interval=24h"}, args...)...)
}

func runStartWithDefaults(n *lab.Node, sh *lab.Shell, args ...string) *runAgent {
	port := 21000 + runPorts.Add(1)
	a := &runAgent{node: n, url: fmt.Sprintf("http://%s:%d", lab.NodeIP, port)}
	address := fmt.Sprintf("--http-address=[%s]:%d", lab.NodeIP, port) // as the manifests make it
	a.Proc = sh.Start(slices.Concat([]string{"virtlet-agent", "run", address}, args)...)
	a.Await("the first pass", func() bool { return a.answers("/readyz") })
	return a
}

func (a *runAgent) answers(path string) bool {
	status, _ := a.node.Get(a.url + path)
	return status == http.StatusOK
}

// metric returns the value of a series, named without the agent's prefix, or -1.
func (a *runAgent) metric(series string) float64 {
	_, body := a.node.Get(a.url + "/metrics")
	for line := range strings.Lines(body) {
		if text, ok := strings.CutPrefix(line, "virtlet_agent_"+series+" "); ok {
			if value, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil {
				return value
			}
		}
	}
	return -1
}

func (a *runAgent) awaitStatus(id string, status lab.Status) {
	a.Await(fmt.Sprintf("%s to be %s", id, status), func() bool {
		return a.metric(fmt.Sprintf("check_status{check=%q,status=%q}", id, status)) == 1
	})
}

func (a *runAgent) stop(t testing.TB) {
	t.Helper()
	a.Signal(syscall.SIGTERM)
	if result := a.Wait(); result.Code != 0 {
		t.Fatalf("after SIGTERM: %v", result)
	}
}

// A runSite is one Node and its user, with a plain directory for its host, so
// that many can share an API server.
type runSite struct {
	t    testing.TB
	node *lab.Node
	sh   *lab.Shell
	api  *lab.API
	// name is that of the Node and of the user.
	name, root, kubeconfig string
}

func runNewSite(t testing.TB, n *lab.Node, api *lab.API, name string, groups ...string) *runSite {
	s := &runSite{t: t, node: n, sh: n.For(t), api: api, name: name, root: "/srv/" + name, kubeconfig: api.UserKubeconfig(name, groups...)}
	s.sh.Must("mkdir", "-p", s.root+"/var/lib/libvirt", s.root+"/pool")
	s.fixHost()
	// A first repair that a busy machine draws out would be published as a fault.
	s.sh.Must("virtlet-agent", "prepare", "--only=dirs,logs.dirs", runPatient, "--host-root", s.root)
	api.CreateNode(name, "extraRuntime=virtlet")
	return s
}

func (s *runSite) start(args ...string) *runAgent {
	if !slices.Contains(args, "--only") {
		args = append(args, "--only", "dirs")
	}
	return runStart(s.node, s.sh, append(args, runPatient, "--host-root", s.root, "--node-name", s.name, "--kubeconfig", s.kubeconfig)...)
}

// breakHost makes the directory of images a link to itself, a fault that has no repair.
func (s *runSite) breakHost() { s.pointImagesAt("images") }
func (s *runSite) fixHost()   { s.pointImagesAt("/pool") }

func (s *runSite) pointImagesAt(target string) {
	s.sh.Sh("cd " + s.root + "/var/lib/libvirt; ln -s " + target + " new; mv -T new images")
}

func (s *runSite) await(kind corev1.NodeConditionType, status corev1.ConditionStatus) (c corev1.NodeCondition) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprintf("%s to be %s", kind, status), func() bool {
		c = s.api.Condition(s.name, kind)
		return c.Status == status
	})
	return c
}

// awaitSummary waits for the summary's JSON to hold a text.
func (s *runSite) awaitSummary(text string) {
	s.t.Helper()
	lab.Eventually(s.t, "the summary to hold "+text, func() bool {
		return strings.Contains(s.api.GetNode(s.name).Annotations[runSummary], text)
	})
}

func (s *runSite) wantLabel(want string) {
	s.t.Helper()
	if got := s.api.GetNode(s.name).Labels[runLabel]; got != want {
		s.t.Errorf("the label is %q, want %q", got, want)
	}
}

func (s *runSite) awaitTaint(present bool) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprintf("the taint's presence to be %v", present), func() bool {
		return present == slices.Contains(s.api.GetNode(s.name).Spec.Taints, runOwnTaint)
	})
}

func (s *runSite) events(reason string) []corev1.Event {
	return slices.DeleteFunc(s.api.Events(), func(e corev1.Event) bool { return e.InvolvedObject.Name != s.name || e.Reason != reason })
}

func (s *runSite) awaitEvent(reason string, count int32) corev1.Event {
	s.t.Helper()
	var events []corev1.Event
	lab.Eventually(s.t, fmt.Sprintf("the Event %s, %d times", reason, count), func() bool {
		events = s.events(reason)
		return len(events) > 0 && events[0].Count >= count
	})
	return events[0]
}

func (s *runSite) nodeWrites() int {
	return len(slices.DeleteFunc(s.api.Requests(s.name), func(r lab.Request) bool { return r.Verb != "patch" || r.Object.Resource != "nodes" }))
}

// runTogether runs subtests that mostly wait, all at once whatever -parallel says.
func runTogether(t *testing.T, tests map[string]func(*testing.T)) {
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Go(func() { t.Run(name, test) })
	}
	wg.Wait()
}

func runWantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
