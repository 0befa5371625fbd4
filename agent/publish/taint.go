package publish

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/kube"
	"virtlet-agent/internal/lockout"
	"virtlet-agent/internal/nodeapi"
)

const (
	// leftoverRetry is for a taint that the agent may no longer remove.
	leftoverRetry = time.Hour
	// relistAfter is the longest that a list of DaemonSets is used, during a fault that a pod could fix.
	relistAfter = time.Minute
)

// A taintWriter keeps the taint in step with the Node's conditions. It has
// retries of its own, so that a missing permission holds up no condition.
type taintWriter struct {
	config  Config
	api     *kube.Client
	events  *recorder
	retries retrier

	daemonSets []kube.DaemonSet
	listErr    error
	relistAt   time.Time // zero if there is no list

	// withheld is why the taint is being withheld, as last reported.
	withheld        string
	refusalReported bool
}

func newTaintWriter(config Config, api *kube.Client, events *recorder) *taintWriter {
	return &taintWriter{config: config, api: api, events: events, retries: retrier{config: config}}
}

// step makes the one request that is due, if any. It returns the Node as it is
// afterwards, and when to call it again.
func (w *taintWriter) step(ctx context.Context, node *kube.Node, ready metav1.ConditionStatus) (*kube.Node, time.Time) {
	if node.TaintedByController() { // whoever has set the taint removes it
		return node, time.Time{}
	}
	tainted := node.Tainted(nodeapi.NotReadyTaint)
	want := w.config.Taint && (ready == metav1.ConditionFalse || tainted && ready != metav1.ConditionTrue)
	switch {
	case !want || !lockout.Possible(node):
		w.daemonSets, w.relistAt, w.withheld = nil, time.Time{}, ""
	case !time.Now().Before(w.relistAt):
		w.list(ctx)
		return node, time.Now()
	default:
		want = !w.withhold(node)
	}
	if want == tainted {
		return node, w.relistAt
	}
	if time.Now().Before(w.retries.retryAt) {
		return node, w.retries.retryAt
	}
	return w.write(ctx, node, want), time.Now()
}

func (w *taintWriter) list(ctx context.Context) {
	var all []kube.DaemonSet
	var failure error
	for set, err := range w.api.DaemonSets(ctx) {
		if failure = err; err == nil {
			all = append(all, set)
		}
	}
	if !apierrors.IsForbidden(failure) { // older manifests do not grant it, which should raise no alert
		w.config.Count(listDaemonSets, failure)
	}
	if failure == nil || w.relistAt.IsZero() { // one failure does not outweigh an earlier list
		w.daemonSets, w.listErr = all, failure
	}
	w.relistAt = time.Now().Add(jittered(relistAfter, 0.5, 1))
}

// withhold reports whether the taint could keep out the pod that would fix the fault, and says so.
func (w *taintWriter) withhold(node *kube.Node) bool {
	var cause, remedy string
	if w.listErr == nil {
		names := lockout.KeptOut(node, w.daemonSets, w.config.LibvirtInPod)
		if len(names) == 0 {
			w.withheld = ""
			return false
		}
		cause = "it would keep out the DaemonSet " + check.List(names) + ", whose pod may fix the fault"
		remedy = "let that DaemonSet tolerate " + nodeapi.NotReadyTaint + "; for libvirt's, `virtlet-agent gen patch` does"
	} else {
		if !w.config.LibvirtInPod || !lockout.NeedsLibvirtPod(node) {
			return false
		}
		cause = fmt.Sprintf("the agent cannot see whether libvirt's pod tolerates it: %v", w.listErr)
		remedy = listDaemonSets.remedy(w.listErr)
		if apierrors.IsForbidden(w.listErr) {
			if w.refusalReported {
				return true
			}
			w.refusalReported = true
			if strings.Contains(cause, `User "system:node:`) {
				remedy = kubeletRemedy
			}
		}
	}
	if cause != w.withheld {
		w.withheld = cause
		w.warn("TaintWithheld", "the node is left untainted, because "+cause, remedy)
	}
	return true
}

func (w *taintWriter) write(ctx context.Context, node *kube.Node, want bool) *kube.Node {
	written, err := w.api.SetTaint(ctx, node, nodeapi.NotReadyTaint, want)
	if err == nil && written.Tainted(nodeapi.NotReadyTaint) != want && !written.TaintedByController() {
		err = errNotKept
	}
	if w.retries.note(ctx, PatchTaint, err) {
		slog.Info("published", "node", w.config.Node, "tainted", want)
		return written
	}
	if !w.config.Taint && refused(err) {
		w.retries.retryAt = time.Now().Add(leftoverRetry)
		w.warn("TaintLeftBehind", "--taint is off, but the agent may not remove its old taint",
			fmt.Sprintf("kubectl taint node %s %s:NoSchedule-", w.config.Node, nodeapi.NotReadyTaint))
	}
	return node
}

func (w *taintWriter) warn(reason, message, remedy string) {
	message = check.Shorten(check.Printable(message), messageLimit/2)
	slog.Warn(message, "remedy", remedy)
	w.events.record(warning, reason, "", message+remedyMark+remedy, time.Now())
}
