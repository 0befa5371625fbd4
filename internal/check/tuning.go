package check

import (
	"cmp"
	"time"
)

// A Severity overrides how much a check's faults count.
type Severity string

// The severities.
const (
	SeverityOff  Severity = "off"  // the check does not run
	SeverityWarn Severity = "warn" // its failures are warnings
	SeverityFail Severity = "fail" // its warnings are failures
)

func (s Severity) apply(status Status) Status {
	if s != "" && (status == StatusWarn || status == StatusFail) {
		return Status(s)
	}
	return status
}

// A Tuning is what the configuration file says about one check. The zero Tuning changes nothing.
type Tuning struct {
	Severity   Severity
	Period     time.Duration
	Thresholds map[*Threshold]float64
}

type tuningKey struct{}

// Tuned returns a copy of the check for one configuration. live says whether the host is a running system.
func (c *Check) Tuned(tuning Tuning, live bool) *Check {
	tuned := *c
	tuned.tuning, tuned.Period = tuning, cmp.Or(tuning.Period, c.Period)
	if c.Wake.Every > 0 {
		tuned.Wake.Every = cmp.Or(tuning.Period, c.Wake.Every)
	}
	switch {
	case tuning.Severity == SeverityOff:
		tuned.skipped = "turned off in the configuration file"
	case c.Live && !live:
		tuned.skipped = "--host-root is a plain directory, not a running system"
	}
	return &tuned
}
