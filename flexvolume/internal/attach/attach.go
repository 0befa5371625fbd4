// Package attach lets the driver stay attachable for one kubelet process.
//
// Virtlet's own driver is attachable. If a driver stops being so while kubelet has volumes that it attached, kubelet
// can never detach them, and tries ten times a second until it restarts. So the installer leaves a file that names
// that process beside the driver, and the driver answers attach:true to it alone.
package attach

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// File is in the driver's directory. Kubelet ignores names that begin with a dot.
const File = ".attach"

// ProcessID tells a process from every other, of this boot or a later one. startTicks is from its stat file.
func ProcessID(bootID string, pid int, startTicks string) string {
	return fmt.Sprintf("%s %d %s\n", strings.TrimSpace(bootID), pid, startTicks)
}

// StartTicks picks the start time, in clock ticks since boot, out of a process's stat file.
func StartTicks(stat string) string {
	const startField = 19 // after the name, which can hold blanks and parentheses
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > startField {
		return fields[startField]
	}
	return ""
}

// ForCaller reports whether the file beside this program names its parent process.
func ForCaller() bool {
	named, err := os.ReadFile(filepath.Join(filepath.Dir(os.Args[0]), File))
	if err != nil {
		return false
	}
	parent := os.Getppid()
	// What cannot be read is empty, and so does not match.
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", parent))
	return string(named) == ProcessID(string(bootID), parent, StartTicks(string(stat)))
}
