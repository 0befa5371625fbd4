#!/bin/sh
# Starts libvirtd by the steps of OpenStack-Helm's libvirt container: a first daemon only takes the
# secrets, a second one stays, and any error ends the container. It makes no cgroup and needs no systemd.
set -eu

# define CLIENT UUID
define() {
	echo "<secret ephemeral='no' private='no'><uuid>$2</uuid><usage type='ceph'><name>client.$1. secret</name></usage></secret>" >/tmp/secret.xml
	virsh -q -c qemu:///system secret-define /tmp/secret.xml
	echo "$CEPH_CINDER_KEYRING" >/tmp/secret.key
	virsh -q -c qemu:///system secret-set-value "$2" --file /tmp/secret.key
}

for stray in $(pidof libvirtd); do kill -9 "$stray" || true; done
rm -f /run/libvirtd.pid

if [ -n "${LIBVIRT_CEPH_CINDER_SECRET_UUID:-}" ]; then
	libvirtd &
	first=$!
	# The chart looks once a second, which gives anyone else time to come first. A test can make that longer.
	until virsh -q -c qemu:///system list >/dev/null 2>&1; do sleep 0.2; done
	sleep 1
	while [ -e /run/hold-secrets ]; do sleep 0.2; done

	define "$CEPH_CINDER_USER" "$LIBVIRT_CEPH_CINDER_SECRET_UUID"
	define "$EXTERNAL_CEPH_CINDER_USER" "$LIBVIRT_EXTERNAL_CEPH_CINDER_SECRET_UUID"
	kill $first
	wait $first || true
fi

libvirtd &
echo $! >/tmp/started
wait $!
