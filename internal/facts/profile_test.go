package facts_test

import (
	"cmp"
	"strings"
	"testing"

	"virtlet-agent/internal/facts"
	"virtlet-agent/internal/fixture"
)

func TestTheProfileOfTheRunningAgentIsFoundWhereverItWasGiven(t *testing.T) {
	const file = "/etc/virtlet-agent/config.yaml"
	for _, c := range []struct {
		args  string
		files fixture.Files
		want  string
	}{
		{args: "run --newer-flag=1 --taint --profile libvirt", want: "libvirt"},
		{args: "run", files: fixture.Files{"/proc/7/environ": "A=b\x00VIRTLET_AGENT_PROFILE=libvirt\n\x00"}, want: "libvirt"},
		{args: "run", files: fixture.Files{file: "profile: openstack-helm"}, want: "openstack-helm"},
		{args: "run --config /a.yaml", files: fixture.Files{file: "profile: openstack-helm", "/a.yaml": "profile: libvirt"}, want: "libvirt"},
		{args: "run --profile=virtlet", files: fixture.Files{file: "profile: libvirt"}, want: "virtlet"},
		{args: "run", want: "virtlet"},
		{args: "check --profile libvirt"},
		{args: "run --profile libvirt", files: fixture.Files{"/proc/7/status": "Uid:\t1000\n"}},
		{args: "run --profile libvirt", files: fixture.Files{"/proc/7/status": "Uid:\t0\nNSpid:\t7\t1\n"}},
	} {
		h := fixture.New(t, "virtlet", nil)
		h.AddProcess(7, strings.Fields("/virtlet-agent "+c.args)...)
		h.Write(c.files)
		got := ""
		if p, _ := facts.AgentProfile(t.Context(), h.Host); p != nil {
			got = p.Name
		}
		if got != c.want {
			t.Errorf("%s with %v: %q", c.args, c.files, got)
		}
	}
}

func TestOnlyClearEvidenceGivesAProfile(t *testing.T) {
	packaged := func(more string) fixture.Files {
		return fixture.Files{"/run/systemd/system/": "", "/lib/systemd/system/libvirtd.service": "", cmp.Or(more, "/tmp/"): ""}
	}
	for _, c := range []struct {
		process string
		files   fixture.Files
		want    string
	}{
		{},
		{process: "libvirtd", want: "libvirt: libvirtd runs on the host"},
		{files: packaged(""), want: "libvirt: the host has libvirtd.service"},
		{files: packaged("/var/lib/virtlet/")},
		{files: packaged("/var/lib/kubelet/pods/")},
		{files: packaged(""), process: "kubelet"},
		{files: packaged(""), process: "libvirt.sh", want: "openstack-helm: libvirt.sh runs here"},
		{files: packaged("/var/log/pods/openstack_libvirt-libvirt-default-x7_1/libvirt/"), want: "openstack-helm: the pod libvirt-libvirt-default-x7"},
		{files: fixture.Files{"/var/log/pods/monitoring_libvirt-exporter-x7_1/exporter/": ""}},
		{files: fixture.Files{"/var/log/pods/kube-system_virtlet-x7_1/virtlet/": ""}, want: "virtlet: the pod virtlet-x7"},
	} {
		h := fixture.New(t, "virtlet", c.files)
		h.AddProcess(7, cmp.Or(c.process, "sleep"))
		got := ""
		if p, because := facts.EvidentProfile(t.Context(), h.Host); p != nil {
			got = p.Name + ": " + because
		}
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s with %v: %q", c.process, c.files, got)
		}
	}
}
