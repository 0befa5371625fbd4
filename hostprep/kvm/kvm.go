// Package kvm holds the checks of /dev/kvm.
package kvm

import (
	"context"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/device"
	"virtlet-agent/internal/env"
	"virtlet-agent/internal/settings"
)

var kvm = device.Misc{Name: "kvm", Path: "/dev/kvm", Minor: 232}

// Checks returns the package's checks.
func Checks(e *env.Env) []*check.Check { return []*check.Check{kvmDevice(e), kvmAccess(e)} }

func notInUse(ctx context.Context, e *env.Env) (check.Result, bool) {
	if e.Settings(ctx).On(settings.DisableKVM) {
		return check.Skip("%s is set, so VMs are emulated", settings.DisableKVM), true
	}
	return check.NotLive(), !e.Host.Live()
}
