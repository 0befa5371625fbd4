package libvirt

import (
	"bytes"
	"encoding/binary"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"virtlet-agent/internal/host"
)

// From linux/unix_diag.h.
const (
	diagShow = 0x1 | 0x2 | 0x4 | 0x10 // the four attributes below

	diagName  = 0
	diagFile  = 1
	diagPeer  = 2
	diagQueue = 4

	diagMessageSize  = 16
	stateEstablished = 1
	stateListen      = 10
)

type diagRequest struct {
	Header            unix.NlMsghdr
	Family            uint8
	_                 [3]byte
	States, Ino, Show uint32
	Cookie            [2]uint32
}

// A unixSocket is what the kernel says of a socket.
type unixSocket struct {
	inode, peer uint32
	listens     bool
	// name and file, the inode of that file, are also set for a connection that was accepted there.
	name string
	file uint32
	// queue is, for a listener, the number of connections that wait to be accepted.
	queue uint32
}

// unixSockets lists the sockets of this thread's network namespace, given a bit for each state.
func unixSockets(states uint32) ([]unixSocket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, os.NewSyscallError("sock_diag", err)
	}
	defer func() { _ = unix.Close(fd) }()
	request := diagRequest{Family: unix.AF_UNIX, States: states, Show: diagShow}
	request.Header = unix.NlMsghdr{
		Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP,
	}
	packet, _ := binary.Append(nil, binary.NativeEndian, request)
	if _, err := unix.Write(fd, packet); err != nil {
		return nil, os.NewSyscallError("sock_diag", err)
	}
	var sockets []unixSocket
	for buffer := make([]byte, 32<<10); ; {
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return nil, os.NewSyscallError("sock_diag", err)
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				if code := int32(binary.NativeEndian.Uint32(m.Data)); code != 0 {
					return nil, os.NewSyscallError("sock_diag", unix.Errno(-code))
				}
				return sockets, nil
			}
			sockets = append(sockets, parseUnixSocket(m.Data))
		}
	}
}

func parseUnixSocket(message []byte) unixSocket {
	s := unixSocket{listens: message[2] == stateListen, inode: binary.NativeEndian.Uint32(message[4:])}
	for attributes := message[diagMessageSize:]; len(attributes) >= unix.SizeofRtAttr; {
		size := int(binary.NativeEndian.Uint16(attributes))
		value := attributes[unix.SizeofRtAttr:size]
		switch binary.NativeEndian.Uint16(attributes[2:]) {
		case diagName:
			s.name = string(bytes.TrimRight(value, "\x00"))
		case diagFile:
			s.file = binary.NativeEndian.Uint32(value)
		case diagPeer:
			s.peer = binary.NativeEndian.Uint32(value)
		case diagQueue:
			s.queue = binary.NativeEndian.Uint32(value)
		}
		attributes = attributes[min(len(attributes), (size+3)&^3):]
	}
	return s
}

// unixSocketsBeside is unixSockets in the network namespace of a process.
func unixSocketsBeside(p host.Process, states uint32) (sockets []unixSocket, err error) {
	namespace, err := os.Open(p.Path("ns/net"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = namespace.Close() }()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			sockets, err = unixSockets(states)
		}
	}()
	<-done
	return sockets, err
}

// socketsHeld returns the inodes of a process's sockets, and the number of its descriptors.
func socketsHeld(p host.Process) (inodes map[uint32]bool, descriptors int, err error) {
	fds, err := os.ReadDir(p.Path("fd"))
	inodes = map[uint32]bool{}
	for _, fd := range fds {
		target, _ := os.Readlink(p.Path("fd/" + fd.Name())) // it may have been closed
		if number, ok := strings.CutPrefix(target, "socket:["); ok {
			inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 32)
			inodes[uint32(inode)] = true
		}
	}
	return inodes, len(fds), err
}
