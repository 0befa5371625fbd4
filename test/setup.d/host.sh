# shellcheck shell=bash disable=SC2154
# The host lab's disk: Debian 12 with libvirt, as its packages set it up.

host_packages=(linux-image-amd64 initramfs-tools zstd systemd-sysv udev dbus libpam-systemd polkitd apparmor
	libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils dnsmasq-base iptables dmidecode
	logrotate kmod iproute2 procps acl sudo curl strace)

# host_tree DIR installs the packages into a new directory. mmdebstrap starts none of their services.
host_tree() {
	local mirror
	apt_update
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sort -u | sed -n 1p)
	[ -n "$mirror" ] || die "apt has no Debian 12 (bookworm) source"
	apt-config dump Acquire | { grep -E 'Proxy|Check-' || true; } >"$scratch/apt.conf"
	cat >"$scratch/dpkg.conf" <<-EOF
		force-unsafe-io
		path-exclude=/usr/share/doc/*
		path-exclude=/usr/share/locale/*
		path-exclude=/lib/modules/*/kernel/sound/*
		path-exclude=/lib/modules/*/kernel/drivers/gpu/*
		path-exclude=/lib/modules/*/kernel/drivers/media/*
		path-exclude=/lib/modules/*/kernel/drivers/infiniband/*
		path-exclude=/lib/modules/*/kernel/drivers/net/wireless/*
	EOF
	# An initramfs with only the disk's drivers is quick to build and to unpack.
	install -D /dev/stdin "$scratch/early/etc/initramfs-tools/conf.d/lab" <<<MODULES=list
	printf '%s\n' virtio_pci virtio_blk ext4 | install -D /dev/stdin "$scratch/early/usr/share/initramfs-tools/modules.d/lab"
	as_root mmdebstrap --quiet --mode=root --variant=apt --include="${host_packages[*]}" \
		--aptopt="$scratch/apt.conf" --dpkgopt="$scratch/dpkg.conf" --setup-hook="cp -r ${scratch@Q}/early/. \"\$1\"" \
		bookworm "$1" "deb $mirror bookworm main"
}

# host_configure DIR does what an installer would, and adds the service through which tests reach the machine.
host_configure() {
	local etc=$scratch/late/etc
	mkdir -p "$etc/systemd/system/multi-user.target.wants"
	echo lab-node >"$etc/hostname"
	echo '127.0.0.1 localhost lab-node' >"$etc/hosts"
	: >"$etc/resolv.conf"
	echo 6c61626c61626c61626c61626c616221 >"$etc/machine-id"
	echo '/dev/vda / ext4 defaults 0 0' >"$etc/fstab"
	ln -s ../lab.service "$etc/systemd/system/multi-user.target.wants/"
	cat >"$etc/systemd/system/lab.service" <<-'EOF'
		[Unit]
		After=multi-user.target
		[Service]
		ExecStart=/bin/sh -e /etc/lab.sh
		KillSignal=SIGKILL
	EOF
	# The test sends lab-init, so neither the disk nor a snapshot goes out of date with the sources.
	cat >"$etc/lab.sh" <<-'EOF'
		systemctl is-system-running --wait || true
		virsh capabilities >/dev/null
		exec <>/dev/virtio-ports/lab >&0
		echo booted
		read -r size
		head -c "$size" | install /dev/stdin /usr/sbin/lab-init
		exec /usr/sbin/lab-init host
	EOF
	as_root rm -f "$1"/etc/{apt/apt.conf.d/99mmdebstrap,resolv.conf,machine-id}
	as_root cp -rP "$etc" "$1"
}

# host_disk DIR turns the directory into $cache/host.
host_disk() {
	local out=$scratch/host
	mkdir "$out"
	decompress_kernel "$1"/boot/vmlinuz-* >"$out/vmlinux"
	cp "$1"/boot/initrd.img-* "$out/initrd"
	truncate -s 8G "$out/root.img"
	as_root /usr/sbin/mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$1" "$out/root.img"
	as_root rm -rf --one-file-system "$1"
	mv "$out" "$cache/host"
}

part_host() {
	part_node
	debian mmdebstrap debian-archive-keyring xz-utils
	[ ! -d "$cache/host" ] || return 0
	say "building the host lab's disk"
	host_tree "$scratch/tree"
	host_configure "$scratch/tree"
	host_disk "$scratch/tree"
}

default_parts+=(host)
