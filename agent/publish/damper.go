package publish

import (
	"time"

	"virtlet-agent/internal/check"
)

const (
	// A recovery is shown after firstHold of health. Each relapse doubles that,
	// until the check has had none for relapseWindow.
	firstHold     = 5 * time.Second
	lastHold      = time.Minute
	relapseWindow = 5 * time.Minute

	// These are the least times between rewordings of a fault that goes on.
	reasonGap  = 10 * time.Second
	messageGap = time.Minute
)

// A level is how bad a result is for the Node.
type level int

const (
	uninspected level = iota
	healthy
	warned
	uncertain
	failed
)

// A finding is a result, with what decides its weight.
type finding struct {
	check.Result
	// warnOnly marks a check that cannot fail. Whatever it did not see would not stop a VM.
	warnOnly bool
	silence  silence
}

func (f finding) level() level {
	unseen := f.Status == check.StatusUnknown || f.Reason == check.NeedUnmet.Name
	switch {
	case f.Status == "":
		return uninspected
	case f.excused():
		return warned
	case f.Status == check.StatusFail:
		return failed
	case unseen && !f.warnOnly:
		return uncertain
	case unseen, f.Status == check.StatusWarn:
		return warned
	}
	return healthy
}

// A damper stands between one check and the Node. Bad news passes at once, and
// good news when it has lasted, so that a fault that flaps reads as one fault.
type damper struct {
	shown, latest finding
	shownAt       time.Time
	improvedAt    time.Time
	relapses      int
	// follows are the checks that this one needs, or runs after.
	follows []string
}

func newDamper(id string) damper { return damper{shown: finding{Result: check.Result{ID: id}}} }

// observe keeps the clock of a recovery. A warning that comes and goes neither
// restarts that of a fault's nor counts as a relapse.
func (d *damper) observe(r check.Result, now time.Time) {
	before := d.latest.level()
	d.latest.Result = r
	switch after := d.latest.level(); {
	case after < before && (before > warned || d.shown.level() == warned):
		d.improvedAt = now
	case after > before && after > warned && now.Sub(d.improvedAt) < relapseWindow:
		d.relapses++
		d.improvedAt = now
	case after > before && after > warned:
		d.relapses = 0
	}
}

// due says when the latest result is to be shown, and false if it says nothing new.
func (d *damper) due() (time.Time, bool) {
	switch shown, latest := d.shown.level(), d.latest.level(); {
	case latest > shown:
		return time.Time{}, true
	case latest < shown:
		return d.improvedAt.Add(check.Doubled(firstHold, d.relapses, lastHold)), true
	case d.latest.Reason != d.shown.Reason:
		return d.shownAt.Add(reasonGap), true
	case latest >= uncertain && describe(d.latest.Result) != describe(d.shown.Result):
		return d.shownAt.Add(messageGap), true
	}
	return time.Time{}, false
}
