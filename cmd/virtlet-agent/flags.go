package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/env"
	"virtlet-agent/internal/profile"
)

// nodeFlags are the flags of the commands that run checks.
type nodeFlags struct {
	env.Options
	only, skip []string
	vfs        []string
	logMaxSize string
}

type profileFlag struct{ p **profile.Profile }

func (f profileFlag) String() string { return (*f.p).Name }
func (profileFlag) Type() string     { return "name" }
func (f profileFlag) Set(name string) error {
	p, err := profile.Named(name)
	if err == nil {
		*f.p = p
	}
	return err
}

func addProfileFlag(flags *pflag.FlagSet, p **profile.Profile) {
	*p = profile.Default()
	flags.Var(profileFlag{p}, "profile", "kind of deployment: virtlet, openstack-helm or libvirt")
}

func addKubeconfigFlag(flags *pflag.FlagSet, path *string) {
	flags.StringVar(path, "kubeconfig", "", "kubeconfig `file` (default: KUBECONFIG, else the pod's service account)")
}

// addHostFlags adds what any command needs to open an env.Env.
func addHostFlags(flags *pflag.FlagSet, o *env.Options) {
	flags.StringVar(&o.HostRoot, "host-root", "", "`dir` that is the host's root (default: the root of PID 1)")
	addKubeconfigFlag(flags, &o.Kubeconfig)
	flags.DurationVar(&o.Timeout, "timeout", 3*time.Second, "deadline for one check")
	flags.StringVar(&o.TranslationsDir, "translations-dir", "", "`dir` of image name translations, as the agent sees it (default: Virtlet's setting)")
}

func (f *nodeFlags) add(flags *pflag.FlagSet) {
	addProfileFlag(flags, &f.Profile)
	addHostFlags(flags, &f.Options)
	flags.StringSliceVar(&f.only, "only", nil, "run only these `checks`: IDs, or their first word")
	flags.StringSliceVar(&f.skip, "skip", nil, "leave out these `checks`: IDs, or their first word")
	flags.StringVar(&f.NodeName, "node-name", "", "`name` of the Node (default: KUBE_NODE_NAME, else the host name)")
	flags.StringVar(&f.PluginDir, "plugin-dir", "", "kubelet's flexvolume plugin `dir` (default: ask the running kubelet)")
	flags.StringVar(&f.KubeletRoot, "kubelet-root", "", "kubelet's root `dir` (default: ask the running kubelet)")
	flags.StringVar(&f.DriverSource, "driver-source", "", "flexvolume driver `file` to install (default: the one beside this program)")
	flags.Var(&f.QEMUUser, "qemu-user", "user that QEMU runs as (default: what libvirtd reports, else the profile's)")
	flags.StringSliceVar(&f.vfs, "sriov-vfs", nil, "wanted number of VFs, as `PF=N`; repeatable")
	flags.StringVar(&f.logMaxSize, "log-max-size", "50Mi", "`size` at which a VM log is archived")
	flags.IntVar(&f.LogKeep, "log-keep", 3, "archives to keep of each VM log")
	flags.BoolVar(&f.ProtectVMs, "protect-vms", false, "let vms.survival move QEMU processes out of libvirt's pod")
	flags.StringVar(&f.CephKeyring, "ceph-keyring", "", "`file` with the Ceph key, as the agent sees it, if CEPH_CINDER_KEYRING is not set")
}

// minLogSize keeps a slip such as 50 or 50m from archiving every log on every pass.
const minLogSize = 64 << 10

// finish validates the flags, and fills in the options that need parsing.
func (f *nodeFlags) finish() error {
	if f.NodeName == "" {
		f.NodeName = os.Getenv("KUBE_NODE_NAME")
	}
	if f.Timeout <= 0 {
		return errors.New("--timeout must be more than 0")
	}
	for flag, dir := range map[string]string{"--plugin-dir": f.PluginDir, "--kubelet-root": f.KubeletRoot} {
		if dir != "" && !filepath.IsAbs(dir) {
			return fmt.Errorf("%s must be an absolute path on the host, not %q", flag, dir)
		}
	}
	size, err := resource.ParseQuantity(f.logMaxSize)
	if err != nil || size.Value() < minLogSize {
		return fmt.Errorf("--log-max-size must be a size of at least 64Ki, such as 50Mi, not %q", f.logMaxSize)
	}
	f.LogMaxSize = size.Value()
	if f.LogKeep < 1 {
		return errors.New("--log-keep must be at least 1")
	}
	f.VFs = map[string]int{}
	for _, want := range trimmed(f.vfs) {
		pf, number, _ := strings.Cut(want, "=")
		count, err := strconv.Atoi(number)
		if err != nil || count < 1 || pf == "" || strings.Contains(pf, "/") {
			return fmt.Errorf("--sriov-vfs takes an interface and a count of at least 1, such as eth0=4, not %q", want)
		}
		if before, ok := f.VFs[pf]; ok && before != count {
			return fmt.Errorf("--sriov-vfs asks for both %d and %d VFs on %s", before, count, pf)
		}
		f.VFs[pf] = count
	}
	return nil
}

// open returns the world of a command, which the caller closes, and its checks.
func (f *nodeFlags) open(mode env.Mode, deep bool) (*env.Env, check.Selection, error) {
	if err := f.finish(); err != nil {
		return nil, check.Selection{}, err
	}
	e, err := env.Open(f.Options, mode)
	if err != nil {
		return nil, check.Selection{}, err
	}
	selection, err := f.filter(mode, deep).Select(allChecks(e))
	if err != nil {
		e.Close()
		return nil, check.Selection{}, err
	}
	return e, selection, nil
}

func (f *nodeFlags) filter(mode env.Mode, deep bool) check.Filter {
	return check.Filter{
		Only: trimmed(f.only),
		Skip: trimmed(f.skip),
		Excludes: func(c *check.Check) string {
			switch {
			case c.VirtletOnly && f.Profile != env.Virtlet:
				return "belongs to the profile virtlet"
			case mode == env.Prepare && !c.Prepare:
				return "is not a part of prepare"
			case c.Deep && !deep:
				return "runs only with check --deep"
			}
			return ""
		},
	}
}

// trimmed forgives the blanks and the trailing comma of a list that was typed.
func trimmed(list []string) []string {
	var items []string
	for _, item := range list {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func variableOf(flag string) string {
	return "VIRTLET_AGENT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// flagsFromEnvironment gives each flag that was not set the value of its variable.
func flagsFromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		// A value from a ConfigMap often ends in a newline.
		value := strings.TrimSpace(os.Getenv(variableOf(f.Name)))
		if f.Changed || value == "" || f.Name == "help" || f.Name == "version" {
			return
		}
		if err := flags.Set(f.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", variableOf(f.Name), err))
		}
	})
	return errors.Join(errs...)
}
