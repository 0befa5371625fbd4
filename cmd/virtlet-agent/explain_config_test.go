package main

import (
	"strings"
	"testing"
)

func TestExplainShowsWhatTheFileChanges(t *testing.T) {
	file := savedConfig(t, "checks:\n  disk.space: {warn-below: 20%, severity: warn}\n")
	out, err := invoke(t, "explain", "disk.space", file)
	if err != nil || !strings.Contains(out, "Configured   warn-below: 20%, severity: warn\n") {
		t.Errorf("%v\n%s", err, out)
	}
	if out, err := invoke(t, "explain", "net.vhost", file); err != nil || strings.Contains(out, "Configured") {
		t.Errorf("%v\n%s", err, out)
	}
}
