package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"virtlet-agent/internal/catalog"
	"virtlet-agent/internal/check"
	"virtlet-agent/internal/config"
	"virtlet-agent/internal/env"
	"virtlet-agent/internal/facts"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/memo"
	"virtlet-agent/internal/profile"
)

// A node is the host and the checks that a command works on. The caller closes it.
type node struct {
	*env.Env
	catalog   *catalog.Catalog
	selection check.Selection
	// profileReason completes "no --profile was given, so ...".
	profileReason string
}

func openNode(cmd *cobra.Command, flags *config.Flags, mode env.Mode) (*node, error) {
	tuneRuntime(mode)
	if err := flags.Load(); err != nil {
		return nil, err
	}
	h, err := host.Open(flags.HostRoot)
	if err != nil {
		return nil, err
	}
	n, options := &node{}, flags.Options
	if !flags.Given("profile") {
		switch found, because := findProfile(cmd.Context(), h, flags.Timeout); {
		case found == nil:
			n.profileReason = "it is " + options.Profile.Name + ", the default: nothing on this host clearly shows another"
		case mode == env.Check:
			guessed := options
			guessed.Profile, n.profileReason = found, "it is "+found.Name+": "+because
			if n.build(flags, guessed, mode, h) == nil {
				return n, nil
			}
			// Either the default has the same error, or it has the checks that --only names.
			n.profileReason = "it is " + options.Profile.Name + ", the default: --only names a check that " + found.Name + " lacks"
		case found != options.Profile: // a command that changes the host never goes by a guess
			slog.Warn(fmt.Sprintf("no --profile was given, so it is %s; but this node looks like %s: %s", options.Profile, found, because),
				"remedy", "give --profile "+found.Name)
		}
	}
	return n, n.build(flags, options, mode, h)
}

// build makes the node's checks. After an error there is nothing to close.
func (n *node) build(flags *config.Flags, options config.Options, mode env.Mode, h *host.Host) (err error) {
	if n.Env, err = env.New(options, mode, h); err != nil {
		return err
	}
	if n.catalog, err = catalog.New(n.Env); err == nil {
		n.catalog.Remedy = remediesFor(flags, n.Profile)
		n.selection, err = n.catalog.Select(flags.File)
	}
	if err != nil {
		n.Close()
	}
	return err
}

// inspect runs the checks once, and repairs nothing.
func (n *node) inspect(ctx context.Context) []check.Result {
	return check.NewEngine(n.selection, n.Timeout, n.Host).Run(ctx, check.Pass{})
}

// findProfile returns the profile that the host shows, and a clause that says how; or nil.
// It gives up after the timeout, since a mount that it looks at may hang.
func findProfile(ctx context.Context, h *host.Host, timeout time.Duration) (*profile.Profile, string) {
	var found *profile.Profile
	var because string
	done := make(chan struct{})
	go func() {
		defer close(done)
		ctx := memo.With(ctx, new(memo.Scope))
		if found, because = facts.AgentProfile(ctx, h); found == nil {
			found, because = facts.EvidentProfile(ctx, h)
		}
	}()
	select {
	case <-done:
		return found, because
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	return nil, ""
}

// describedCatalog returns the checks of the run command, for reading about. Their host has no files.
func describedCatalog(options config.Options) (*catalog.Catalog, error) {
	e, err := env.New(options, env.Run, host.Plain("/dev/null"))
	if err != nil {
		return nil, err
	}
	defer e.Close()
	return catalog.New(e)
}

// describedChecks returns every check of every profile, in the order of reports.
func describedChecks(file *config.File) ([]*check.Check, error) {
	checks, err := describedCatalog(config.Defaults())
	if err != nil {
		return nil, err
	}
	return checks.All(file)
}
