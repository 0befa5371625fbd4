package libvirt

import (
	"cmp"
	"context"
	"time"

	rpc "github.com/digitalocean/go-libvirt"
)

// A Monitor is the state of libvirt's channel to one QEMU.
type Monitor struct {
	// Waiting is how long QEMU has left a command unanswered.
	Waiting time.Duration
	// Busy says that some call has the domain to itself.
	Busy bool
	// Broken says that libvirt has given the channel up.
	Broken bool
}

// A DiskError is a disk on which a guest has stopped.
type DiskError struct {
	// Disk is its target, such as vda.
	Disk    string
	NoSpace bool
}

// Monitor asks libvirt, not QEMU, and so does not wait for a monitor that hangs.
func (c *Client) Monitor(ctx context.Context, d Domain) (Monitor, error) {
	return askAbout(ctx, c, d, func(cn *conn, ref rpc.Domain) (Monitor, error) {
		state, _, milliseconds, err := cn.api.DomainGetControlInfo(ref, 0)
		control := rpc.DomainControlState(state)
		m := Monitor{Busy: control != rpc.DomainControlOk, Broken: control == rpc.DomainControlError}
		if control == rpc.DomainControlOccupied {
			m.Waiting = time.Duration(milliseconds) * time.Millisecond
		}
		return m, err
	})
}

// DiskErrors asks QEMU. Call it only for a domain that is paused on an error, and whose monitor is not busy:
// a question that hangs makes it busy, and so is never asked twice.
func (c *Client) DiskErrors(ctx context.Context, d Domain) ([]DiskError, error) {
	const most = 256 // the protocol's limit
	return askAbout(ctx, c, d, func(cn *conn, ref rpc.Domain) ([]DiskError, error) {
		if !cn.asksQEMU.TryLock() { // the wire keeps one answer, and hung guests get only one of the daemon's workers
			return nil, errOthersLocked
		}
		defer cn.asksQEMU.Unlock()
		if _, _, err := cn.api.DomainGetDiskErrors(ref, most, 0); err != nil {
			return nil, err
		}
		return *cn.wire.diskErrors.Load(), nil
	})
}

func decodeDiskErrors(body xdr) (errs []DiskError) {
	for count := body.int(); count > 0 && len(body) > 0; count-- {
		errs = append(errs, DiskError{Disk: body.string(), NoSpace: body.int() == int32(rpc.DomainDiskErrorNoSpace)})
	}
	return errs
}

// askAbout asks one question about a domain from a recent listing, and waits for a quarter of the timeout at most.
func askAbout[T any](ctx context.Context, c *Client, d Domain, ask func(*conn, rpc.Domain) (T, error)) (T, error) {
	var none T
	uuid, err := ParseUUID(d.UUID)
	if err = cmp.Or(d.Err, err); err != nil {
		return none, err
	}
	cn := c.working()
	if cn == nil {
		return none, &connectionError{ErrHungUp}
	}
	r := startRequest(c.options.Timeout, func() (T, error) {
		return call(context.WithoutCancel(ctx), cn, func(*rpc.Libvirt) (T, error) {
			return ask(cn, rpc.Domain{Name: d.Name, UUID: rpc.UUID(uuid)})
		})
	}, func(bool) {})
	if !r.wait(ctx, r.slow) {
		return none, cmp.Or(ctx.Err(), ErrLocked)
	}
	return r.value, r.err
}
