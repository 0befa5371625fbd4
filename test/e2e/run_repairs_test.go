package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"virtlet-agent/test/lab"
)

// runRepairsGoOn shows that the agent still looks after the host.
func runRepairsGoOn(s *runSite, a *runAgent) {
	dir := s.root + "/var/lib/virtlet/volumes"
	s.sh.Must("rmdir", dir)
	a.Await("the directory to be back", func() bool { return s.sh.Exists(dir) })
}

func runForbidden(t *testing.T, s *runSite) {
	a := s.start()
	a.AwaitOutput("permission to get nodes")
	runRepairsGoOn(s, a)
	a.AwaitOutput("permission to create and patch events")
	if errors := a.metric(`api_errors_total{operation="get_node"}`); errors < 1 || !a.answers("/healthz") {
		t.Errorf("%v errors are counted, or /healthz fails", errors)
	}

	s.api.Kubectl("create", "clusterrole", "reader", "--verb=get", "--resource=nodes")
	s.api.Kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user="+s.name)
	a.AwaitOutput("permission to patch nodes/status")
	s.api.Kubectl("create", "clusterrolebinding", "late", "--clusterrole=agents", "--user="+s.name)
	s.await(runReady, corev1.ConditionTrue)
	if lines := strings.Count(a.Output(), "permission to get nodes"); lines != 1 {
		t.Errorf("one cause was logged %d times", lines)
	}
}

func runAPIAway(_ *testing.T, s *runSite) {
	a := s.start()
	s.await(runReady, corev1.ConditionTrue)
	s.api.Stop()
	runRepairsGoOn(s, a)
	s.breakHost()
	a.AwaitOutput("see that the API server is up")
	a.Await("the error to be counted", func() bool { return a.metric(`api_errors_total{operation="patch_status"}`) > 0 })
	s.api.Restart()
	s.await(runReady, corev1.ConditionFalse)
	s.wantLabel("false")
	s.awaitEvent("NotADirectory", 1)
}

func runUndone(t *testing.T, s *runSite) {
	a := s.start()
	s.await(runReady, corev1.ConditionTrue)
	dir := s.root + "/var/lib/virtlet/volumes"
	rival := s.sh.Start("sh", "-c", "while :; do rmdir "+dir+" 2>/dev/null; sleep 0.3; done")
	var fault corev1.NodeCondition
	a.Await("the fight to be reported", func() bool {
		fault = s.api.Condition(s.name, runSetup)
		return fault.Status == corev1.ConditionTrue && fault.Reason == "RepairUndone"
	})
	rival.Kill()
	runWantText(t, fault.Message, "create /var/lib/virtlet/volumes", "keeps being undone")
	s.awaitEvent("RepairUndone", 1)
	s.awaitEvent("Repaired", 1)

	s.await(runReady, corev1.ConditionTrue) // with no event to wake the check
	if repairs := a.metric(`repairs_total{check="dirs.state",outcome="succeeded"}`); repairs < 10 || repairs > 18 {
		t.Errorf("%v repairs were made", repairs)
	}
}

func runRepairBesideAFault(t *testing.T, s *runSite) {
	s.breakHost()
	a := s.start()
	runRepairsGoOn(s, a)
	runWantText(t, s.awaitEvent("Repaired", 1).Message, "create /var/lib/virtlet/volumes")
	a.AwaitOutput("msg=repaired")
}

func runLockHeld(t *testing.T, s *runSite) {
	a := s.start()
	s.await(runReady, corev1.ConditionTrue)
	holder := s.sh.Start("sh", "-c", "exec 3>>"+s.root+"/run/virtlet-agent/dirs.state.lock; flock 3; echo held; exec sleep inf")
	holder.AwaitOutput("held")
	s.sh.Must("rmdir", s.root+"/var/lib/virtlet/volumes")
	// Without the report that comes before the wait is over, this would only ever be Unknown.
	s.awaitEvent("DirectoryMissing", 1)
	lab.Eventually(t, "the label to be false", func() bool { return s.api.GetNode(s.name).Labels[runLabel] == "false" })
	holder.Kill()
	s.fixHost() // which wakes the check, in case the wait is over
	s.await(runReady, corev1.ConditionTrue)
	a.stop(t)
}
