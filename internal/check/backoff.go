package check

import (
	"fmt"
	"maps"
	"time"
)

const (
	// A repair is undone if it is needed again within lasting. After freeRepairs
	// of those in a row, the agent stops fighting whoever does it. That, and
	// the short first pause, leave room for a person who deletes a file again and again.
	lasting        = 2 * time.Minute
	freeRepairs    = 10
	firstUndoPause = time.Second
	lastUndoPause  = 5 * time.Minute

	freeFailures   = 3
	firstFailPause = time.Second
	lastFailPause  = 2 * time.Minute
)

// Doubled returns first, doubled so many times, but no more than limit.
func Doubled(first time.Duration, times int, limit time.Duration) time.Duration {
	for ; times > 0 && first < limit; times-- {
		first *= 2
	}
	return min(first, limit)
}

// A backoff is the history of one check's repairs.
type backoff struct {
	// streaks are by action: a repair of something else does not count as undone.
	streaks map[string]streak

	failures     int
	failedAction string
	failure      Result
}

// A streak is a run of repairs of which none lasted.
type streak struct {
	repairs int
	needed  time.Time // when the repair was last made, or held back
	retryAt time.Time
}

// pace calls repair for what was found, unless it is time to hold back.
func (b *backoff) pace(c *Check, found Result, repair func() Result) Result {
	if c.Upkeep {
		return repair()
	}
	now, action := time.Now(), found.Action
	if action != b.failedAction {
		b.failures = 0
	}
	if b.failures >= freeFailures && now.Before(b.failure.RetryAt) {
		// The failure knows more about the cause than the inspection does.
		r := b.failure
		r.RepairFailed, r.Measurements = false, found.Measurements
		return r
	}

	maps.DeleteFunc(b.streaks, func(_ string, s streak) bool { return now.Sub(s.needed) > lasting })
	s := b.streaks[action]
	if now.Before(s.retryAt) {
		s.needed = s.retryAt
		b.streaks[action] = s
		return undone(found, s.retryAt)
	}

	r := repair()
	switch {
	case r.RepairFailed, !r.Repaired && r.Status == StatusFail && r.Action == action:
		return b.failed(found, r)
	case r.Made != "":
		b.failures = 0
		s.repairs, s.needed = s.repairs+1, time.Now()
		if s.repairs >= freeRepairs {
			s.retryAt = s.needed.Add(Doubled(firstUndoPause, s.repairs-freeRepairs, lastUndoPause))
		}
		if b.streaks == nil {
			b.streaks = map[string]streak{}
		}
		b.streaks[action] = s
	}
	return r
}

func undone(found Result, retryAt time.Time) Result {
	r := found
	if !r.Status.Troubled() {
		r.Status = StatusWarn
	}
	r.Reason, r.Remedy, r.RetryAt = repairUndone.Name, repairUndone.Remedy, retryAt
	r.Message = fmt.Sprintf("%s; the repair (%s) keeps being undone, so the agent is backing off", found.Message, found.Action)
	return r
}

func (b *backoff) failed(found, r Result) Result {
	r.RetryAt = time.Now().Add(Doubled(firstFailPause, b.failures, lastFailPause))
	if b.failures++; b.failures >= freeFailures && r.Status.Troubled() {
		r.Message += "; the repair keeps failing, so the agent is backing off"
		// A cause that the failure itself brought to light, such as a full disk, says more.
		if r.Reason == found.Reason || r.Reason == repairFailed.Name {
			r.Message = r.Reason + ": " + r.Message
			r.Reason = repairKeepsFailing.Name
		}
	}
	b.failedAction, b.failure = found.Action, r
	return r
}
