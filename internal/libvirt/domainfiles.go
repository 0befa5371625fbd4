package libvirt

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"

	"virtlet-agent/internal/host"
)

const (
	definitionDir = "/etc/libvirt/qemu"
	autostartDir  = definitionDir + "/autostart"
)

// DaemonRoot returns the files as the node's daemon sees them, or else the host's.
func DaemonRoot(ctx context.Context, h *host.Host) *host.Host {
	if daemons, _ := Daemons(ctx, h); len(daemons) == 1 {
		return daemons[0].Files(h)
	}
	return h
}

// A fileStamp changes when a file does. It is zero for a file that is absent or cannot be seen.
type fileStamp struct {
	inode    uint64
	modified int64
}

func stampOf(info fs.FileInfo, err error) fileStamp {
	if err != nil {
		return fileStamp{}
	}
	return fileStamp{info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano()}
}

// A domainStamp covers a domain's definition, autostart link and status file. They show the changes for which libvirt
// sends no event: autostart, snapshots and, in libvirt 9, a device that is added to the definition alone.
type domainStamp [len(domainDirs)]fileStamp

// domainDirs change with each of those files, since libvirt replaces a file by renaming another.
var domainDirs = [...]string{definitionDir, autostartDir, StateDir}

// domainStamps stamps each domain once. They are good until one of domainDirs changes.
type domainStamps struct {
	dirs  [len(domainDirs)]string
	known sync.Map // a domainStamp by the domain's name
}

func newDomainStamps(root *host.Host) *domainStamps {
	s := new(domainStamps)
	for i, dir := range domainDirs {
		s.dirs[i], _ = root.Path(dir)
	}
	return s
}

func (s *domainStamps) of(name string) (stamp domainStamp) {
	if known, ok := s.known.Load(name); ok {
		return known.(domainStamp)
	}
	for i, dir := range s.dirs {
		if dir != "" {
			stamp[i] = stampOf(os.Lstat(path.Join(dir, name+".xml")))
		}
	}
	s.known.Store(name, stamp)
	return stamp
}

// domainsInFiles returns the domains that have a definition or a status file: their names, by UUID.
func domainsInFiles(root *host.Host) (map[string]string, error) {
	names := map[string]string{}
	for _, dir := range []string{definitionDir, StateDir} {
		entries, err := root.ReadDir(dir)
		if err != nil && (dir == StateDir || !errors.Is(err, fs.ErrNotExist)) { // every daemon makes StateDir
			return nil, err
		}
		for _, entry := range entries {
			name, isXML := strings.CutSuffix(entry.Name(), ".xml")
			if !isXML {
				continue
			}
			// libvirt also passes over a file that it cannot parse.
			if uuid, err := uuidInFile(root, path.Join(dir, entry.Name())); err == nil {
				names[uuid.String()] = name
			} else if errors.Is(err, fs.ErrPermission) {
				return nil, err
			}
		}
	}
	return names, nil
}
