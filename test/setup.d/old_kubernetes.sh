# The two ends of Virtlet's range as whole clusters, and the kubelets on either side of dockershim's flag.
part_old_kubernetes() {
	part_cluster
	local release
	for release in 1.17.5 1.25.3; do
		conda "kubernetes-${release%.*}" kubernetes-{server,node,client}=$release
	done
	for release in 1.18.8 1.20.1; do
		conda "kubernetes-${release%.*}" kubernetes-node=$release
	done
}
default_parts+=(old_kubernetes)
