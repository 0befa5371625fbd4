// Package env gathers what checks are built from: the user's options, the host, and the shared facts.
package env

import (
	"fmt"
	"os"
	"strings"

	"virtlet-agent/internal/config"
	"virtlet-agent/internal/facts"
	"virtlet-agent/internal/host"
)

// A Mode is the command that drives the checks.
type Mode int

// The modes. A dry run is in the mode Prepare: the engine holds back its repairs.
const (
	Check Mode = iota
	Prepare
	Run
)

// An Env is what one command's checks are built from.
type Env struct {
	config.Options
	*facts.Facts
	Mode Mode
	Host *host.Host
}

// New returns the Env of a command on a host. It reads nothing from the host yet. The caller closes it.
func New(options config.Options, mode Mode, h *host.Host) (*Env, error) {
	if options.NodeName == "" {
		name, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("find the node's name (--node-name can give it): %w", err)
		}
		options.NodeName = strings.ToLower(name) // as kubelet does
	}
	e := &Env{Options: options, Mode: mode, Host: h}
	e.Facts = facts.New(h, &e.Options, mode != Prepare)
	return e, nil
}

// Open is New for the host that the options name.
func Open(options config.Options, mode Mode) (*Env, error) {
	h, err := host.Open(options.HostRoot)
	if err != nil {
		return nil, err
	}
	return New(options, mode, h)
}
