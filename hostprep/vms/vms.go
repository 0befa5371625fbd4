// Package vms holds the checks that concern guests: that they would outlive
// libvirt's pod, that one can boot, and that none is in trouble.
package vms

import (
	"virtlet-agent/internal/check"
	"virtlet-agent/internal/env"
)

// Checks returns the package's checks.
func Checks(e *env.Env) []*check.Check {
	return []*check.Check{survival(e), canary(e), guests(e)}
}
