package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"virtlet-agent/test/lab"
)

const siteConfig = "/etc/virtlet-agent/config.yaml"

// siteScripts installs scripts, and returns the part of the configuration file that names them.
func siteScripts(n *lab.Node, scripts map[string]string) string {
	entries := "site:\n"
	for name, body := range scripts {
		n.WriteFile("/opt/site/"+name, "#!/bin/sh\n"+body+"\n")
		entries += fmt.Sprintf("- {name: %s, command: [/opt/site/%[1]s, md0, '$(id) *'], timeout: 2m, remedy: call the data centre}\n", name)
	}
	n.Sh("chmod 755 /opt/site/*")
	return entries
}

func TestSiteChecksSpeakTheProtocolOfNodeProblemDetector(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.WriteFile(siteConfig, siteScripts(n, map[string]string{
		"good":      `echo "$1 $2 is fine on $(hostname) $CEPH_CINDER_KEYRING"`,
		"bad":       `printf 'degraded:\n\033[2Jmd0\n'; echo 'set -x shows secrets' >&2; exit 1`,
		"broken":    `echo 'mdadm: not found' >&2; exit 127`,
		"killed":    `kill -9 $$`,
		"flood":     `yes | head -c 50000000; exit 1`,
		"parent":    `sleep 7001 & echo done`,
		"recursive": `virtlet-agent check --only site,mounts.leak -o npd`,
		"hung":      `sleep 7002 & sleep 7003`,
		"foreign":   `touch /tmp/ran`,
		"writable":  `touch /tmp/ran`,
		"windows":   `true`,
		"bare":      `true`,
		"text":      `true`,
	})+`- {name: absent, command: /opt/site/absent}
- {name: script, command: [/bin/sh, /opt/site/foreign]}
- {name: linked, command: /opt/open/link}
`)
	n.Sh(`sed -i '/name: hung/s/2m/1s/' ` + siteConfig + `
		sed -i 's/$/\r/' /opt/site/windows; sed -i 1d /opt/site/bare; chmod 644 /opt/site/text
		chown 1000 /opt/site/foreign; chmod g+w /opt/site/writable; mkdir -m 777 /opt/open; ln -s /opt/site/good /opt/open/link`)

	r := n.Env("CEPH_CINDER_KEYRING=hunter2").Agent("check", "--only", "site", runPatient)
	r.WantCode(t, 1)
	for name, want := range map[string]struct {
		status          lab.Status
		reason, message string
	}{
		"good":      {lab.OK, "", "md0 $(id) * is fine on " + lab.NodeName},
		"bad":       {lab.Fail, "SiteCheckFailed", `degraded: \x1b[2Jmd0`},
		"broken":    {lab.Unknown, "SiteCheckUndecided", "/opt/site/broken: exit status 127: mdadm: not found"},
		"killed":    {lab.Unknown, "SiteCheckUndecided", "/opt/site/killed: signal: killed"},
		"flood":     {lab.Fail, "SiteCheckFailed", strings.Repeat("y ", 254) + "y..."},
		"parent":    {lab.OK, "", "done"},
		"recursive": {lab.OK, "", "1 ok"},
		"hung":      {lab.Unknown, "SiteCheckUndecided", "/opt/site/hung: killed after 1s"},
		"absent":    {lab.Unknown, "SiteCheckUndecided", "/opt/site/absent does not exist on the host"},
		"windows":   {lab.Unknown, "SiteCheckUndecided", "/opt/site/windows could not start: its interpreter does not exist, or its #! line has a Windows line end"},
		"bare":      {lab.Unknown, "SiteCheckUndecided", "/opt/site/bare could not start: it is neither a program for this machine nor a script that begins with #!"},
		"text":      {lab.Unknown, "SiteCheckUndecided", "/opt/site/text could not start: it is not executable, or its file system is mounted noexec"},
		"foreign":   {lab.Unknown, "SiteCheckRefused", "/opt/site/foreign is not safe to run: /opt/site/foreign belongs to user 1000"},
		"script":    {lab.Unknown, "SiteCheckRefused", "/opt/site/foreign is not safe to run: /opt/site/foreign belongs to user 1000"},
		"writable":  {lab.Unknown, "SiteCheckRefused", "/opt/site/writable is not safe to run: /opt/site/writable has mode 0775, so others than its owner can write to it"},
		"linked":    {lab.Unknown, "SiteCheckRefused", "/opt/open/link is not safe to run: /opt/open has mode 0777, so others than its owner can write to it"},
	} {
		if got := r.Want(t, "site."+name, want.status, want.reason); got.Message != want.message {
			t.Errorf("%s says %q", name, got.Message)
		}
	}
	runWantText(t, r.Want(t, "site.bad", lab.Fail, "SiteCheckFailed").Remedy, "call the data centre")
	lab.Eventually(t, "the scripts' children to be gone", func() bool { return !n.Try("pgrep -x sleep") })
	if n.Exists("/tmp/ran") {
		t.Error("a program that another user can change was run")
	}

	n.Sh("chown 1000 " + siteConfig)
	runWantText(t, n.Agent("check", "--only", "site.good").Want(t, "site.good", lab.Unknown, "SiteCheckRefused").Message, siteConfig+" belongs to user 1000")
}

func TestRunFollowsItsConfigurationFile(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	api := runStartAPI(n)
	s := runNewSite(t, n, api, "n1", "agents")
	raid := siteScripts(n, map[string]string{"raid": "echo $1 is degraded; exit 1"})
	save := func(text string) { // as an editor does
		n.WriteFile("/tmp/new", "profile: libvirt\n"+text)
		n.Sh("mkdir -p /etc/virtlet-agent; rm -f " + siteConfig + "; cp /tmp/new " + siteConfig)
	}
	save("")
	a := runStart(n, n.Shell, runPatient, "--node-name=n1", "--kubeconfig", s.kubeconfig,
		"--skip=dirs,logs,mounts,kvm,kernel,net,sriov,libvirt,vms")
	s.await(runReady, corev1.ConditionTrue)

	save(raid)
	runWantText(t, s.await(runSetup, corev1.ConditionTrue).Message, "site.raid", "md0 is degraded")
	s.awaitEvent("SiteCheckFailed", 1)
	a.awaitStatus("site.raid", lab.Fail)

	save("checks:\n  disk.spce: {}\n")
	runWantText(t, s.awaitEvent("ConfigRefused", 1).Message, "line 3", "did you mean disk.space?")
	s.wantLabel("false")

	save(raid + "checks:\n  site.raid: {severity: warn}\n  disk.space: {warn-below: 100%}\n")
	s.await(runReady, corev1.ConditionTrue)
	a.awaitStatus("site.raid", lab.Warn)
	a.awaitStatus("disk.space", lab.Warn)
	a.awaitStatus("agent.config", lab.OK)

	save("log-keep: 9\n")
	runWantText(t, s.awaitEvent("RestartNeeded", 1).Message, "log-keep")
	a.awaitStatus("disk.space", lab.OK)
	if got := a.metric(`check_status{check="site.raid",status="warn"}`); got != -1 {
		t.Errorf("a check that is gone still has the metric %v", got)
	}

	if got := n.Agent("check", "--config=", "--only", "disk"); got.Profile != "libvirt" {
		t.Errorf("beside an agent under the profile libvirt, check took %s", got.Profile)
	}
	a.stop(t)
}
