package facts

import (
	"context"
	"sync"

	"virtlet-agent/internal/libvirt"
	"virtlet-agent/internal/profile"
	"virtlet-agent/internal/settings"
)

type libvirtFacts struct {
	// Libvirt is connected by libvirt.connection alone. A check that uses it runs after that one.
	Libvirt *libvirt.Client

	qemuMu sync.Mutex
	qemu   User
	// qemuAsked is the number of the connection that qemu came from, or 0.
	qemuAsked int
}

func (f *Facts) openLibvirt(bool) { f.Libvirt = libvirt.New(f.host, f.options.Profile.InPod()) }

// Close ends the connection to libvirt.
func (f *Facts) Close() { f.Libvirt.Close() }

// LibvirtURI returns the URI at which the deployment reaches libvirt.
func (f *Facts) LibvirtURI(ctx context.Context) string {
	switch {
	case f.options.URI != "":
		return f.options.URI
	case f.options.Profile.Has(profile.Virtlet):
		return f.Settings(ctx).Get(settings.LibvirtURI)
	}
	return libvirt.SystemURI
}

// daemonQEMUUser returns the user that a connected libvirtd runs QEMU as. It
// never dials. While the daemon is away its last word stands, so that a restart
// does not get some default user a grant.
func (f *Facts) daemonQEMUUser(ctx context.Context) (User, error) {
	f.qemuMu.Lock()
	defer f.qemuMu.Unlock()
	err := ErrNoQEMUUser
	if connection := f.Libvirt.Connections(); connection != f.qemuAsked {
		var user User
		if user, err = f.askQEMUUser(ctx); err == nil {
			f.qemu, f.qemuAsked = user, connection
		}
	}
	if f.qemuAsked == 0 {
		return User{}, err
	}
	return f.qemu, nil
}

func (f *Facts) askQEMUUser(ctx context.Context) (User, error) {
	uid, gid, err := f.Libvirt.QEMUAccount(ctx)
	if err != nil {
		return User{}, ErrNoQEMUUser
	}
	// libvirt takes supplementary groups from its own account files, not the host's.
	user, err := numericUser(uid, gid)
	if daemons, _ := libvirt.Daemons(ctx, f.host); len(daemons) == 1 {
		root := daemons[0].Root()
		if daemons[0].OnHost {
			root = f.host // which an ordinary user can read too
		}
		user, err = lookUpUser(root, uid, gid)
	}
	user.Source = "libvirtd"
	return user, err
}
