package vmneeds

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/definition"
	"virtlet-agent/internal/facts"
	"virtlet-agent/internal/libvirt"
	"virtlet-agent/internal/profile"
	"virtlet-agent/internal/reach"
)

// An opener is who gets at a file.
type opener int

const (
	// byQEMU says that QEMU opens the file as it is.
	byQEMU opener = iota
	// handedOver says that libvirt first makes QEMU's user its owner.
	handedOver
	// byDaemon says that libvirt, or a helper that runs as root, opens it.
	byDaemon
)

// A use is a file that a VM needs.
type use struct {
	// what is its role, such as "the kernel".
	what, path string
	access     reach.Access
	by         opener
	// ifMissing is the remedy for a file that does not exist, if there is a better one than to restore it.
	ifMissing string
}

// fileReasons are those of one check for a file that is missing, and for one that cannot be used.
type fileReasons struct{ missing, unusable check.Reason }

// files are the views of one survey.
type files struct {
	daemon, qemu *reach.View
	// chowns says that qemu.conf lets libvirt change owners.
	chowns bool
	err    error
	looks  map[look]outcome
}

type look struct {
	view   *reach.View
	path   string
	access reach.Access
}

type outcome struct {
	file reach.File
	err  error
}

func (s *survey) views(ctx context.Context) *files {
	if s.files != nil {
		return s.files
	}
	f := &files{looks: map[look]outcome{}}
	s.files = f
	if f.daemon, f.err = s.DaemonFiles(ctx); f.err != nil || s.Profile.Has(profile.Virtlet) {
		f.qemu = f.daemon // Virtlet's QEMU runs in another container, by way of a setuid program
		return f
	}
	conf, err := s.driverConf(ctx)
	f.chowns = conf.Int("dynamic_ownership", 1) != 0
	f.qemu, f.err = s.QEMUFiles(ctx)
	f.err = errors.Join(f.err, err)
	return f
}

// driverConf is the host's qemu.conf where no daemon can be seen, as the files then are the host's too.
func (s *survey) driverConf(ctx context.Context) (libvirt.Conf, error) {
	d, err := s.RunningDaemon(ctx)
	if errors.Is(err, facts.ErrNoDaemon) {
		d = libvirt.Daemon{OnHost: true}
	} else if err != nil {
		return nil, err
	}
	return s.DriverConf(ctx, d)
}

// look asks about each path once, as many VMs share an emulator, a firmware or a base image.
func (f *files) look(ctx context.Context, view *reach.View, path string, access reach.Access) (reach.File, error) {
	key := look{view, path, access}
	o, known := f.looks[key]
	if !known {
		o.file, o.err = view.Look(ctx, path, access)
		f.looks[key] = o
	}
	return o.file, o.err
}

// qemuOf follows a definition that names a user of its own.
func (f *files) qemuOf(d *libvirtxml.Domain) (view *reach.View, chowns bool) {
	for _, label := range d.SecLabel {
		if label.Model != "dac" {
			continue
		}
		chowns = f.chowns && label.Type != "none" && label.Relabel != "no"
		if label.Type != "static" {
			return f.qemu, chowns
		}
		user, group, _ := strings.Cut(strings.ReplaceAll(label.Label, "+", ""), ":")
		uid, userErr := strconv.ParseUint(user, 10, 32)
		gid, groupErr := strconv.ParseUint(group, 10, 32)
		if userErr != nil || groupErr != nil {
			return f.daemon, chowns // names, so only what stops root is certain
		}
		return f.daemon.As(reach.User{Name: "QEMU's user " + user, UID: uint32(uid), Groups: []uint32{uint32(gid)}}), chowns
	}
	return f.qemu, f.chowns
}

// reach returns the file, or what would keep the VM from it.
func (s *survey) reach(ctx context.Context, vm definition.VM, u use) (reach.File, error) {
	f := s.views(ctx)
	if f.err != nil {
		return reach.File{}, f.err
	}
	view, chowns := f.qemuOf(vm.Next)
	if u.by == byDaemon {
		view = f.daemon
	}
	file, err := f.look(ctx, view, u.path, u.access)
	at := file
	if o := reach.AsObstacle(err); o != nil {
		at = o.At
		// A new owner helps if only the file itself refuses, root may change it, and its owner has the access.
		ownerMay := reach.Access(at.Stat.Mode>>6)&u.access == u.access
		if u.by == handedOver && chowns && o.Kind == reach.Denied && ownerMay {
			if found, notFound := f.look(ctx, view, u.path, reach.Exist); notFound == nil {
				if _, refused := f.look(ctx, f.daemon, u.path, reach.Write); refused == nil {
					file, err = found, nil
				}
			}
		}
	}
	if at.Mount != nil && !reach.Remote(at.Mount) {
		s.local = append(s.local, u.path)
	}
	return file, err
}

// need notes a fault unless the VM could use the file.
func (s *survey) need(ctx context.Context, vm definition.VM, u use, reasons fileReasons) (reach.File, bool) {
	file, err := s.reach(ctx, vm, u)
	if err != nil {
		s.addObstacle(ctx, vm, u, err, reasons)
	}
	return file, err == nil
}

// movedAside reports whether Nova has renamed the instance's directory that holds a file. The domain stays defined
// until a resize or a cold migration is confirmed, which can take days, and until a deletion has ended.
func (s *survey) movedAside(ctx context.Context, vm definition.VM, file string) bool {
	parent, _, inside := strings.Cut(file+"/", "/"+vm.Next.UUID+"/")
	return vm.Parked() && inside && slices.ContainsFunc([]string{"_resize", "_del"}, func(ending string) bool {
		_, err := s.files.look(ctx, s.files.daemon, parent+"/"+vm.Next.UUID+ending, reach.Exist)
		return err == nil
	})
}

func (s *survey) addObstacle(ctx context.Context, vm definition.VM, u use, err error, reasons fileReasons) {
	o := reach.AsObstacle(err)
	if o == nil {
		s.add(vm, u.what, check.CannotLook(err))
		return
	}
	if o.Kind == reach.Missing && s.movedAside(ctx, vm, u.path) {
		return
	}
	if o.At.Path != u.path {
		u.what += " (" + u.path + ")"
	}
	if o.Kind == reach.Missing {
		s.add(vm, u.what, reasons.missing.Found("%s", o.Cause()).WithRemedy("%s", cmp.Or(u.ifMissing, o.Remedy())))
	} else {
		s.add(vm, u.what, reasons.unusable.Found("%s", o.Cause()).WithRemedy("%s", o.Remedy()))
	}
}

func missing(err error) bool {
	o := reach.AsObstacle(err)
	return o != nil && o.Kind == reach.Missing
}
