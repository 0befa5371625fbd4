package vms

import (
	"strings"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/guest"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/libvirt"
)

const canaryLog = libvirt.LogDir + "/" + canaryName + ".log"

// withLogTail adds the emulator's error to a failure, and a remedy that fits. Of an emulator that exits at once,
// libvirt says only that it could not reach the monitor.
func withLogTail(root *host.Host, r check.Result) check.Result {
	runs, _ := guest.Runs(root, canaryName) // a start can fail before there is a log
	if r.Status != check.StatusFail || len(runs) == 0 {
		return r
	}
	if said := runs[len(runs)-1].Error(); !strings.Contains(r.Message, said) {
		r.Message += "; the emulator said: " + said
		if remedy := guest.RemedyFor(said); remedy != "" {
			r.Remedy = remedy
		}
	}
	return r
}
