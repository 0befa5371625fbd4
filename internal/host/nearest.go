package host

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Nearest returns path if it exists, or else the directory in which it would be created. For a path
// that an ordinary user may not reach, it returns the mount point above it.
func (h *Host) Nearest(ctx context.Context, path string) (string, fs.FileInfo, error) {
	info, err := h.Stat(path)
	if errors.Is(err, fs.ErrPermission) && h.live {
		if _, mount, mountErr := h.MountHolding(ctx, path); mountErr == nil {
			path = mount.Mountpoint
			info, err = h.Stat(path)
		}
	}
	for (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)) && path != "/" {
		path = filepath.Dir(path)
		info, err = h.Stat(path)
	}
	return path, info, err
}
