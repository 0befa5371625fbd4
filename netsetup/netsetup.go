// Package netsetup holds the checks of the network devices that QEMU needs, and
// of the directory of network namespaces. Its subpackages hold CNI and SR-IOV.
package netsetup

import (
	"slices"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/env"
	"virtlet-agent/netsetup/internal/vmnet"
)

// Checks returns the package's checks.
func Checks(e *env.Env) []*check.Check {
	return slices.Concat([]*check.Check{tun(e), vhost(e)}, vmnet.Checks(e), []*check.Check{netnsDir(e), netnsEntries(e)})
}
