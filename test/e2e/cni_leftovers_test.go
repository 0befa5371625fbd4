package e2e

import (
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

const cniMasquerade = `{"type": "bridge", "bridge": "lab0", "isGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}`

func (n cniNode) chain(plugins ...string) { n.chainIn("0.3.1", plugins...) }

func (n cniNode) chainIn(version string, plugins ...string) {
	n.WriteFile(cniFile, `{"cniVersion": "`+version+`", "name": "lab", "plugins": [`+strings.Join(plugins, ", ")+`]}`)
}

// withFirewall configures the oldest version that the firewall plugin takes. Virtlet
// cannot read that version, so the probe runs only if cni.config is left out.
func (n cniNode) withFirewall(more ...string) {
	n.Shell = n.Env("VIRTLET_AGENT_SKIP=cni.config")
	n.chainIn("0.4.0", append([]string{cniMasquerade, `{"type": "firewall"}`}, more...)...)
}

// wantOnlyTheVersionFails runs the probe on such a list.
func (n cniNode) wantOnlyTheVersionFails() {
	n.t.Helper()
	if r := n.Agent(cniDeep...).Want(n.t, "cni.probe", lab.Fail, "CNIVersionUnsupported"); strings.Contains(r.Message, ";") {
		n.t.Errorf("the probe found more: %s", r.Message)
	}
}

// rules lists those that name the probe, or an address on its network.
func (n cniNode) rules() string {
	return n.Sh(`iptables-save >/tmp/rules && sed -n '/virtlet-agent-probe\|10\.88\.0\./p' /tmp/rules`)
}

func (n cniNode) wantNoRules() {
	n.t.Helper()
	if rules := n.rules(); rules != "" {
		n.t.Errorf("rules are left:\n%s", rules)
	}
}

// jamIptables has iptables refuse to delete rules for as long as /tmp/jammed exists.
func (n cniNode) jamIptables() {
	n.WriteFile("/tmp/jammed", "")
	n.WriteExecutable("/usr/local/sbin/iptables", `#!/bin/sh
case " $* " in *" -D "*) if [ -e /tmp/jammed ]; then echo "the xtables lock is held" >&2; exit 4; fi; esac
exec /usr/sbin/iptables "$@"
`)
}

func TestCNIProbeFinishesAFailedTeardown(t *testing.T) {
	n := newCNINode(t, "10.88.0.0/24")
	n.chain(cniMasquerade)
	before := n.traces()
	n.jamIptables()
	n.Agent(cniDeep...).Want(t, "cni.probe", lab.Warn, "CNICleanupFailed", "xtables lock")
	if n.rules() == "" {
		t.Fatal("the failed DEL left nothing to clean up")
	}
	n.Sh("rm /tmp/jammed")
	n.Agent(cniDeep...).Want(t, "cni.probe", lab.OK, "")
	n.wantNoRules()
	n.wantTraces(before)
}

func TestCNIProbeNamesTheRulesThatItCannotRemove(t *testing.T) {
	n := newCNINode(t, "10.88.0.0/24")
	n.chain(cniMasquerade)
	n.jamIptables()
	n.Agent(cniDeep...)
	n.Agent(cniDeep...).Want(t, "cni.probe", lab.Warn, "CNICleanupFailed", "earlier probe", "10.88.0.2")
	n.Sh("rm /tmp/jammed")
	stuck := n.Agent(cniDeep...).Want(t, "cni.probe", lab.Warn, "CNICleanupFailed")
	if !strings.Contains(stuck.Remedy, "`iptables-save | grep virtlet-agent-probe`") {
		t.Errorf("the remedy does not say how to find the rules: %s", stuck.Remedy)
	}
	n.Sh("iptables-save | grep -v virtlet-agent-probe | iptables-restore")
	n.Agent(cniDeep...).Want(t, "cni.probe", lab.OK, "")
	n.wantNoRules()
}

func TestCNIProbeRemovesFirewallRulesAfterACrash(t *testing.T) {
	n := newCNINode(t, "10.88.0.0/24")
	n.withFirewall(`{"type": "pause"}`)
	n.startPaused().Kill()
	if !strings.Contains(n.rules(), "CNI-FORWARD") {
		t.Fatal("the killed probe left nothing to clean up")
	}
	n.withFirewall()
	n.wantOnlyTheVersionFails()
	n.wantNoRules()
}

func TestCNIProbeSparesTheRulesOfItsAddressesNextOwner(t *testing.T) {
	const podRule = " CNI-FORWARD -s 10.88.0.2/32 -j ACCEPT"
	n := newCNINode(t, "10.88.0.0/24")
	n.withFirewall()
	n.jamIptables()
	n.Agent(cniDeep...).Want(t, "cni.probe", lab.Fail, "CNIVersionUnsupported", "tearing down")
	n.Sh("rm /tmp/jammed; iptables -F CNI-FORWARD; iptables -A" + podRule)
	n.wantOnlyTheVersionFails()
	n.Sh("iptables -C" + podRule)
}

func TestCNIProbeSkipsWhatItWouldTakeFromAVMOrCouldNotUndo(t *testing.T) {
	n := newCNINode(t, "10.88.0.0/24")
	n.plugin("sriov", "ADD", "exit 1")
	before := n.traces()
	const ipam = `, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}`
	const gateway = `{"type": "bridge", "bridge": "lab0", "vlan": 100, "isGateway": true` + ipam
	for plugin, why := range map[string]string{
		`{"type": "vlan", "master": "eth0", "vlanId": 5` + ipam: "vlan",
		`{"type": "sriov", "deviceID": "0000:01:10.0"` + ipam:   "sriov",
		gateway: "lab0.100",
		`{"type": "bridge", "vlan": 7, "isDefaultGateway": true` + ipam: "cni0.7",
	} {
		n.chain(plugin)
		n.Agent(cniDeep...).Want(t, "cni.probe", lab.Skip, "", why)
		n.wantTraces(before)
	}

	n.chain(`{"type": "sriov", "master": "eth0"` + ipam)
	n.Agent(cniDeep...).Want(t, "cni.probe", lab.Fail, "CNIAddFailed", "sriov")

	// A script shows that ADD is tried, whether or not this kernel's bridges filter VLANs.
	n.Sh("rm /opt/cni/bin/bridge; ip link add lab0.100 type veth")
	n.plugin("bridge", "ADD", "exit 1")
	n.chain(gateway)
	n.Agent(cniDeep...).Want(t, "cni.probe", lab.Fail, "CNIAddFailed", "bridge")
}
