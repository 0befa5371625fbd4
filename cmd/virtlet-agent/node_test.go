package main

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"strings"
	"testing"

	"virtlet-agent/internal/fixture"
)

func reportOf(t *testing.T, args ...string) report {
	t.Helper()
	out, err := invoke(t, append(args, "-o", "json")...)
	var r report
	if json.Unmarshal([]byte(out), &r) != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return r
}

func TestOnlyCheckTakesItsProfileFromTheHost(t *testing.T) {
	h := fixture.New(t, "virtlet", nil)
	h.AddProcess(7, "libvirtd")
	args := []string{"--host-root", h.HostRoot, "--only", "dirs"}
	if r := reportOf(t, append(args, "check")...); r.Profile != "libvirt" || !strings.Contains(r.table(style{}), "so it is libvirt: libvirtd runs on the host") {
		t.Errorf("check: %+v", r)
	}
	if r := reportOf(t, append(args, "check", "--profile", "virtlet")...); r.Profile != "virtlet" || r.ProfileReason != "" {
		t.Errorf("check --profile virtlet: %+v", r)
	}
	if r := reportOf(t, append(args, "check", "--only", "config")...); r.Profile != "virtlet" || !strings.Contains(r.ProfileReason, "--only") {
		t.Errorf("check --only config: %+v", r)
	}

	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	if r := reportOf(t, append(args, "prepare", "--dry-run")...); r.Profile != "virtlet" || !strings.Contains(log.String(), "give --profile libvirt") {
		t.Errorf("prepare: %+v\n%s", r, &log)
	}
}

func TestARemedyActsOnTheSameHostUnderTheSameProfile(t *testing.T) {
	h := fixture.New(t, "virtlet", fixture.Files{"/my host/": "", "/a.yaml": "profile: libvirt"})
	root, file := " --host-root '"+h.Path("/my host")+"'", h.Path("/a.yaml")
	for args, want := range map[string]string{
		"--log-keep 5":                       root,
		"--profile libvirt --qemu-user 7:8":  " --profile libvirt" + root + " --qemu-user 7:8",
		"--profile virtlet --config " + file: " --profile virtlet --config " + file + root,
	} {
		r := reportOf(t, append(strings.Fields(args), "check", "--only", "dirs", "--host-root", h.Path("/my host"))...)
		if got := r.Results[0].Remedy; got != "run `virtlet-agent prepare"+want+"`" {
			t.Errorf("%s: %s", args, got)
		}
	}
}

func TestExplainKnowsReasonsThresholdsAndSiteChecks(t *testing.T) {
	h := fixture.New(t, "virtlet", fixture.Files{"/a.yaml": "site: [{name: raid, command: [/bin/raid, hunter2], remedy: call us}]"})
	for name, want := range map[string]string{
		"LibvirtWedged":    "libvirt.connection",
		"DirectoryMissing": "prepare --profile PROFILE",
		"lockheld":         "any check",
		"disk.space":       "warn-below (default 10%)",
		"site.raid":        "call us",
	} {
		out, err := invoke(t, "explain", name, "--config", h.Path("/a.yaml"))
		if err != nil || !strings.Contains(out, want) || strings.Contains(out, "hunter2") || strings.Contains(out, "LibvirtAbsent") {
			t.Errorf("%s: %v\n%s", name, err, out)
		}
	}
	if _, err := invoke(t, "explain", "LibvirtWeged"); err == nil || !strings.Contains(err.Error(), "did you mean LibvirtWedged?") {
		t.Error(err)
	}
}
