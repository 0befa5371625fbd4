package libvirt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	rpc "github.com/digitalocean/go-libvirt"

	"virtlet-agent/internal/host"
)

const (
	// maxCalls stays below the five requests that libvirtd serves at once for one client. At five it logs a warning.
	maxCalls = 4
	// closeTimeout is all that a stopped daemon adds to the agent's exit.
	closeTimeout = 500 * time.Millisecond
)

// A conn is one connection to the daemon, with all that was read over it. The binding's calls take no deadline,
// and one set on the socket makes its reader spin, so only closing ends a call.
type conn struct {
	socket *socket
	wire   *wire
	api    *rpc.Libvirt
	calls  chan struct{} // holds a value for each call that has not returned

	version string
	// progress is when the daemon last reported that it had started or stopped a domain.
	progress atomic.Pointer[time.Time]
	// drivers has a key for each driver that has answered on this connection.
	drivers sync.Map
	// asksQEMU is held during a call that needs a guest's monitor.
	asksQEMU sync.Mutex

	sockets      atomic.Pointer[uriSockets]
	domains      *domainTable
	networks     networkReader
	cpuModels    sync.Map // the features of each model that has been asked for
	capabilities capabilitiesReader
}

func (c *Client) newConn(s *socket, stream net.Conn) *conn {
	cn := &conn{socket: s, calls: make(chan struct{}, maxCalls)}
	cn.wire = newWire(stream, func(change Change) {
		cn.note(change)
		c.publish(change)
	})
	cn.api = rpc.NewWithDialer(cn.wire)
	cn.domains = newDomainTable(c, cn)
	return cn
}

type uriSockets struct {
	uri   string
	paths []string
}

// defaultSockets is socketsOf, worked out once for as long as the connection lasts.
func (c *conn) defaultSockets(h *host.Host, uri string) []string {
	if known := c.sockets.Load(); known != nil && known.uri == uri {
		return known.paths
	}
	paths, _, _ := socketsOf(h, uri)
	c.sockets.Store(&uriSockets{uri, paths})
	return paths
}

// note takes in one of the daemon's events, before any subscriber hears of it.
func (c *conn) note(change Change) {
	if change.Kind != DomainChanged {
		return
	}
	c.domains.invalidate(change)
	// A definition is no progress: priority workers make those even while no domain can start.
	if change.Event == "started" || change.Event == "stopped" {
		c.progress.Store(new(time.Now()))
	}
}

// open authenticates, by polkit where the daemon asks for it, and opens the QEMU driver.
func (c *conn) open() error {
	err := c.translate(c.api.ConnectToURI(rpc.QEMUSystem))
	if reply, ok := errors.AsType[*Error](err); ok && c.wire.authRefused.Load() {
		reply.kind = ErrDenied
	}
	return err
}

// close tells the daemon first, or it would log an end-of-file error.
func (c *conn) close() {
	timer := time.AfterFunc(closeTimeout, func() { _ = c.wire.Close() })
	defer timer.Stop()
	_ = c.api.ConnectClose()
	_ = c.wire.Close()
}

// call makes calls under a deadline. One that is given up on keeps its place
// until it returns: it still occupies one of the daemon's few workers, and
// asking again and again would take them all.
func call[T any](ctx context.Context, c *conn, do func(*rpc.Libvirt) (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	select {
	case c.calls <- struct{}{}:
		go func() {
			value, err := do(c.api)
			<-c.calls
			done <- outcome{value, c.translate(err)}
		}()
	case <-ctx.Done():
	}
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		var none T
		return none, fmt.Errorf("libvirt did not answer: %w", ctx.Err())
	}
}

// do is call for calls without a result.
func (c *conn) do(ctx context.Context, calls func(*rpc.Libvirt) error) error {
	_, err := call(ctx, c, func(api *rpc.Libvirt) (struct{}, error) { return struct{}{}, calls(api) })
	return err
}

// translate turns the binding's errors into this package's. It goes by codes, as messages are in the daemon's language.
func (c *conn) translate(err error) error {
	reply, fromDaemon := errors.AsType[rpc.Error](err)
	if !fromDaemon {
		if _, broken := errors.AsType[*net.OpError](err); broken || err != nil && c.wire.hasEnded() {
			return ErrHungUp
		}
		return err
	}
	fault := &Error{Message: strings.TrimSpace(reply.Message)}
	switch rpc.ErrorNumber(reply.Code) {
	case rpc.ErrAuthFailed, rpc.ErrAuthCancelled, rpc.ErrAuthUnavailable, rpc.ErrAccessDenied, rpc.ErrOperationDenied:
		fault.kind = ErrDenied
	case rpc.ErrNoDomain, rpc.ErrNoSecret, rpc.ErrNoStoragePool, rpc.ErrNoNetwork:
		fault.kind = ErrNotFound
	case rpc.ErrNoSupport:
		fault.kind = errors.ErrUnsupported
	case rpc.ErrInternalError, rpc.ErrSystemError, rpc.ErrRPC, rpc.ErrNoConnect, rpc.ErrInvalidConn:
		fault.kind = errTransport
	}
	return fault
}
