#!/bin/bash
# Installs what the tests need on Debian 12, and does nothing when it is all there.
#
#   test/setup.sh [PART...]   installs these parts, or without any those that `make test` needs
#   test/setup.sh dir         prints the directory that holds the tools
#
# Debian packages are installed; everything else is unpacked under
# $VIRTLET_LAB_CACHE, by default ~/.cache/virtlet-agent-lab.
#
# A part is a function part_NAME, here or in a file of test/setup.d. Such a file adds a part to the
# default set with `default_parts+=(NAME)`, and may use this script's functions, $cache and $scratch.
set -euo pipefail

cache=${VIRTLET_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/virtlet-agent-lab}
kubernetes=1.34.3
golangci=2.12.2

die() { echo "setup: $*" >&2; exit 1; }
say() { echo "setup: $*" >&2; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_updated=
apt_update() {
	[ -n "$apt_updated" ] || as_root apt-get -qq update
	apt_updated=1
}

# A package's maintainer script asks policy-rc.d before it starts a service,
# and 101 means no: the labs start their own daemons, in their own namespaces.
policy=/usr/sbin/policy-rc.d policy_is_ours=
forbid_services() {
	[ ! -e $policy ] || return 0
	printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
	policy_is_ours=1
}
allow_services() {
	[ -z "$policy_is_ours" ] || as_root rm -f $policy
	policy_is_ours=
}

debian() {
	command -v dpkg-query >/dev/null || die "this script knows Debian 12 only; install the equivalents of: $*"
	local package missing=()
	for package; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	say "installing ${missing[*]}"
	apt_update
	forbid_services
	as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
	allow_services
	# Nor should the next boot start a daemon that only the labs wanted.
	if [[ " ${missing[*]} " == *" containerd "* ]] && command -v systemctl >/dev/null; then
		as_root systemctl --quiet disable containerd.service || true
	fi
}

# conda NAME SPEC... keeps $cache/NAME holding exactly these packages.
conda() {
	local prefix=$cache/$1
	shift
	[ "$(cat "$prefix/.specs" 2>/dev/null)" != "$*" ] || return 0
	command -v micromamba >/dev/null || die "micromamba is needed to install $* from conda-forge.
It is one static program: take it from the mamba project's releases (mamba-org/micromamba-releases),
or from conda-forge's micromamba package, put it on PATH, and run this again."
	say "installing $*"
	rm -rf "$prefix"
	micromamba create --quiet --yes --root-prefix "$cache/mamba" --prefix "$prefix" \
		--override-channels --channel conda-forge "$@" >/dev/null
	echo "$*" >"$prefix/.specs"
}

# unpack DIR APT-ARGUMENT... downloads packages and unpacks them, uninstalled.
unpack() {
	local dir=$1 debs deb
	shift
	debs=$(mktemp -d "$scratch/debs.XXXXXX")
	(cd "$debs" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@")
	for deb in "$debs"/*.deb; do dpkg-deb --extract "$deb" "$dir"; done
}

# Decompressing itself is the slowest part of an emulated kernel's boot.
decompress_kernel() {
	local offset
	offset=$(LC_ALL=C grep -abo -m1 -P '\xfd7zXZ\x00' "$1" | LC_ALL=C sed -n '1s/:.*//p')
	xz --decompress --single-stream < <(tail -c "+$((offset + 1))" "$1")
}

guest_kernel() {
	[ ! -f "$cache/kernel/vmlinux" ] || return 0
	local package release dir=$scratch/kernel
	apt_update
	package=$(apt-cache depends linux-image-amd64 | grep -o -m1 'linux-image-[0-9].*')
	release=${package#linux-image-}
	say "unpacking $package"
	unpack "$dir" "$package"
	[ -e "$dir/lib" ] || ln -s usr/lib "$dir/lib"
	PATH=$PATH:/usr/sbin depmod --basedir "$dir" "$release"
	decompress_kernel "$dir/boot/vmlinuz-$release" >"$dir/vmlinux"
	rm -rf "$cache/kernel"
	mv "$dir" "$cache/kernel"
}

# The emulated SR-IOV card needs QEMU 8, which Debian 12 has only in backports.
# apt gets lists of its own for that, so the machine's sources stay as they are.
newer_qemu() {
	[ ! -d "$cache/qemu" ] || return 0
	local apt=$scratch/apt mirror options
	say "unpacking QEMU from bookworm-backports"
	apt_update
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sort -u | sed -n 1p)
	[ -n "$mirror" ] || die "apt has no Debian 12 (bookworm) source"
	mkdir -p "$apt"/{lists/partial,cache,parts}
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" >"$apt/sources.list"
	options=(-o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/parts"
		-o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o "APT::Sandbox::User=$(id -un)")
	apt-get -qq "${options[@]}" update
	unpack "$scratch/qemu" "${options[@]}" {qemu-system-x86,qemu-system-common,qemu-system-data,seabios}/bookworm-backports
	mv "$scratch/qemu" "$cache/qemu"
}

# Installing the package would add a service and its user.
prometheus() {
	[ ! -x "$cache/prometheus/bin/prometheus" ] || return 0
	say "unpacking Prometheus"
	apt_update
	unpack "$scratch/prometheus" prometheus
	install -D -t "$cache/prometheus/bin" "$scratch"/prometheus/usr/bin/{promtool,prometheus}
}

part_node() {
	debian libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86 qemu-utils \
		containernetworking-plugins busybox-static iproute2 kmod e2fsprogs acl procps util-linux mount strace
}

part_cluster() {
	part_node
	# systemd is here for systemd-analyze, gcc for the race detector.
	debian containerd runc buildah systemd hyperfine jq gcc libc6-dev
	conda kubernetes etcd kubernetes-{server,node,client}=$kubernetes
	prometheus
}

part_kernel() {
	part_node
	debian apparmor debian-archive-keyring xz-utils
	guest_kernel
	newer_qemu
}

part_lint() { conda lint golangci-lint=$golangci; }

default_parts=(node cluster kernel lint)
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
for file in "$here"/setup.d/*.sh; do
	# shellcheck source=/dev/null
	[ ! -e "$file" ] || . "$file"
done

if [ "${1:-}" = dir ]; then
	echo "$cache"
	exit
fi
[ $# -gt 0 ] || set -- "${default_parts[@]}"
for part; do
	declare -F "part_$part" >/dev/null ||
		die "no part named $part; there are: $(compgen -A function part_ | cut -d_ -f2- | xargs)"
done

mkdir -p "$cache"
exec 9>"$cache/setup.lock"
flock 9
scratch=$(mktemp -d "$cache/setup.XXXXXX")
trap 'allow_services; rm -rf --one-file-system "$scratch"' EXIT
for part; do "part_$part"; done
