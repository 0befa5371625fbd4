package gate

import (
	"slices"
	"time"

	"virtlet-agent/internal/nodeapi"
)

// novaDue reports whether the cause for closing has lasted longer than a routine restart would.
func (g *Gate) novaDue(n *node, now time.Time) bool {
	return n.verdict.want == wantClosed && (!n.verdict.mayPass || now.Sub(n.closedSince) >= g.options.NovaDelay)
}

func (g *Gate) planNova(drafts []draft, p *Plan, now time.Time) {
	if g.services == nil {
		g.planWithoutNova(drafts, now)
		return
	}
	unmatched := make(map[string]*service) // those that are closed, by host
	for _, s := range g.services {
		if s.change = nil; s.ours() || s.mayBeDisabled {
			unmatched[s.Host] = s
		}
	}
	tally, matches := &p.Summary.Nova, matchHosts(g.sorted, g.services)
	doors := make([]*door, len(drafts))
	for i, m := range matches {
		if m.service != nil {
			delete(unmatched, m.service.Host)
			doors[i] = g.novaDoor(&drafts[i], m.service, now)
		} else if drafts[i].node.verdict.want != leftAlone {
			drafts[i].next.Nova, drafts[i].mismatch = nodeapi.Unmatched, m.mismatch
			tally.Unmatched++
		}
	}
	tally.Limit = brake(slices.DeleteFunc(slices.Clone(doors), func(d *door) bool { return d == nil }), g.options.MaxClosed)

	for i, d := range doors {
		draft := &drafts[i]
		// The Node matches another host now, or none. The note stays until the old one is reopened.
		if old := unmatched[draft.last.NovaHost]; old != nil && !g.options.DryRun {
			delete(unmatched, old.Host)
			g.planService(old, &door{node: draft.node}, p, now)
			draft.keepNovaClosing()
			continue
		}
		if d == nil {
			continue
		}
		s, closed := matches[i].service, d.shut
		if !g.options.DryRun {
			g.planService(s, d, p, now)
			closed = d.ours
		}
		if draft.next.Nova = d.state(closed, draft.last.Nova); draft.next.Nova == nodeapi.Unmatched {
			draft.next.Nova = ""
		}
		if draft.next.Nova != "" {
			draft.next.NovaHost = s.Host
		}
		tally.count(d, draft.next.Nova)
	}
	// These are left as they are: they may belong to another cluster that shares this Nova.
	for host := range unmatched {
		p.Summary.Orphans = append(p.Summary.Orphans, host)
	}
	slices.Sort(p.Summary.Orphans)
}

func (g *Gate) novaDoor(draft *draft, s *service, now time.Time) *door {
	n := draft.node
	d := &door{node: n, ours: s.ours(), theirs: s.theirs(), pending: s.mayBeDisabled}
	if g.options.DryRun {
		d.ours = draft.last.Nova == nodeapi.Closed
	}
	d.wanted = wanted(n.verdict, g.novaDue(n, now), d.ours, draft.last.Nova)
	n.novaAlerted = false
	return d
}

func (g *Gate) planService(s *service, d *door, p *Plan, now time.Time) {
	n, how := d.node, disabling(s.Host)
	change := ServiceChange{To: Service{ID: s.ID, Host: s.Host, Disabled: d.shut}, node: n.name()}
	switch {
	case d.shut && !s.ours():
		change.To.Reason, change.event = disabledReason(n.why()), new(closed(n, how, false))
	case !d.shut && s.ours():
		change.event = new(g.reopened(n, how, d.state(false, ""), false))
	case d.shut && n.verdict.want == wantClosed && now.Sub(s.writtenAt) >= rewordGap && s.Reason != disabledReason(n.why()):
		change.To.Reason = disabledReason(n.why())
	default:
		s.retry = backoff{}
		return
	}
	if s.change = &change; s.retry.failing() {
		p.Summary.Failing++
	}
	if !s.writing && !s.retry.waiting(now) {
		p.Services = append(p.Services, s.ID)
	}
}

// planWithoutNova keeps the notes while Nova has never answered, and tells each Node that has to wait.
func (g *Gate) planWithoutNova(drafts []draft, now time.Time) {
	for i := range drafts {
		d, n := &drafts[i], drafts[i].node
		d.next.Nova, d.next.NovaHost = d.last.Nova, d.last.NovaHost
		action := "close the node in Nova"
		waits := g.novaDue(n, now) && d.last.Nova == ""
		if d.last.Nova == nodeapi.Closed {
			action, waits = "reopen the node in Nova", !wanted(n.verdict, false, true, "")
		}
		if waits && g.novaErr != nil && !n.novaAlerted {
			n.novaAlerted = true
			g.events = append(g.events, cannotAct(n.name(), action, g.novaErr))
		}
	}
}
