package env

import (
	"time"

	"virtlet-agent/internal/profile"
)

// A Profile is a row of the table of profiles.
type Profile = *profile.Profile

// The profiles.
var (
	Virtlet       = profile.Must("virtlet")
	OpenStackHelm = profile.Must("openstack-helm")
	Libvirt       = profile.Must("libvirt")
)

// A Mode is the command that drives the checks.
type Mode int

// The modes. A dry run is in the mode Prepare: the engine holds back its repairs.
const (
	Check Mode = iota
	Prepare
	Run
)

// Options are the user's choices that checks act on.
type Options struct {
	Profile    Profile
	HostRoot   string
	Kubeconfig string
	NodeName   string
	Timeout    time.Duration

	PluginDir    string
	KubeletRoot  string
	DriverSource string
	QEMUUser     UserFlag
	// VFs is the wanted number of VFs, by the name of the PF's interface.
	VFs map[string]int

	LogMaxSize      int64
	LogKeep         int
	ProtectVMs      bool
	TranslationsDir string
	CephKeyring     string
}
