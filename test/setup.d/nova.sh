# shellcheck shell=bash disable=SC2154
# The Nova lab's programs: Debian's Keystone, Placement, Glance, Nova and RabbitMQ. They are unpacked and
# never installed, with whatever they need that this machine lacks. The lab lays them over its own /usr.
part_nova() {
	debian python3
	[ ! -d "$cache/nova" ] || return 0
	say "unpacking OpenStack"
	apt_update
	local packages
	mapfile -t packages < <(apt-get --simulate install --no-install-recommends \
		python3-{keystone,placement,glance,nova} rabbitmq-server | awk '$1 == "Inst" {print $2}')
	# The last two hold the lists of the APIs' middleware.
	unpack "$scratch/nova" "${packages[@]}" nova-common glance-common
	mv "$scratch/nova" "$cache/nova"
}
