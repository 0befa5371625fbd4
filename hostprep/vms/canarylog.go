package vms

import (
	"slices"
	"strings"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/libvirt"
)

const (
	canaryLog      = libvirt.LogDir + "/" + canaryName + ".log"
	canaryLogLimit = 1 << 20
)

// withLogTail adds the emulator's last line to a failure. Of one that exits
// at once, libvirt says only that it could not reach the monitor.
func withLogTail(h *host.Host, r check.Result) check.Result {
	log, err := h.ReadFile(canaryLog, canaryLogLimit)
	if err != nil || r.Status != check.StatusFail {
		return r
	}
	for _, line := range slices.Backward(strings.Split(string(log), "\n")) {
		switch {
		case line == "", strings.Contains(line, "+0000: "): // libvirt's own entries
		case strings.HasPrefix(line, "-"), strings.Contains(r.Message, line): // the command line, or nothing new
			return r
		default:
			r.Message += "; the emulator said: " + line
			return r
		}
	}
	return r
}
