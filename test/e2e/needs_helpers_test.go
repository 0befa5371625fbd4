package e2e

import (
	"fmt"
	"testing"

	"virtlet-agent/test/lab"
)

// A needsHost compares what the agent says of a host with what libvirt does there.
type needsHost struct {
	*lab.Shell
	t *testing.T
	// agent runs the agent, under profile.
	agent   *lab.Shell
	profile string
}

func newNeedsHost(t *testing.T, s *lab.Shell) needsHost {
	s = s.For(t).Env("LIBVIRT_DEFAULT_URI=qemu:///system")
	return needsHost{Shell: s, t: t, agent: s, profile: "libvirt"}
}

// inPod runs the agent as its DaemonSet does.
func (h needsHost) inPod(profile string) needsHost {
	h.agent, h.profile = h.InPod(lab.Pod{HostPID: true}), profile
	return h
}

func (h needsHost) check(only string, flags ...string) lab.Report {
	h.t.Helper()
	return h.agent.Agent(append([]string{"check", "--profile", h.profile, "--only", only, runPatient}, flags...)...)
}

func (h needsHost) want(id string, status lab.Status, reason string, inMessage ...string) lab.CheckResult {
	h.t.Helper()
	return h.check(id).Want(h.t, id, status, reason, inMessage...)
}

// define defines a domain without a disk, until the test ends. more goes beside its devices.
func (h needsHost) define(name, devices, more string) {
	h.t.Helper()
	h.Stdin(fmt.Sprintf(`<domain type='qemu'><name>%s</name><memory unit='MiB'>16</memory><os><type machine='pc'>hvm</type></os>%s
		<devices><controller type='usb' model='none'/><memballoon model='none'/>%s</devices></domain>`, name, more, devices)).
		Must("virsh", "define", "/dev/stdin")
	h.t.Cleanup(func() { h.Run("virsh", "destroy "+name+"; undefine "+name) })
}

// starts asserts that a domain can be started, and leaves it stopped.
func (h needsHost) starts(name string) {
	h.t.Helper()
	h.Sh("virsh start --paused " + name + "; virsh destroy " + name)
}

// refuses asserts that a command fails, and why.
func (h needsHost) refuses(script, why string) {
	h.t.Helper()
	wantRefusal(h.t, h.Run("sh", "-ec", script), why)
}

func wantRefusal(t *testing.T, result lab.Result, why string) {
	t.Helper()
	if result.Code == 0 {
		t.Fatalf("it worked, and should have failed with %q", why)
	}
	runWantText(t, result.Stderr, why)
}

// follow runs the first command that a remedy quotes.
func (h needsHost) follow(r lab.CheckResult) {
	h.t.Helper()
	h.Stdin(r.Remedy).Sh("cut -s -d'`' -f2 | grep . >/tmp/remedy; sh -e /tmp/remedy")
}

func netCard(kind, source, more string) string {
	return fmt.Sprintf("<interface type='%s'><source %s/>%s<model type='e1000'/><rom enabled='no'/></interface>", kind, source, more)
}

// issueScript defines `issue PREFIX FROM UNTIL`, which writes PREFIXcert.pem and PREFIXkey.pem for both of a pair of
// labs. The times are days from now. The authority is /tmp/ca.pem. KEY can hold certtool's flags for a new key.
const issueScript = `
key() { [ -e "$1" ] || certtool --generate-privkey ${KEY:---key-type ecdsa} --outfile "$1"; chmod 644 "$1"; }
dates() { date -ud "$1 days" '+activation_date = "%F %T"'; date -ud "$2 days" '+expiration_date = "%F %T"'; }
if [ ! -e /tmp/ca.pem ]; then
	key /tmp/ca.key
	{ printf '%s\n' 'cn = lab' ca cert_signing_key; dates -900 900; } >/tmp/template
	certtool --generate-self-signed --load-privkey /tmp/ca.key --template /tmp/template --outfile /tmp/ca.pem
fi
issue() {
	mkdir -p "${1%/*}"; key "$1"key.pem
	{ printf '%s\n' 'cn = host' 'dns_name = ` + lab.NodeName + `' 'dns_name = ` + lab.PeerName + `' \
		tls_www_server tls_www_client signing_key encryption_key; dates $2 $3; } >/tmp/template
	certtool --generate-certificate --load-privkey "$1"key.pem --template /tmp/template \
		--load-ca-certificate /tmp/ca.pem --load-ca-privkey /tmp/ca.key --outfile "$1"new.pem
	chmod 644 "$1"new.pem; mv "$1"new.pem "$1"cert.pem
}
`
