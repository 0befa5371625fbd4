package gate

import (
	"strings"
	"time"

	"virtlet-agent/internal/check"
)

const (
	// reasonPrefix marks what the controller has disabled. It must never be "AUTO: ", which Nova enables by itself.
	reasonPrefix = "virtlet-agent: "
	reasonLimit  = 255
	// rewordGap is the least time between writes that only bring a reason up to date.
	rewordGap = time.Minute
)

// A Service is one host's nova-compute.
type Service struct {
	ID, Host string
	Disabled bool
	Reason   string
}

func (s Service) ours() bool { return s.Disabled && strings.HasPrefix(s.Reason, reasonPrefix) }

func (s Service) theirs() bool { return s.Disabled && !s.ours() }

// A service is a Service, and the state of the writes to it.
type service struct {
	Service
	change  *ServiceChange
	writing bool
	// writtenAt is when the last write ended. A listing that began before then is out of date.
	writtenAt time.Time
	// mayBeDisabled says that a request to disable it has an unknown outcome.
	mayBeDisabled bool
	retry         backoff
	// unconfirmed is a change that may have been made although it failed.
	unconfirmed *ServiceChange
}

// A ServiceChange enables or disables a service.
type ServiceChange struct {
	// To is the state to reach.
	To   Service
	node string
	// event is for when it has succeeded. A new reason has none.
	event *Event
}

// Allowed reports whether the change may be made to a service that has just been read.
// Nova has no compare-and-swap, and someone else's disabling always stands.
func (c *ServiceChange) Allowed(current Service) bool { return !current.theirs() && !c.Shows(current) }

// Shows reports whether a service is as the change would make it.
func (c *ServiceChange) Shows(current Service) bool {
	return current.Disabled == c.To.Disabled && (!current.Disabled || current.Reason == c.To.Reason)
}

// disabledReason fits the first fault's check, cause and remedy into Nova's field.
func disabledReason(message string) string {
	first, _, _ := strings.Cut(message, " | ")
	// Nova's MySQL columns hold no character of four bytes.
	first = strings.Map(func(r rune) rune {
		if r > 0xFFFF {
			return '?'
		}
		return r
	}, check.Printable(first))
	cause, remedy, hasRemedy := strings.Cut(first, remedyMark)
	room := reasonLimit - len(reasonPrefix)
	if !hasRemedy {
		return reasonPrefix + check.Shorten(cause, room)
	}
	room -= len(remedyMark)
	cause = check.Shorten(cause, max(room/2, room-len(remedy)))
	return reasonPrefix + cause + remedyMark + check.Shorten(remedy, room-len(cause))
}

// SeeServices takes in a listing of all compute services that was requested at begun, or its failure.
func (g *Gate) SeeServices(all []Service, err error, begun time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil && g.novaErr == nil {
		g.events = append(g.events, cannotAct("", "list Nova's compute services", err))
	}
	if g.novaErr = err; err != nil {
		return
	}
	services := make(map[string]*service, len(all))
	for _, listed := range all {
		s := g.services[listed.ID]
		if s == nil {
			s = &service{Service: listed}
		}
		if services[listed.ID] = s; !s.writing && begun.After(s.writtenAt) {
			g.seeService(s, listed)
		}
	}
	g.services = services
}

func (g *Gate) seeService(s *service, current Service) {
	if c := s.unconfirmed; c != nil && c.event != nil && c.Shows(current) {
		g.events = append(g.events, *c.event)
	}
	s.Service, s.mayBeDisabled, s.unconfirmed = current, false, nil
}

// TakeService returns the change that is due for a service, or nil. The caller must report it to ServiceWritten.
func (g *Gate) TakeService(id string, now time.Time) *ServiceChange {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.services[id]
	if s == nil || s.change == nil || s.writing || s.retry.waiting(now) {
		return nil
	}
	change := s.change
	s.change, s.writing, s.unconfirmed = nil, true, change
	s.mayBeDisabled = s.mayBeDisabled || change.To.Disabled
	return change
}

// ServiceWritten takes in the service as it was read after a change, or the error that leaves its state unknown.
func (g *Gate) ServiceWritten(change *ServiceChange, current Service, err error, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.services[change.To.ID]
	if s == nil {
		return
	}
	s.writing, s.writtenAt, s.change = false, now, nil
	if err == nil && change.Allowed(current) {
		err = errNotKept
	}
	if err == nil {
		g.seeService(s, current)
		s.retry = backoff{}
		return
	}
	if !s.retry.failing() {
		g.events = append(g.events, cannotAct(change.node, "change nova-compute on "+s.Host, err))
	}
	s.retry.fail(now)
}
