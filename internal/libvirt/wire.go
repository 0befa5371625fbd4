package libvirt

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// From libvirt's virnetprotocol.x and remote_protocol.x.
const (
	headerSize = 28 // with the length
	maxMessage = 32<<20 + 4

	remoteProgram  = 0x20008086
	typeEvent      = 2
	statusOK       = 0
	procAuthList   = 66
	procDiskErrors = 263
	authSASL       = 1
)

// A wire is the stream under the binding, and does what the binding does not:
//   - It tells when the stream ends, which the binding can miss during the handshake.
//   - It checks the length of each message, which the binding would allocate, or crash on, unchecked.
//   - It decodes events. The binding drops those of networks.
//   - It decodes the list of a domain's disk errors, of which the binding loses a field.
type wire struct {
	net.Conn
	onEvent func(Change)
	ended   chan struct{}
	endOnce sync.Once
	// authRefused says that the daemon wants SASL, or cannot find out who the agent is. The errors that follow
	// have no code of their own.
	authRefused atomic.Bool
	// diskErrors is the latest answer about disk errors.
	diskErrors atomic.Pointer[[]DiskError]

	unread []byte // the rest of the message that is being passed on
}

func newWire(stream net.Conn, onEvent func(Change)) *wire {
	return &wire{Conn: stream, onEvent: onEvent, ended: make(chan struct{})}
}

// Dial makes the wire the binding's dialer.
func (w *wire) Dial() (net.Conn, error) { return w, nil }

func (w *wire) Read(p []byte) (int, error) {
	for len(w.unread) == 0 {
		message, err := w.readMessage()
		if err != nil {
			_ = w.Close()
			return 0, err
		}
		if !w.intercept(message) {
			w.unread = message
		}
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *wire) readMessage() ([]byte, error) {
	var length [4]byte
	if _, err := io.ReadFull(w.Conn, length[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size < headerSize || size > maxMessage {
		return nil, io.ErrUnexpectedEOF
	}
	message := make([]byte, size)
	_, err := io.ReadFull(w.Conn, message[copy(message, length[:]):])
	return message, err
}

// intercept looks at a message, and reports whether it was an event, which the binding is not to see.
func (w *wire) intercept(message []byte) bool {
	body := xdr(message[4:])
	program, _, procedure, kind, _, status := body.int(), body.int(), body.int(), body.int(), body.int(), body.int()
	switch {
	case program != remoteProgram:
	case kind == typeEvent:
		if change, ok := decodeEvent(procedure, body); ok {
			w.onEvent(change)
		}
		return true
	case procedure == procAuthList:
		methods, first := body.int(), body.int()
		w.authRefused.Store(status != statusOK || methods > 0 && first == authSASL)
	case procedure == procDiskErrors && status == statusOK:
		w.diskErrors.Store(new(decodeDiskErrors(body)))
		clear(body) // the binding sees an empty list
	}
	return false
}

func (w *wire) Close() error {
	w.endOnce.Do(func() { close(w.ended) })
	return w.Conn.Close()
}

func (w *wire) hasEnded() bool { return closed(w.ended) }

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// An xdr is the unread part of a message. Past its end, it gives zero values.
type xdr []byte

func (x *xdr) bytes(n int) []byte {
	if n < 0 || n > len(*x) {
		*x = nil
		return nil
	}
	value := (*x)[:n]
	*x = (*x)[min(len(*x), (n+3)&^3):]
	return value
}

func (x *xdr) int() int32 {
	if b := x.bytes(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (x *xdr) string() string { return string(x.bytes(int(x.int()))) }
