package host

import "strings"

// Meminfo returns one value of /proc/meminfo, or "" if the kernel has none of that name.
func (h *Host) Meminfo(name string) (string, error) {
	info, err := h.ReadAttribute("/proc/meminfo")
	_, rest, _ := strings.Cut(info, name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value), err
}
