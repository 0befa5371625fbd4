package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"

	"golang.org/x/sys/unix"
)

// This keeps Enter off the main thread, which the runtime could not discard afterwards.
func init() { runtime.LockOSThread() }

// Enter calls f on a throwaway thread in the node's mount and network namespaces, where
// os.Stat, net.Listen and the like act on the node. Goroutines that f starts are outside,
// on the real machine, and /proc/self is absent. f must not start programs: use Run.
func (n *Node) Enter(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- fmt.Errorf("unshare: %w", err)
			return
		}
		raw, err := n.pidfd.SyscallConn()
		if err == nil && raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNS|unix.CLONE_NEWNET) }) != nil {
			err = errLabEnded
		}
		if err != nil {
			done <- fmt.Errorf("enter the node: %w", err)
			return
		}
		done <- f()
	}()
	return <-done
}

// DialContext connects to a unix socket or to a numeric address of the node.
func (n *Node) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// A fallback would be connected by another goroutine, and so on the real machine.
	dialer := net.Dialer{FallbackDelay: -1}
	err = n.Enter(func() error {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen lets the test serve on a unix socket or an address of the node, until the test ends.
func (n *Node) Listen(network, address string) net.Listener {
	n.t.Helper()
	var listener net.Listener
	must(n.t, n.Enter(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	}))
	if socket, ok := listener.(*net.UnixListener); ok {
		socket.SetUnlinkOnClose(false) // Close would remove that path on the real machine.
	}
	n.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// HTTPClient makes its connections inside the node, a new one for each request.
func (n *Node) HTTPClient() *http.Client {
	return &http.Client{Timeout: WaitLimit, Transport: &http.Transport{DialContext: n.DialContext, DisableKeepAlives: true}}
}

// Get fetches a URL inside the node. Without an answer, status is 0 and body is the error.
func (n *Node) Get(url string) (status int, body string) {
	return get(n.HTTPClient(), url)
}

func get(client *http.Client, url string) (status int, body string) {
	response, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}
