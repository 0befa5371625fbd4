package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"
)

// ErrNoAutoload says that the kernel would not get a module by asking for it.
var ErrNoAutoload = errors.New("it does not load on demand")

// Autoloads returns nil if the kernel would get a module by asking for an alias such as char-major-10-200.
// It loads nothing. An error other than ErrNoAutoload says that only an attempt can tell.
func (h *Host) Autoloads(ctx context.Context, alias string) error {
	if disabled, _ := h.ReadAttribute("/proc/sys/kernel/modules_disabled"); disabled == "1" {
		return fmt.Errorf("%w: the sysctl kernel.modules_disabled is 1", ErrNoAutoload)
	}
	modprobe, err := h.ReadAttribute("/proc/sys/kernel/modprobe")
	if errors.Is(err, fs.ErrNotExist) || err == nil && modprobe == "" {
		return fmt.Errorf("%w: the sysctl kernel.modprobe names no program", ErrNoAutoload)
	} else if err != nil {
		return err
	}
	if !slices.Contains(modprobePaths, modprobe) {
		return fmt.Errorf("the kernel loads modules with %s", modprobe) // which may not know a dry run
	}

	out, err := h.Run(ctx, Command{Path: modprobe, Args: []string{"--show-depends", alias}})
	_, refused := errors.AsType[*exec.ExitError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: the host has no %s", ErrNoAutoload, modprobe)
	case err != nil && !refused:
		return err
	case refused || len(out.Stdout) == 0:
		return fmt.Errorf("%w: modprobe finds no module for %s, or a blacklisted one", ErrNoAutoload, alias)
	case bytes.Contains(out.Stderr, []byte("kmod_module_parse_depline")):
		// modprobe succeeds all the same, and leaves that module out.
		return fmt.Errorf("%w: the file of a module that it depends on is missing", ErrNoAutoload)
	}
	for line := range strings.Lines(string(out.Stdout)) {
		step, argument, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch step {
		case "install":
			return fmt.Errorf("modprobe is set up to run `%s` for it", argument)
		case "insmod":
			file, _, _ := strings.Cut(argument, " ")
			if _, err := h.Stat(file); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%w: %s is missing", ErrNoAutoload, file)
			}
		}
	}
	return nil
}
