package lab

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"virtlet-agent/test/lab/internal/wire"
)

var errLabEnded = errors.New("the lab has ended")

// client is the test's end of the stream to a lab's init.
type client struct {
	ready, ended chan struct{}

	sending sync.Mutex
	encoder *gob.Encoder

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan wire.Reply
	procs   map[uint64]*Proc
}

// connect returns once init has greeted.
func connect(from io.Reader, to io.Writer) (*client, error) {
	c := &client{
		ready: make(chan struct{}), ended: make(chan struct{}),
		encoder: gob.NewEncoder(to),
		waiting: map[uint64]chan wire.Reply{}, procs: map[uint64]*Proc{},
	}
	go c.receive(bufio.NewReader(from))
	select {
	case <-c.ready:
		return c, nil
	case <-c.ended:
		return nil, errors.New("the lab ended while starting")
	case <-time.After(WaitLimit):
		return nil, fmt.Errorf("the lab did not start in %v", WaitLimit)
	}
}

func (c *client) receive(from *bufio.Reader) {
	defer close(c.ended)
	// Firmware may have written to a serial line first.
	for line := ""; !strings.HasSuffix(line, wire.Greeting); {
		var err error
		if line, err = from.ReadString('\n'); err != nil {
			return
		}
	}
	close(c.ready)
	decoder := gob.NewDecoder(from)
	for {
		var reply wire.Reply
		if decoder.Decode(&reply) != nil {
			return
		}
		c.dispatch(reply)
	}
}

func (c *client) dispatch(reply wire.Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case reply.Output != nil:
		c.procs[reply.ID].record(*reply.Output)
	case reply.Exit != nil:
		c.procs[reply.ID].exit(reply.Exit.Code)
	default:
		c.waiting[reply.ID] <- reply
		delete(c.waiting, reply.ID)
	}
}

// call sends a request and waits for its reply. proc receives what a started command does.
func (c *client) call(request wire.Request, proc *Proc) (wire.Reply, error) {
	replies := make(chan wire.Reply, 1)
	c.mu.Lock()
	c.lastID++
	request.ID = c.lastID
	c.waiting[request.ID] = replies
	if proc != nil {
		c.procs[request.ID] = proc
	}
	c.mu.Unlock()

	c.sending.Lock()
	err := c.encoder.Encode(request)
	c.sending.Unlock()
	if err != nil {
		return wire.Reply{}, fmt.Errorf("%w: %w", errLabEnded, err)
	}
	select {
	case reply := <-replies:
		if reply.Err != "" {
			return reply, errors.New(reply.Err)
		}
		return reply, nil
	case <-c.ended:
		return wire.Reply{}, errLabEnded
	case <-time.After(WaitLimit):
		return wire.Reply{}, fmt.Errorf("the lab did not answer in %v", WaitLimit)
	}
}
