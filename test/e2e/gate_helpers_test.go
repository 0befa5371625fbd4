package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"virtlet-agent/internal/kube"
	"virtlet-agent/test/lab"
)

const (
	gateNote = "virtlet.cloud/gate"
	gateUser = "system:serviceaccount:kube-system:virtlet-controller"
)

// A gateSite is an API server without kubelets, for controllers that run as plain processes.
type gateSite struct {
	t      testing.TB
	node   *lab.Node
	sh     *lab.Shell
	api    *lab.API
	client *kube.Client
}

func gateNewSite(t testing.TB, n *lab.Node) *gateSite {
	s := &gateSite{t: t, node: n, sh: n.Shell, api: runStartAPI(n)}
	s.client = runAdmin(t, s.api)
	return s
}

// step runs a subtest, which begins without Nodes and without Events.
func (s *gateSite) step(name string, test func(*testing.T, *gateSite)) {
	s.t.(*testing.T).Run(name, func(t *testing.T) {
		sub := *s
		sub.t, sub.sh = t, s.node.For(t)
		for _, path := range []string{"nodes", "namespaces/default/events", "namespaces/kube-system/events"} {
			sub.must(s.client.REST().Delete().AbsPath("/api/v1", path).Do(t.Context()).Error())
		}
		test(t, &sub)
	})
}

func (s *gateSite) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// A gateReplica is a process of virtlet-controller.
type gateReplica struct{ runAgent }

// install gives the controller exactly the permissions that gen does for these flags, and returns its kubeconfig.
func (s *gateSite) install(flags ...string) string {
	s.sh.Stdin(s.sh.Must(append([]string{"virtlet-agent", "gen", "controller"}, flags...)...)).
		Sh("kubectl delete --ignore-not-found clusterrolebinding virtlet-controller-taint; kubectl apply -f -")
	return s.api.ServiceAccountKubeconfig("kube-system", "virtlet-controller")
}

// start returns once the replica has reached the Lease. It is stopped when the subtest ends.
func (s *gateSite) start(kubeconfig string, flags ...string) *gateReplica {
	address := fmt.Sprintf("%s:%d", lab.NodeIP, 21000+runPorts.Add(1))
	r := &gateReplica{runAgent{node: s.node, url: "http://" + address}}
	r.Proc = s.sh.Start(append([]string{"virtlet-controller", "--kubeconfig=" + kubeconfig, "--http-address=" + address}, flags...)...)
	s.t.Cleanup(func() {
		r.Signal(syscall.SIGTERM) // which frees the Lease
		r.Wait()
	})
	r.Await("the controller to be ready", func() bool { return r.answers("/readyz") })
	return r
}

// run installs a controller, and returns once it has decided for all Nodes.
func (s *gateSite) run(flags ...string) *gateReplica {
	r := s.start(s.install(flags...), flags...)
	r.awaitPlan()
	return r
}

// metric returns the value of a series, named without the controller's prefix, or -1.
func (r *gateReplica) metric(series string) float64 {
	if status, body := r.node.Get(r.url + "/metrics"); status == http.StatusOK {
		_, text, _ := strings.Cut(body, "\nvirtlet_controller_"+series+" ")
		text, _, _ = strings.Cut(text, "\n")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			return value
		}
	}
	return -1
}

func (r *gateReplica) awaitMetric(series string, want float64) {
	r.Await(fmt.Sprintf("%s to be %v", series, want), func() bool { return r.metric(series) == want })
}

// awaitPlan returns after two more plans, by when the writes of an earlier one have been sent.
func (r *gateReplica) awaitPlan() {
	for range 2 {
		before := r.metric("last_plan_timestamp_seconds")
		r.Await("a plan", func() bool { return r.metric("last_plan_timestamp_seconds") > before })
	}
}

// gateVerdict is what an agent on a host writes: that all is well, or a fault under one condition.
func gateVerdict(problem string) kube.StatusChange {
	now := metav1.Now()
	var change kube.StatusChange
	for _, kind := range []string{runReady, "KVMProblem", "LibvirtProblem"} {
		c := kube.Condition{Type: kind, Status: "False", Reason: "ChecksPassed", LastHeartbeatTime: now, LastTransitionTime: now}
		if kind == problem || kind == runReady && problem == "" {
			c.Status = "True"
		}
		if problem != "" && (kind == problem || kind == runReady) {
			c.Reason, c.Message = "Broken", "some.check: it is broken. Remedy: fix it"
		}
		change.Set = append(change.Set, c)
	}
	return change
}

// say stands in for the agents of these Nodes, which it creates if need be.
func (s *gateSite) say(problem string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		if s.api.GetNode(name) == nil {
			s.api.CreateNode(name)
		}
		_, err := s.client.ChangeStatus(s.t.Context(), name, gateVerdict(problem))
		s.must(err)
	}
}

func gateTainted(api *lab.API, name string) bool {
	return slices.Contains(api.GetNode(name).Spec.Taints, runOwnTaint)
}

// gateAwaitNote waits until the annotation holds this text or, for "", is gone.
func gateAwaitNote(t testing.TB, api *lab.API, name, text string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the note %q on %s", text, name), func() bool {
		note := api.GetNode(name).Annotations[gateNote]
		return strings.Contains(note, text) && (note == "") == (text == "")
	})
}

func gateAwaitEvent(t testing.TB, api *lab.API, object, reason string, parts ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the Event %s about %s with %q", reason, object, parts), func() bool {
		return slices.ContainsFunc(api.Events(), func(e corev1.Event) bool {
			return e.InvolvedObject.Name == object && e.Reason == reason && e.Source.Component == "virtlet-controller" &&
				!slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(e.Message, part) })
		})
	})
}

// writes counts what the controllers have written, besides the Lease.
func (s *gateSite) writes() int {
	return len(slices.DeleteFunc(s.api.Requests(gateUser), func(r lab.Request) bool {
		return r.Object.Resource == "leases" || slices.Contains([]string{"get", "list", "watch"}, r.Verb)
	}))
}

func (s *gateSite) nodes() string { return s.sh.Must("virtlet-agent", "nodes") }
