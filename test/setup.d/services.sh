# shellcheck shell=bash
# What VMs need beside libvirtd: networks, firewalls, Open vSwitch, firmware, a TPM and certificates.
part_services() {
	part_node
	local had_ovs
	had_ovs=$(command -v ovs-vsctl || true)
	debian dnsmasq-base iptables nftables openvswitch-switch ovmf swtpm swtpm-tools gnutls-bin
	# The next boot must not start a switch that only the labs wanted.
	if [ -z "$had_ovs" ] && command -v systemctl >/dev/null; then
		as_root systemctl --quiet disable openvswitch-switch.service || true
	fi
}
default_parts+=(services)
