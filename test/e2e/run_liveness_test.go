package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"virtlet-agent/test/lab"
)

// runBlindWarning hides the image store, whose check can only warn, behind a link that is not root's.
func runBlindWarning(t *testing.T, s *runSite) {
	s.sh.Must("chown", "-h", "64055", s.root+"/var/lib/libvirt/images")
	a := s.start("--taint", "--only", "images.store,logs.dirs,dirs,disk.space")
	a.awaitStatus("images.store", lab.Unknown)
	s.await(runReady, corev1.ConditionTrue)

	dir := s.root + "/var/log/libvirt/qemu"
	s.sh.Sh("until ln -sT qemu " + dir + "; do rmdir " + dir + "; done")
	s.awaitTaint(true)
	s.sh.Must("rm", dir)
	s.awaitTaint(false)
	s.wantLabel("true")
	if a.metric(`check_status{check="images.store",status="unknown"}`) != 1 {
		t.Error("the check can look again, so nothing was shown")
	}
}

func runTokenReplaced(t *testing.T, s *runSite) {
	issue := func(account string) string {
		s.api.Kubectl("create", "serviceaccount", account)
		s.api.Kubectl("create", "clusterrolebinding", account, "--clusterrole=agents", "--serviceaccount=default:"+account)
		return s.api.ServiceAccountKubeconfig("default", account)
	}
	s.kubeconfig = issue("expiring")
	a := s.start("--heartbeat=1s")
	s.await(runReady, corev1.ConditionTrue)
	renewed := issue("renewed")
	s.api.Kubectl("delete", "serviceaccount", "expiring")
	a.AwaitOutput("renew the agent's credentials")

	s.sh.Must("cp", renewed, s.kubeconfig)
	s.breakHost()
	s.await(runReady, corev1.ConditionFalse)
	a.stop(t)
}

// runLogUnread starts the agent with a FIFO for standard error, which setUp has made unusable.
func runLogUnread(setUp string) func(*testing.T, *runSite) {
	return func(t *testing.T, s *runSite) {
		a := s.sh.Env("FIFO="+s.root+"/log").Start("sh", "-ec", `mkfifo $FIFO; exec 3<>$FIFO 4>$FIFO; `+setUp+`; exec "$@" 2>&4`, "sh",
			"virtlet-agent", "run", "--only=dirs", "--http-address=", runPatient,
			"--host-root", s.root, "--node-name", s.name, "--kubeconfig", s.kubeconfig)
		for _, status := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse} {
			a.Await("VMHostReady to be "+string(status), func() bool { return s.api.Condition(s.name, runReady).Status == status })
			s.breakHost()
		}
		(&runAgent{Proc: a}).stop(t)
	}
}

const (
	runFillLog  = `dd if=/dev/zero of=$FIFO oflag=nonblock bs=4096 2>/dev/null || true`
	runCloseLog = `exec 3<&-`
)

func runSecondAgent(t *testing.T, s *runSite) {
	s.breakHost()
	first := s.start("--taint")
	s.awaitTaint(true)
	second := s.start("--only", "logs.dirs")
	second.AwaitOutput(fmt.Sprintf(`publisher="process %d `, first.PID))
	first.stop(t)
	second.AwaitOutput("the other agent has stopped, but had more checks")
	s.wantLabel("false")
	if writes := second.metric(`api_writes_total{operation="patch_status"}`); writes != 0 {
		t.Errorf("the second agent wrote %v times", writes)
	}

	s.fixHost()
	s.start("--taint")
	s.awaitTaint(false)
}

func runKubeconfigPiped(t *testing.T, s *runSite) {
	a := s.sh.Start("bash", "-c", `exec "$@" --kubeconfig <(cat "$0")`, s.kubeconfig,
		"virtlet-agent", "run", "--only=dirs", "--http-address=", runPatient, "--host-root", s.root, "--node-name", s.name)
	s.await(runReady, corev1.ConditionTrue)
	(&runAgent{Proc: a}).stop(t)

	s.kubeconfig = s.root + "/silent"
	s.sh.Must("mkfifo", s.kubeconfig)
	s.start().stop(t)
	if result := s.sh.Run("bash", "-c", "virtlet-agent nodes --kubeconfig <(yes)"); !strings.Contains(result.Stderr, "larger than the limit") {
		t.Errorf("an endless kubeconfig: %v", result)
	}
}

// runIdleClients opens connections that each send most of a large header, and then nothing.
func runIdleClients(t *testing.T, a *runAgent) {
	const clients, limitMiB = 2000, 64
	for range clients {
		conn, err := a.node.DialContext(t.Context(), "tcp", strings.TrimPrefix(a.url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = io.WriteString(conn, "GET /metrics HTTP/1.1\r\nPadding: "+strings.Repeat("x", 15<<10)) // it may be closed already
	}
	for _, route := range []string{"/healthz", "/readyz", "/metrics"} {
		if status, body := a.node.Get(a.url + route); status != http.StatusOK {
			t.Errorf("%s: %d %s", route, status, body)
		}
	}
	figures := strings.Fields(a.node.For(t).Sh(fmt.Sprintf("cd /proc/%d; ls fd | wc -l; grep VmHWM status", a.PID)))
	descriptors, _ := strconv.Atoi(figures[0])
	peak, _ := strconv.Atoi(figures[2])
	t.Logf("%d descriptors, and at most %d MiB", descriptors, peak>>10)
	if descriptors > 200 || peak>>10 > limitMiB {
		t.Errorf("that is more than 200, or than %d MiB", limitMiB)
	}
}
