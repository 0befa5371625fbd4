# Helm 3 runs a post-renderer as a program, and Helm 4 as a plugin, so both are tested.
part_helm() {
	conda helm3 kubernetes-helm=3.19.0
	conda helm4 kubernetes-helm=4.2.0
}
default_parts+=(helm)
