package lab

import (
	"fmt"
	"os"
	"path"

	"github.com/vishvananda/netlink"
)

// The two ends of the cable that NewPeer lays. Each is the device link0 of its node.
const (
	// LinkIP is the first node's address.
	LinkIP = "10.78.0.1"
	// PeerIP is the second node's address.
	PeerIP = "10.78.0.2"
	// PeerName is its host name.
	PeerName = "lab-peer"
)

// AcceptMigrations makes libvirtd take anyone's connections over plain TCP, which the agent warns about.
var AcceptMigrations = LibvirtOptions{Listen: true, DaemonConf: "listen_tls = 0\nlisten_tcp = 1\nauth_tcp = \"none\""}

// NewPeer starts a second node lab, and links the two. Each can resolve the other's name.
func (n *Node) NewPeer(options ...Option) *Node {
	n.t.Helper()
	peer := NewNode(n.t, options...)
	network, err := os.Open(path.Dir(peer.Root()) + "/ns/net")
	must(n.t, err)
	defer network.Close()
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.Name, cable.PeerName, cable.PeerNamespace = "link0", "link0", netlink.NsFd(network.Fd())
	must(n.t, n.Enter(func() error { return netlink.LinkAdd(cable) }))

	const plugIn = "ip address add %s/24 dev link0; ip link set link0 up; echo %s %s >>/etc/hosts"
	n.Sh(fmt.Sprintf(plugIn, LinkIP, PeerIP, PeerName))
	peer.WriteFile("/etc/hosts", "127.0.0.1 localhost "+PeerName+"\n")
	peer.Sh(fmt.Sprintf(plugIn, PeerIP, LinkIP, NodeName) + "; busybox hostname " + PeerName)
	return peer
}

// HostUUID gives libvirtd a UUID for the host. A peer needs one, as labs share the real machine's.
func HostUUID(uuid string) LibvirtOptions {
	return LibvirtOptions{DaemonConf: fmt.Sprintf("host_uuid = %q", uuid)}
}

// Migrate moves a running guest live to another node, whose libvirtd is at uri, with more flags for virsh.
// If that works, the guest's methods and its PID follow it there.
func (g *Guest) Migrate(to *Node, uri string, flags ...string) Result {
	g.node.t.Helper()
	if !to.Exists(g.Disk) { // the guest never writes, so a copy is as good as shared storage
		to.write(g.Disk, bootSector, 0o644)
	}
	result := g.node.Run(append([]string{
		"virsh", "-c", "qemu:///system", "migrate", "--live", "--p2p", "--unsafe", "--persistent", "--undefinesource", g.Name, uri,
	}, flags...)...)
	if result.Code == 0 {
		g.node = to
		g.findPID()
	}
	return result
}

// RequireServices skips the test without the part of the set-up that brings Open vSwitch, firewalls and certtool.
func RequireServices(t T) {
	t.Helper()
	require(t, "VMs' services", "/usr/bin/ovs-vsctl", "/usr/sbin/nft", "/usr/sbin/iptables-legacy", "/usr/bin/certtool")
}
