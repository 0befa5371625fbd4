package check

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

var (
	faulty  = Reason{Name: "Faulty", Status: StatusFail, Remedy: "fix it"}
	dubious = Reason{Name: "Dubious", Status: StatusWarn, Remedy: "look at it"}
)

// hungAt is a host whose locks are free, and on which these paths hang.
type hungAt []string

func (hungAt) Lock(context.Context, string) (func(), error) { return func() {}, nil }
func (h hungAt) Unanswered(time.Duration) []string          { return h }

func repairAll(Result) bool { return true }

func giving(id string, r Result, needs ...string) *Check {
	return &Check{ID: id, Needs: needs, Inspect: func(context.Context) Result { return r }}
}

func engineOf(checks ...*Check) *Engine {
	return NewEngine(Selection{Checks: checks}, time.Second, hungAt{})
}

func verdicts(results []Result) string {
	var parts []string
	for _, r := range results {
		parts = append(parts, strings.TrimSpace(fmt.Sprint(r.ID, " ", r.Status, " ", r.Reason)))
	}
	return strings.Join(parts, "; ")
}

func TestARootCauseHidesOnlyItsOwnSymptoms(t *testing.T) {
	results := engineOf(
		giving("c", OK(""), "b"), giving("b", OK(""), "a"), giving("a", faulty.Found("")),
		giving("e", OK(""), "d", "skipped.by.the.user"), giving("d", dubious.Found("")),
		giving("f", Skip("not here")), giving("g", faulty.Found(""), "f"),
	).Run(t.Context(), Pass{})
	const want = "c skip NeedUnmet; b skip NeedUnmet; a fail Faulty; e ok; d warn Dubious; f skip; g skip"
	if got := verdicts(results); got != want || results[1].Message != "needs a, which is fail" {
		t.Errorf("%s; %q", got, results[1].Message)
	}
}

func TestANeedLeftOutByOnlyIsNeitherRepairedNorTakenForHealthy(t *testing.T) {
	need := giving("a.x", faulty.Found("the cause").WithRepair("fix", func(context.Context) error {
		t.Error("it was repaired")
		return nil
	}))
	selection, err := Filter{Only: []string{"b"}, Excludes: func(*Check) string { return "" }}.Select([]*Check{need, giving("b.x", OK(""), "a.x")})
	if err != nil {
		t.Fatal(err)
	}
	results := NewEngine(selection, time.Second, hungAt{}).Run(t.Context(), Pass{MayRepair: repairAll})
	if verdicts(results) != "b.x unknown CannotInspect" || !strings.Contains(results[0].Message, "the cause") {
		t.Errorf("%+v", results)
	}
}

func TestACheckThatFindsItsNeedUnmetSkipsOnlyBesideTheCause(t *testing.T) {
	cause, symptom := giving("a", faulty.Found("broken")), giving("b", NeedUnmet.Found("needs a"))
	symptom.After = []string{"a"}
	for want, engine := range map[string]*Engine{
		"a fail Faulty; b skip NeedUnmet": engineOf(cause, symptom),
		"b unknown CannotInspect":         engineOf(symptom),
	} {
		if got := verdicts(engine.Run(t.Context(), Pass{})); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAStuckCheckIsNotStartedAgainUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var starts atomic.Int32
		release := make(chan struct{})
		e := engineOf(giving("other", OK("")), &Check{ID: "stuck", Inspect: func(context.Context) Result {
			starts.Add(1)
			<-release
			return OK("")
		}})
		for range 3 {
			if got := verdicts(e.Run(t.Context(), Pass{})); got != "other ok; stuck unknown DeadlinePassed" || starts.Load() != 1 {
				t.Errorf("%s, after %d starts", got, starts.Load())
			}
		}
		close(release)
		synctest.Wait()
		if got := verdicts(e.Run(t.Context(), Pass{})); got != "other ok; stuck ok" {
			t.Error(got)
		}
	})
}

func TestACheckThatCrashesIsUnknown(t *testing.T) {
	results := engineOf(&Check{ID: "a", Inspect: func(context.Context) Result { panic("oops") }}).Run(t.Context(), Pass{})
	if got := verdicts(results); got != "a unknown CannotInspect" {
		t.Error(got)
	}
}

func TestARepairCountsOnlyIfTheNextLookAgrees(t *testing.T) {
	for want, c := range map[string]struct {
		heals bool
		err   error
	}{
		"a ok":            {heals: true},
		"a fail Faulty":   {},
		"a fail DiskFull": {err: fmt.Errorf("write: %w", syscall.ENOSPC)},
		"a warn Dubious":  {err: dubious.Found("its own verdict").Err()},
	} {
		healed := false
		results := engineOf(&Check{ID: "a", Inspect: func(context.Context) Result {
			if healed {
				return OK("")
			}
			return faulty.Found("").WithRepair("fix", func(context.Context) error {
				healed = c.heals
				return c.err
			})
		}}).Run(t.Context(), Pass{MayRepair: repairAll})
		if got := verdicts(results); got != want || results[0].Repaired != c.heals || (results[0].Made == "fix") != c.heals {
			t.Errorf("%s: %+v", want, results[0])
		}
	}
}

func TestMergeNamesEachFaultAndRunsEachRepair(t *testing.T) {
	ran := 0
	failing := func(context.Context) error {
		ran++
		return errors.New("no")
	}
	merged := Merge(OK("healthy"), dubious.Found("one").WithRepair("first", failing), OK("fine"), faulty.Found("two").WithRepair("second", failing))
	if merged.Reason != "Faulty" || merged.Message != "two; one" || merged.Remedy != "fix it; look at it" || merged.Action != "second; first" {
		t.Errorf("%+v", merged)
	}
	if err := merged.repair(t.Context()); err == nil || ran != 2 {
		t.Errorf("%d repairs ran: %v", ran, err)
	}
	if got := Merge(OK("healthy"), OK("fine"), Skip("not here")); got.Status != StatusOK || got.Message != "healthy" {
		t.Errorf("%+v", got)
	}
}

func TestTextFromTheHostStaysOneBoundedLineOfText(t *testing.T) {
	results := engineOf(giving("a", faulty.Found("é\x1b[2J\n\xff\u202e")), giving("b", faulty.Found("%s", strings.Repeat("é", 1<<16)))).Run(t.Context(), Pass{})
	if got := results[0].Message; got != `é\x1b[2J\n\xff\u202e` {
		t.Error(got)
	}
	if got := results[1].Message; len(got) > messageLimit || !strings.HasSuffix(got, "é...") {
		t.Errorf("%d bytes", len(got))
	}
}

func TestOnlyAMissedDeadlineNamesThePathsThatHang(t *testing.T) {
	checks := []*Check{giving("late", DeadlinePassed.Found("too late")), giving("other", faulty.Found("broken"))}
	hung := hungAt{"/srv/a", "/srv/a-b", "/srv/a/c"}
	results := NewEngine(Selection{Checks: checks}, time.Second, hung).Run(t.Context(), Pass{})
	if late := "too late; the agent gets no answer from the file system at /srv/a, /srv/a-b"; results[0].Message != late || results[1].Message != "broken" {
		t.Errorf("%+v", results)
	}
	if r := engineOf(checks...).Run(t.Context(), Pass{})[0]; r.Message != "too late" {
		t.Errorf("with nothing hung: %+v", r)
	}
}

func TestMergeGivesEachMeasurementOnce(t *testing.T) {
	gauge := &Gauge{Name: "free", Labels: []string{"path"}}
	r := OK("").With(gauge.At(1, "/a"), gauge.At(2, "/b"))
	if got := Merge(r, r, dubious.Found("").With(gauge.At(1, "/a"))).Measurements; len(got) != 2 {
		t.Errorf("%+v", got)
	}
}

func TestAFaultThatPassesByItselfIsNeitherReportedNorRepaired(t *testing.T) {
	passing := Reason{Name: "Passing", Status: StatusFail, Settle: time.Second}
	for lasts, want := range map[time.Duration]string{900 * time.Millisecond: "a ok", time.Hour: "a fail Passing"} {
		synctest.Test(t, func(t *testing.T) {
			began, repaired := time.Now(), false
			e := engineOf(&Check{ID: "a", Inspect: func(context.Context) Result {
				if time.Since(began) >= lasts {
					return OK("")
				}
				return Merge(OK(""), passing.Found("").WithRepair("fix", func(context.Context) error {
					repaired = true
					return nil
				}))
			}})
			if got := verdicts(e.Run(t.Context(), Pass{MayRepair: repairAll})); got != want || repaired != (want != "a ok") {
				t.Errorf("a fault of %v: %s; repaired: %v", lasts, got, repaired)
			}
			if e.Run(t.Context(), Pass{}); time.Since(began) != time.Second {
				t.Errorf("two passes took %v: only a new fault waits", time.Since(began))
			}
		})
	}
}
