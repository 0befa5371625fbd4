package e2e

import (
	"fmt"
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

// As PID 1, systemd sets sysctls, so it gets a kernel of its own.
func TestSystemdRunsTheAgentAndTheProxysUnits(t *testing.T) {
	t.Parallel()
	const units, systemd = "/etc/systemd/system/", "/usr/lib/systemd/systemd"
	k := lab.BootKernel(t, lab.KernelOptions{Programs: []string{systemd, "systemctl", "unshare", "nsenter"}})
	for _, target := range []string{"sysinit", "basic", "multi-user"} {
		k.WriteFile(units+target+".target", "[Unit]\nDescription="+target+"\n")
	}
	k.WriteFile("/etc/machine-id", strings.Repeat("a", 32)+"\n")
	k.WriteFile(units+"virtlet-agent.service", deploySource(t, "deploy/virtlet-agent.service"))
	k.WriteFile("/etc/default/virtlet-agent", "VIRTLET_AGENT_ONLY=dirs,net.tun\nVIRTLET_AGENT_TIMEOUT=1m\n")
	k.Sh("ip link set lo up; mkdir -p /usr/local/bin; [ -e /usr/local/bin/virtlet-agent ] || ln -s " + lab.BinDir + "/virtlet-agent /usr/local/bin/; systemctl --root=/ enable virtlet-agent")

	boot := k.Env("container=lab").Start("unshare", "--pid", "--fork", "--mount-proc", "--kill-child", systemd, "--unit=multi-user.target", "--log-target=console")
	booted := func(script string) lab.Result {
		return k.Run("sh", "-c", `exec nsenter --pid --mount --target $(cat /proc/$1/task/$1/children) sh -ec "$0"`, script, fmt.Sprint(boot.PID))
	}
	await := func(what, script string) {
		t.Helper()
		boot.Await(what, func() bool { return booted(script).Code == 0 })
	}
	must := func(script string) string {
		t.Helper()
		r := booted(script)
		if r.Code != 0 {
			t.Fatalf("%s: %s", script, r)
		}
		return strings.TrimSpace(r.Stdout)
	}

	// The agent starts at boot, repairs, returns after a kill, and stops cleanly.
	await("the first pass", "wget -qO- http://127.0.0.1:20258/readyz")
	must("test -d /var/lib/libvirt/images -a -c /dev/net/tun -a ! -e /var/lib/virtlet")
	must("systemctl kill --signal=KILL virtlet-agent; rm -r /var/lib/libvirt/images")
	await("another agent to repair", `test "$(systemctl show -P NRestarts virtlet-agent)" = 1 -a -d /var/lib/libvirt/images`)
	if got := must("systemctl stop virtlet-agent; systemctl show -P Result virtlet-agent"); got != "success" {
		t.Errorf("the agent was stopped with the result %q", got)
	}

	// Restarting kubelet brings up the proxy and dockershim.
	for _, name := range []string{"kubelet", "criproxy"} {
		k.WriteExecutable("/usr/local/bin/"+name, `#!/bin/sh
[ "$1" != --version ] || exec echo Kubernetes v1.18.8
echo `+name+` "$*" >>/started
exec sleep 1d
`)
	}
	k.WriteFile("/etc/kubelet.env", "KUBELET_ARGS=--network-plugin=cni --v=2\n")
	k.WriteFile(units+"kubelet.service", "[Service]\nEnvironmentFile=/etc/kubelet.env\nExecStart=/usr/local/bin/kubelet \\\n\t$KUBELET_ARGS\n")
	must("systemctl daemon-reload; systemctl cat kubelet | virtlet-agent gen criproxy -f - --output-dir " + units + "; systemctl daemon-reload; systemctl restart kubelet")
	await("three programs to start", `test "$(wc -l </started)" = 3`)
	runWantText(t, must("cat /started"),
		"criproxy -logtostderr -listen /run/criproxy.sock -connect /var/run/dockershim.sock,virtlet.cloud:/run/virtlet.sock",
		"kubelet --network-plugin=cni --v=2 --experimental-dockershim ",
		"kubelet --network-plugin=cni --v=2 --container-runtime=remote --container-runtime-endpoint=unix:///run/criproxy.sock ")
}
