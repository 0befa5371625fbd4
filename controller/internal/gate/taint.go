package gate

import (
	"virtlet-agent/internal/check"
	"virtlet-agent/internal/lockout"
	"virtlet-agent/internal/nodeapi"
)

func (g *Gate) planTaints(drafts []draft, p *Plan) {
	doors := make([]*door, len(drafts))
	for i := range drafts {
		n, last := drafts[i].node, drafts[i].last.Taint
		d := &door{node: n, ours: n.ownsTaint, theirs: n.tainted && !n.ownsTaint, cordoned: n.Spec.Unschedulable}
		if g.options.Previews() {
			d.ours = last == nodeapi.Closed
		}
		d.pending = n.taintTriedAt == n.Metadata.ResourceVersion
		if d.wanted = wanted(n.verdict, true, d.ours, last); d.wanted && !d.theirs {
			keptOut, known := g.keptOut(n)
			if !known && last == nodeapi.Withheld {
				keptOut = drafts[i].last.KeptOut
			}
			drafts[i].next.KeptOut = keptOut
			d.wanted = keptOut == "" && (known || d.ours || last == nodeapi.Braked)
		}
		doors[i] = d
	}

	tally := &p.Summary.Taint
	tally.Limit = brake(doors, g.options.MaxClosed)
	for i, d := range doors {
		next := &drafts[i].next
		if next.Taint = d.state(d.shut, drafts[i].last.Taint); next.KeptOut != "" {
			next.Taint = nodeapi.Withheld
		} else if next.Taint == nodeapi.Withheld {
			next.Taint = nodeapi.Braked // nothing is kept out any more, and it waits for a place
		}
		tally.count(d, next.Taint)
	}
}

func (t *Tally) count(d *door, state nodeapi.GateState) {
	switch {
	case d.ours:
		t.Closed++
	case d.node.verdict.want == leftAlone:
	case d.theirs:
		t.ClosedByOthers++
	case state == nodeapi.Braked:
		t.Braked++
	case state == nodeapi.Withheld:
		t.Withheld++
	default:
		t.Open++
	}
}

// A lockoutResult is kept because a common fault would have it computed for every Node in every plan.
type lockoutResult struct {
	of    lockoutInput
	names string
}

type lockoutInput struct {
	nodeVersion    string
	daemonSetsSeen int
	reason         string
}

// keptOut names the DaemonSets whose pods may fix the node, and which the taint would keep out.
func (g *Gate) keptOut(n *node) (names string, known bool) {
	silent := n.verdict.reason == nodeapi.AgentSilent
	if !silent && kubeletIsReady(n.Node) && !lockout.Possible(n.Node) {
		return "", true
	}
	if g.daemonSetsSeen == 0 {
		return "", false
	}
	if input := (lockoutInput{n.Metadata.ResourceVersion, g.daemonSetsSeen, n.verdict.reason}); n.keptOut.of != input {
		ready, _ := n.Condition(nodeapi.VMHostReady)
		_, reporter := nodeapi.CutReporter(ready.Message)
		missing := lockout.Missing{
			LibvirtInPod: reporter.Libvirt != nodeapi.OnHost,
			Agent:        silent && reporter.Agent != nodeapi.OnHost,
			Libvirt:      silent,
			Network:      !kubeletIsReady(n.Node),
		}
		n.keptOut = lockoutResult{input, check.List(missing.KeptOut(n.Node, g.daemonSets))}
	}
	return n.keptOut.names, true
}
