package redact

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"virtlet-agent/internal/libvirt"
)

// Conf writes the settings of a file such as qemu.conf, and learns the passwords among them.
// The file's comments are not there: an old password is often kept in one.
func (f *Filter) Conf(conf libvirt.Conf) string {
	var out strings.Builder
	for _, key := range slices.Sorted(maps.Keys(conf)) {
		secret := f.secretNamed.MatchString(key)
		listed := f.confKeys[key] ||
			slices.ContainsFunc(strings.Fields(confSuffixes), func(end string) bool { return strings.HasSuffix(key, end) })
		var values []string
		for _, value := range conf[key] {
			if strings.Contains(key, "passw") {
				f.Learn(value)
			}
			// A value goes on over lines where a quote is missing, and then holds other settings.
			shown := f.under(set{key: listed && !secret && !strings.Contains(value, "\n")}, key, value, f.value)
			if _, err := strconv.Atoi(shown); err != nil {
				shown = strconv.Quote(shown)
			}
			values = append(values, shown)
		}
		text := strings.Join(values, ", ")
		if len(values) != 1 {
			text = "[" + text + "]"
		}
		out.WriteString(key + " = " + text + "\n")
	}
	return out.String()
}
