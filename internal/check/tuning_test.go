package check

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestASeverityChangesTheVerdictButNotWhatDependsOnIt(t *testing.T) {
	for _, c := range []struct {
		found    Result
		severity Severity
		want     string
	}{
		{faulty.Found(""), SeverityWarn, "a warn Faulty; b skip NeedUnmet"},
		{dubious.Found(""), SeverityFail, "a fail Dubious; b ok"},
		{faulty.Found(""), SeverityOff, "a skip; b ok"},
		{OK(""), SeverityFail, "a ok; b ok"},
		{CannotInspect.Found(""), SeverityFail, "a unknown CannotInspect; b skip NeedUnmet"},
	} {
		a := giving("a", c.found).Tuned(Tuning{Severity: c.severity}, true)
		if got := verdicts(engineOf(a, giving("b", OK(""), "a")).Run(t.Context(), Pass{})); got != c.want {
			t.Errorf("%s under %s: %s", c.found.Status, c.severity, got)
		}
		if a.CanFail() != (c.severity == SeverityFail) {
			t.Errorf("under %s, CanFail is %v", c.severity, a.CanFail())
		}
	}
}

func TestACheckThatIsOffOrNeedsARunningSystemDoesNotRun(t *testing.T) {
	c := &Check{ID: "a", Live: true, Inspect: func(context.Context) Result { panic("it ran") }}
	for want, tuned := range map[string]*Check{
		"turned off":      c.Tuned(Tuning{Severity: SeverityOff}, true),
		"plain directory": c.Tuned(Tuning{}, false),
	} {
		if r := engineOf(tuned).Run(t.Context(), Pass{MayRepair: repairAll})[0]; r.Status != StatusSkip || !strings.Contains(r.Message, want) {
			t.Errorf("%+v", r)
		}
	}
}

func TestARepairThatDidNotHelpIsNotItsOwnRemedy(t *testing.T) {
	missing := Reason{Name: "Missing", Status: StatusFail, Remedy: "run `virtlet-agent prepare`"}
	for _, outcome := range []error{errors.New("no luck"), nil} {
		found := Merge(OK(""), missing.Found("").WithRepair("make it", func(context.Context) error { return outcome }), dubious.Found(""))
		r := engineOf(giving("a", found)).Run(t.Context(), Pass{MayRepair: repairAll})[0]
		if r.Remedy != repairFailed.Remedy+"; look at it" {
			t.Errorf("after %v: %s", outcome, r.Remedy)
		}
	}
}

func TestAfterAFailedRepairOnlyTheOtherAdviceStays(t *testing.T) {
	for remedy, want := range map[string]string{
		"run `virtlet-agent prepare`, or list the module":        "list the module",
		"let `virtlet-agent run` archive it; read its end":       "read its end",
		"start `virtlet-agent run` with a flag, or move the VMs": "move the VMs",
	} {
		if got := withoutRepair(remedy); got != repairFailed.Remedy+"; "+want {
			t.Errorf("%s: %s", remedy, got)
		}
	}
}

func TestEachFindingKeepsItsOwnDomainsAndRemedy(t *testing.T) {
	inner := Merge(OK(""), dubious.Found("one\n").Affecting("vm2", "vm1"), OK("fine"))
	selection := Selection{Checks: []*Check{giving("a", Merge(OK(""), inner, faulty.Found("two").Affecting("vm1")))}, Remedy: strings.ToUpper}
	r := NewEngine(selection, time.Second, hungAt{}).Run(t.Context(), Pass{})[0]
	findings := r.Findings()
	if verdicts(findings) != "a fail Faulty; a warn Dubious" || !slices.Equal(r.Domains, []string{"vm1", "vm2"}) {
		t.Fatalf("%+v", r)
	}
	if f := findings[1]; f.Message != `one\n` || f.Remedy != "LOOK AT IT" || len(f.Domains) != 2 {
		t.Errorf("%+v", f)
	}
}

func TestAConfiguredPeriodReplacesAChecksOwnFasterOne(t *testing.T) {
	c := &Check{Wake: Wake{Every: time.Second}}
	for period, want := range map[time.Duration]time.Duration{0: time.Second, time.Hour: time.Hour} {
		if got := c.Tuned(Tuning{Period: period}, true).Wake.Every; got != want {
			t.Errorf("with the period %v it is woken every %v", period, got)
		}
	}
}

func TestASizeIsReadAsKubernetesWritesIt(t *testing.T) {
	for text, want := range map[string]float64{"2Gi": 2 << 30, "1M": 1e6, "5e7": 5e7, "50m": -1, "1e999999999": -1, "1e-9": -1, "-1": -1} {
		if got, err := Bytes(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%s is %v: %v", text, got, err)
		}
	}
}
