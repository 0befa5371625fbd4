package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	rpc "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"virtlet-agent/internal/host"
)

// maxDomainRequests is how many domains are asked about at once. A locked one keeps its request, and with it one of
// the daemon's workers, so this is also how many locked domains can be named.
const maxDomainRequests = 2

// A domainTable holds what one connection has learned of the domains.
//
// libvirt's listing waits for each domain's lock in turn. When it is slow, the table asks about each domain by itself,
// and so finds the locked one and reads the rest.
type domainTable struct {
	client    *Client
	conn      *conn
	hasEvents bool
	listing   sharedRequest[struct{}]
	stamps    host.Kept[*domainStamps]

	mu       sync.Mutex
	root     *host.Host
	entries  map[string]*domainEntry // by UUID
	complete bool                    // no domain lacks an entry
	clock    int                     // counts events, and starts at 1
	listedAt int                     // the clock at the last full listing, or 0 if the next has to be one
	relist   time.Time               // when that is due, whatever the events say
	asking   []*domainEntry          // those with an open request
	freed    chan struct{}           // is closed and replaced when one leaves asking
}

// A domainEntry is guarded by its table's mutex. Its times are those of the table's clock.
type domainEntry struct {
	state   Domain
	details details
	next    *libvirtxml.Domain // nil until it is asked for
	stamp   domainStamp        // as of the details

	changedAt, stateAt, detailsAt int

	request *request[struct{}] // the last one
}

func newDomainTable(c *Client, cn *conn) *domainTable {
	return &domainTable{client: c, conn: cn, entries: map[string]*domainEntry{}, clock: 1, freed: make(chan struct{})}
}

// entry is called with mu held.
func (t *domainTable) entry(uuid, name string) *domainEntry {
	if t.entries[uuid] == nil {
		t.entries[uuid] = &domainEntry{state: Domain{Name: name, UUID: uuid, State: States[0]}, changedAt: 1}
	}
	return t.entries[uuid]
}

func (t *domainTable) invalidate(change Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clock++
	t.entry(change.UUID, change.Name).changedAt = t.clock
}

// sorted is called with mu held.
func (t *domainTable) sorted() []*domainEntry {
	return slices.SortedFunc(maps.Values(t.entries), func(a, b *domainEntry) int {
		return cmp.Compare(a.state.Name, b.state.Name)
	})
}

func (t *domainTable) daemonRoot(ctx context.Context) *host.Host {
	t.mu.Lock()
	root := t.root
	t.mu.Unlock()
	if root == nil {
		root = DaemonRoot(ctx, t.client.host)
		t.mu.Lock()
		t.root = root
		t.mu.Unlock()
	}
	return root
}

// refresh brings the table up to date, as far as locks allow. It reports whether libvirt's own listing came in time.
func (t *domainTable) refresh(ctx context.Context, withXML bool) (listed bool, err error) {
	if withXML {
		t.distrust()
	}
	listing := t.listing.ask(ctx, func() *request[struct{}] { return t.start(t.list, func() {}) })
	if listed = listing.wait(ctx, listing.slow); listed && (listing.err != nil || !withXML) {
		return true, listing.err
	}
	if !listed {
		defer t.distrust() // a start that hangs, and then fails, has no event
	}
	if !listed && !t.completeFromFiles(ctx) {
		if listing.wait(ctx, listing.stuck) {
			return t.refresh(ctx, withXML)
		}
		return false, cmp.Or(ctx.Err(), errNoListing)
	}

	root := t.daemonRoot(ctx)
	stamps, _ := t.stamps.Get(root, domainDirs[:], func() (*domainStamps, error) { return newDomainStamps(root), nil })
	t.mu.Lock()
	entries := t.sorted()
	t.mu.Unlock()
	var requests []*request[struct{}]
	for _, e := range entries {
		files := stamps.of(t.name(e))
		if listed && t.hasDetails(e, files) {
			continue
		}
		r := t.ask(ctx, e, func(api *rpc.Libvirt) error {
			if !listed {
				if err := t.readStates(api, e); err != nil || !withXML {
					return err
				}
			}
			return t.readDetails(api, e, files)
		})
		if r != nil {
			requests = append(requests, r)
		}
	}
	for _, r := range requests {
		if r.wait(ctx, r.slow) && errors.Is(r.err, ErrHungUp) {
			return listed, r.err
		}
	}
	if err := ctx.Err(); err != nil {
		return listed, fmt.Errorf("read libvirt's domains: %w", err)
	}
	return listed, nil
}

func (t *domainTable) distrust() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listedAt = 0
}

// list reads all states, unless no event has come since the last time. It waits for each domain's lock either way.
func (t *domainTable) list(api *rpc.Libvirt) error {
	const trustFor = 5 * time.Minute
	t.mu.Lock()
	unchanged := t.hasEvents && t.listedAt == t.clock && time.Now().Before(t.relist)
	if !unchanged {
		t.listedAt, t.relist = t.clock, time.Now().Add(trustFor)
	}
	t.mu.Unlock()
	if unchanged {
		return passLocks(api)
	}
	err := t.readStates(api, nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		if e.state.Reason == ReasonStarting { // no event tells if that start fails
			t.listedAt = 0
		}
	}
	if err != nil {
		t.listedAt = 0
	}
	return err
}

// completeFromFiles reports whether the table knows of all domains. Where no listing has come yet, the daemon's
// files stand in for it.
func (t *domainTable) completeFromFiles(ctx context.Context) bool {
	t.mu.Lock()
	complete := t.complete && t.hasEvents
	t.mu.Unlock()
	if complete {
		return true
	}
	names, err := domainsInFiles(t.daemonRoot(ctx))
	if err != nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for uuid, name := range names {
		t.entry(uuid, name)
	}
	t.complete = true
	return true
}

// start sends a request. If its answer comes after callers have gone on without it, they are told.
func (t *domainTable) start(do func(*rpc.Libvirt) error, finished func()) *request[struct{}] {
	return startRequest(t.client.options.Timeout,
		func() (struct{}, error) { return struct{}{}, t.conn.do(context.Background(), do) },
		func(late bool) {
			finished()
			if late {
				t.client.signal()
				t.client.publish(Change{Kind: DomainChanged, Event: "unlocked"})
			}
		})
}

// ask starts a request about one domain as soon as there is room for it. It returns nil if slow requests are in the way.
func (t *domainTable) ask(ctx context.Context, e *domainEntry, do func(*rpc.Libvirt) error) *request[struct{}] {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		inTheWay := t.asking
		if slices.Contains(t.asking, e) {
			inTheWay = []*domainEntry{e}
		} else if len(t.asking) < maxDomainRequests {
			break
		}
		i := slices.IndexFunc(inTheWay, func(other *domainEntry) bool { return !other.request.isSlow() })
		if i < 0 || ctx.Err() != nil {
			return nil
		}
		freed, slow := t.freed, inTheWay[i].request.slow.Done()
		if !inTheWay[i].request.open() {
			slow = nil // it is about to leave
		}
		t.mu.Unlock()
		select {
		case <-freed:
		case <-slow:
		case <-ctx.Done():
		}
		t.mu.Lock()
	}

	t.asking = append(t.asking, e)
	e.request = t.start(do, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.asking = slices.DeleteFunc(t.asking, func(other *domainEntry) bool { return other == e })
		close(t.freed)
		t.freed = make(chan struct{})
	})
	return e.request
}

func (t *domainTable) ref(e *domainEntry) rpc.Domain {
	t.mu.Lock()
	defer t.mu.Unlock()
	uuid, _ := ParseUUID(e.state.UUID) // this package wrote it
	return rpc.Domain{Name: e.state.Name, UUID: rpc.UUID(uuid)}
}

func (t *domainTable) name(e *domainEntry) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return e.state.Name
}

func (t *domainTable) now() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clock
}

// readStates updates the state of one domain or, given nil, of all, and forgets those that have gone.
func (t *domainTable) readStates(api *rpc.Libvirt, only *domainEntry) error {
	var some []rpc.Domain
	if only != nil {
		some = append(some, t.ref(only))
	}
	began := t.now()
	states, err := readStates(api, some...)
	if err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	found := map[*domainEntry]bool{}
	for _, state := range states {
		e := t.entry(state.UUID, state.Name)
		found[e] = true
		if e.stateAt > began {
			continue // a listing that was held up must not undo a later answer
		}
		if e.stateAt != 0 && e.state != state {
			e.detailsAt = 0 // its event may still be on the way
		}
		e.state, e.stateAt = state, began
	}
	if only == nil {
		t.complete = true
		maps.DeleteFunc(t.entries, func(_ string, e *domainEntry) bool { return !found[e] && e.changedAt <= began })
	} else if !found[only] && only.changedAt <= began {
		delete(t.entries, only.state.UUID)
	}
	return nil
}

func (t *domainTable) hasDetails(e *domainEntry, files domainStamp) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.stamp != files || !t.hasEvents {
		e.detailsAt = 0
	}
	return e.detailsAt >= e.changedAt
}

func (t *domainTable) readDetails(api *rpc.Libvirt, e *domainEntry, files domainStamp) error {
	ref, began := t.ref(e), t.now()
	t.mu.Lock()
	gone := t.entries[e.state.UUID] != e
	t.mu.Unlock()
	if gone || t.hasDetails(e, files) {
		return nil
	}
	details, err := readDetails(api, ref)

	t.mu.Lock()
	defer t.mu.Unlock()
	if rpc.IsNotFound(err) {
		delete(t.entries, e.state.UUID)
	} else if err == nil {
		e.details, e.next, e.stamp, e.detailsAt = details, nil, files, began
	}
	return err
}

func (t *domainTable) nextDefinition(ctx context.Context, uuid string) (*libvirtxml.Domain, error) {
	t.mu.Lock()
	e := t.entries[uuid]
	if e == nil {
		t.mu.Unlock()
		if _, err := t.refresh(ctx, false); err != nil { // the connection may be new
			return nil, err
		}
		t.mu.Lock()
		if e = t.entries[uuid]; e == nil {
			t.mu.Unlock()
			return nil, ErrNotFound
		}
	}
	next, began := e.next, t.clock
	current := next != nil && e.detailsAt >= e.changedAt
	t.mu.Unlock()
	if current {
		return next, nil
	}

	r := t.ask(ctx, e, func(api *rpc.Libvirt) error {
		if err := t.readStates(api, e); err != nil { // this waits for a lock without harm
			return err
		}
		text, err := api.DomainGetXMLDesc(t.ref(e), rpc.DomainXMLInactive)
		if err == nil {
			next, err = decode[libvirtxml.Domain](text)
		}
		return err
	})
	if r == nil || !r.wait(ctx, r.slow) {
		return nil, cmp.Or(ctx.Err(), ErrLocked)
	} else if r.err != nil {
		return nil, r.err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.changedAt <= began {
		e.next = next
	}
	return next, nil
}

// awaitLocks waits until each open request has been answered or is stuck. It returns the names of the stuck domains,
// and whether the listing is stuck.
func (t *domainTable) awaitLocks(ctx context.Context) (stuck []string, listingStuck bool) {
	t.mu.Lock()
	requests := map[string]*request[struct{}]{}
	for _, e := range t.asking {
		requests[e.state.Name] = e.request
	}
	t.mu.Unlock()
	listing := t.listing.current()
	listing.wait(ctx, listing.stuck)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if r := requests[name]; !r.wait(ctx, r.stuck) {
			stuck = append(stuck, name)
		}
	}
	return stuck, listing.isStuck()
}

// snapshot returns what a refresh has found, given the time at which that began.
func (t *domainTable) snapshot(began int, withXML bool) []Domain {
	t.mu.Lock()
	defer t.mu.Unlock()
	blocked := len(t.asking) == maxDomainRequests &&
		!slices.ContainsFunc(t.asking, func(e *domainEntry) bool { return !e.request.isSlow() })
	domains := make([]Domain, 0, len(t.entries))
	for _, e := range t.sorted() {
		d, readAt := e.state, e.stateAt
		if withXML {
			d.Autostart, d.Persistent = e.details.autostart, e.details.persistent
			d.XML, d.Definition = e.details.xml, e.details.definition
			readAt = min(readAt, e.detailsAt)
		}
		switch {
		case e.request.isSlow():
			d.Err = ErrLocked
		case readAt >= e.changedAt: // it is up to date
		case blocked:
			d.Err = errOthersLocked
		case e.request != nil && !e.request.open() && e.request.err != nil:
			d.Err = e.request.err
		case e.stateAt != 0 && (!withXML || d.Definition != nil): // it has changed since, and subscribers have been told
		case e.changedAt > began:
			continue // it has appeared since
		default:
			d.Err = errOthersLocked
		}
		domains = append(domains, d)
	}
	return domains
}

// count is snapshot for a caller that needs only the number of domains in each state.
func (t *domainTable) count(began int) map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := map[string]int{}
	for _, e := range t.entries {
		if appearedSince := e.stateAt == 0 && e.changedAt > began; !appearedSince {
			counts[e.state.State]++
		}
	}
	return counts
}
