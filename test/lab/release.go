package lab

import (
	"fmt"
	"math"
	"path/filepath"

	"virtlet-agent/test/lab/internal/wire"
)

// A Release is a minor version of Kubernetes 1.
type Release int

// The releases that test/setup.sh installs.
const (
	Kubernetes117 Release = 17
	// Kubernetes118 and Kubernetes120 have only their kubelet: see WithKubelets.
	Kubernetes118 Release = 18
	Kubernetes120 Release = 20
	Kubernetes125 Release = 25

	currentRelease Release = math.MaxInt
)

func (r Release) String() string { return fmt.Sprintf("1.%d", int(r)) }

// Program returns the path of one of the release's programs, in a lab that has the release.
func (r Release) Program(name string) string {
	return filepath.Join("/opt/kubernetes-"+r.String(), name)
}

// WithKubelets gives a node the programs of old releases, at Release.Program.
func WithKubelets(t T, releases ...Release) Option {
	t.Helper()
	var binds []wire.Bind
	for _, r := range releases {
		kubelet := cachePath("kubernetes-"+r.String(), "bin", "kubelet")
		require(t, "Kubernetes "+r.String(), kubelet)
		dir, err := filepath.EvalSymlinks(filepath.Dir(kubelet))
		must(t, err)
		binds = append(binds, wire.Bind{Source: dir, Target: r.Program(""), ReadOnly: true})
	}
	return func(o *nodeOptions) { o.Binds = append(o.Binds, binds...) }
}

// apiServerFlags are those that differ between releases.
func (r Release) apiServerFlags() []string {
	if r < 20 {
		return []string{"--insecure-port=0"}
	}
	return []string{
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-signing-key-file=" + pkiDir + "server.key",
	}
}

// controllerFlags are for the scheduler and the controller-manager.
func (r Release) controllerFlags() []string {
	flags := []string{"--kubeconfig=" + AdminKubeconfig, "--leader-elect=false", "--secure-port=0"}
	if r < 24 {
		flags = append(flags, "--port=0")
	}
	return flags
}

// kubeletSettings returns the lines of kubelet's configuration, and its flags, that differ between releases.
func (r Release) kubeletSettings() (config string, flags []string) {
	const noIsolation = "localStorageCapacityIsolation: false\n"
	flags = []string{"--container-runtime=remote", "--container-runtime-endpoint=unix://" + ContainerdSocket}
	switch {
	case r < 25:
		return "featureGates: {LocalStorageCapacityIsolation: false}\n", flags
	case r < currentRelease:
		return noIsolation, flags
	}
	return noIsolation + `containerRuntimeEndpoint: unix://` + ContainerdSocket + `
failCgroupV1: false
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
`, nil
}
