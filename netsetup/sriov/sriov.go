// Package sriov holds the checks of what it takes to give a VM a virtual
// function (VF) of a network card's physical function (PF).
package sriov

import (
	"context"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/env"
	"virtlet-agent/internal/memo"
	"virtlet-agent/internal/profile"
	"virtlet-agent/internal/settings"
)

// Checks returns the package's checks.
func Checks(e *env.Env) []*check.Check {
	n := &node{Env: e}
	return []*check.Check{n.iommuCheck(), n.vfsCheck()}
}

// A node lets the checks of one pass share their walk of the PCI bus.
type node struct {
	*env.Env
	bus memo.Key[[]*card]
}

func (n *node) cards(ctx context.Context) ([]*card, error) {
	return n.bus.Get(ctx, func() ([]*card, error) { return readCards(n.Host) })
}

func (n *node) enabled(ctx context.Context) bool {
	return len(n.VFs) > 0 || n.Settings(ctx).On(settings.SRIOV)
}

func (n *node) whyOff() string {
	if n.Profile.Has(profile.Virtlet) {
		return "SR-IOV is off (neither sriov_support nor --sriov-vfs is set)"
	}
	return "SR-IOV is off (--sriov-vfs is not set)"
}

// asWarning turns a failure into a warning, for a fault that the node can serve VMs in spite of.
func asWarning(r check.Result) check.Result {
	if r.Status == check.StatusFail {
		r.Status = check.StatusWarn
	}
	return r
}
