package facts

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"virtlet-agent/internal/config"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/kubelet"
	"virtlet-agent/internal/libvirt"
	"virtlet-agent/internal/profile"
)

// AgentProfile returns the profile of the agent that runs on the host, and a clause that says so. It returns nil if
// none runs, or if its options cannot be seen.
func AgentProfile(ctx context.Context, h *host.Host) (_ *profile.Profile, because string) {
	processes, _ := h.Processes(ctx)
	for _, p := range processes {
		if !p.IsOnNode("virtlet-agent") {
			continue
		}
		if found := profileOfRun(p); found != nil {
			return found, fmt.Sprintf("the agent that runs here (process %d) has it", p.PID)
		}
	}
	return nil, ""
}

func profileOfRun(p host.Process) *profile.Profile {
	args, _ := p.Args()
	if len(args) < 2 || args[1] != "run" {
		return nil
	}
	set := pflag.NewFlagSet("run", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.ParseErrorsAllowlist.UnknownFlags = true // it may be another release
	flags := config.AddFlags(set, config.Run)
	if _ = set.Parse(args[2:]); set.Changed("profile") {
		return flags.Profile
	}
	environment, err := p.Read("environ")
	if err != nil {
		return nil
	}
	for variable := range strings.SplitSeq(environment, "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		for _, flag := range []string{"profile", "config"} {
			if value = strings.TrimSpace(value); name == string(config.VariableOf(flag)) && value != "" && !set.Changed(flag) {
				_ = set.Set(flag, value)
			}
		}
	}
	if data, err := p.Root().ReadFile(flags.Path(), config.FileLimit); err == nil && !set.Changed("profile") {
		file, err := config.Parse(flags.Path(), data)
		if err != nil {
			return nil
		}
		if name := file.Option("profile"); name != "" {
			return profile.Must(name)
		}
	}
	return flags.Profile
}

// EvidentProfile returns the profile for which the host gives clear evidence, and a clause that names it; or nil.
func EvidentProfile(ctx context.Context, h *host.Host) (_ *profile.Profile, because string) {
	processes, _ := h.Processes(ctx)
	pods, _ := h.ReadDir(podLogs)
	var onHost *profile.Profile
	for _, p := range profile.All() {
		if p.Has(profile.Libvirt) && !p.InPod() {
			onHost = p
		}
		if i := slices.IndexFunc(processes, func(each host.Process) bool { return each.IsOnNode(p.Process) }); i >= 0 {
			return p, p.Process + " runs here"
		}
		for _, pod := range pods {
			if matches, _ := filepath.Match(filepath.Dir(p.Pod), pod.Name()); matches && exists(h, podLogs, pod.Name(), filepath.Base(p.Pod)) {
				return p, "the pod " + strings.Split(pod.Name(), "_")[1] + " is here"
			}
		}
	}
	if k, err := kubelet.Find(ctx, h); k != nil || err != nil || exists(h, "/var/lib/kubelet/pods") || exists(h, "/var/lib/virtlet") {
		return nil, ""
	}
	const alone = ", and there is neither a kubelet nor a sign of Virtlet"
	daemons, _ := libvirt.Daemons(ctx, h)
	if i := slices.IndexFunc(daemons, func(d libvirt.Daemon) bool { return d.OnHost }); i >= 0 {
		return onHost, daemons[i].Name + " runs on the host" + alone
	}
	// A daemon that is idle, or broken, does not run.
	for _, unit := range []string{"libvirtd.service", "virtqemud.service"} {
		if exists(h, "/run/systemd/system") && (exists(h, "/usr/lib/systemd/system", unit) || exists(h, "/lib/systemd/system", unit)) {
			return onHost, "the host has " + unit + alone
		}
	}
	return nil, ""
}

// podLogs has a directory NAMESPACE_POD_UID for each pod, even while its containers crash.
const podLogs = "/var/log/pods"

func exists(h *host.Host, path ...string) bool {
	_, err := h.Stat(filepath.Join(path...))
	return err == nil
}
