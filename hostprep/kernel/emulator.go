package kernel

import (
	"context"
	"path"
	"runtime"
	"slices"
	"strings"

	"virtlet-agent/internal/env"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/libvirt"
	"virtlet-agent/internal/profile"
)

// libexecQEMU is the emulator of Red Hat's distributions, and so of KubeVirt's pods on any host.
const libexecQEMU = "/usr/libexec/qemu-kvm"

var nativeQEMU = "qemu-system-" + strings.NewReplacer("amd64",
	"x86_64", "arm64", "aarch64", "ppc64le", "ppc64").Replace(runtime.GOARCH)

func isEmulator(file string) bool {
	name := path.Base(file)
	return name == "vmwrapper" || name == "qemu-kvm" || name == "kvm" || strings.HasPrefix(name, "qemu-system-")
}

// isOtherEmulator reports whether a file is an emulator that the node's VMs are not seen to need.
// libvirtd probes those of all architectures, and a denial does not say whose libvirtd it met.
func isOtherEmulator(ctx context.Context, e *env.Env, file string) bool {
	if e.Profile.Has(profile.KubeVirt) {
		return isEmulator(file) && file != libexecQEMU
	}
	if file == libexecQEMU {
		return !slices.ContainsFunc(daemonRoots(ctx, e), defaultsToLibexec)
	}
	name := path.Base(file)
	return strings.HasPrefix(name, "qemu-system-") && name != nativeQEMU
}

// daemonRoots returns the files of the node's own libvirtd, as far as they can be seen.
func daemonRoots(ctx context.Context, e *env.Env) []*host.Host {
	var roots []*host.Host
	daemons, _ := libvirt.Daemons(ctx, e.Host) // a denial that cannot be placed still warns
	for _, d := range daemons {
		roots = append(roots, d.Root())
	}
	if len(roots) == 0 && !e.Profile.InPod() {
		roots = append(roots, e.Host)
	}
	return roots
}

// defaultsToLibexec searches in libvirt's order. A denial names the file that links lead to.
func defaultsToLibexec(root *host.Host) bool {
	for _, file := range []string{"/usr/local/bin/" + nativeQEMU, "/usr/bin/" + nativeQEMU, libexecQEMU} {
		if _, err := root.Stat(file); err == nil {
			resolved, err := root.Resolve(file)
			return err == nil && resolved == libexecQEMU
		}
	}
	return false
}
