package env

import (
	"virtlet-agent/internal/config"
	"virtlet-agent/internal/facts"
	"virtlet-agent/internal/profile"
)

// Other names for what lives in config, facts and profile.
type (
	Options = config.Options
	User    = facts.User
	Profile = *profile.Profile
)

// ConsoleLogDir is profile.ConsoleLogDir.
const ConsoleLogDir = profile.ConsoleLogDir

// Other names for what lives in facts and profile.
var (
	ErrNoQEMUUser = facts.ErrNoQEMUUser
	Virtlet       = profile.Must("virtlet")
	OpenStackHelm = profile.Must("openstack-helm")
	Libvirt       = profile.Must("libvirt")
)
