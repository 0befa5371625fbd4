package libvirt

import (
	"context"
	"fmt"

	rpc "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// A Domain is a VM that libvirt knows of.
type Domain struct {
	Name string
	UUID string
	// Running says that it has a QEMU process, which may be paused.
	Running bool
	// State is one of States.
	State string
	// Reason is libvirt's reason for the state, such as "booted", "ioerror", "crashed" or "failed".
	Reason string

	// DomainStates leaves these four empty.
	Autostart, Persistent bool
	// XML describes the domain as it runs or, if it does not, as it is defined. It holds no passwords.
	XML        string
	Definition *libvirtxml.Domain

	// Err says why this domain could not be read, for example ErrLocked. The other fields then hold what was
	// last known, which may be only the name and the UUID.
	Err error
}

// States lists the states of a domain, in the order of libvirt's numbers for them.
var States = []string{"nostate", "running", "blocked", "paused", "shutdown", "shutoff", "crashed", "pmsuspended"}

// stateReasons lists the reasons for each state, in the same way.
var stateReasons = map[string][]string{
	"running": {
		"unknown", "booted", "migrated", "restored", "from snapshot", "unpaused", "migration canceled",
		"save canceled", "wakeup", "crashed", "post-copy", "post-copy failed",
	},
	"paused": {
		"unknown", "user", "migration", "save", "dump", "ioerror", "watchdog", "from snapshot", "shutdown",
		"snapshot", "panicked", ReasonStarting, "post-copy", "post-copy failed", "api error",
	},
	"shutdown": {"unknown", "user"},
	"shutoff":  {"unknown", "shutdown", "destroyed", "crashed", "migrated", "saved", "failed", "from snapshot", "daemon"},
	"crashed":  {"unknown", "panicked"},
}

// ReasonStarting is the reason for which a domain is paused while libvirt sets it up.
const ReasonStarting = "starting up"

// Domains lists all domains by name, running or only defined. It reads a domain's XML only if that may have changed.
// A locked domain delays it by half the timeout at most, and only the first time.
func (c *Client) Domains(ctx context.Context) ([]Domain, error) { return c.readDomains(ctx, true) }

// DomainStates is Domains for callers that need no more than names and states.
func (c *Client) DomainStates(ctx context.Context) ([]Domain, error) {
	return c.readDomains(ctx, false)
}

func (c *Client) readDomains(ctx context.Context, withXML bool) ([]Domain, error) {
	return withDriver(ctx, c, qemuDriver, func(cn *conn) ([]Domain, error) {
		began := cn.domains.now()
		if _, err := cn.domains.refresh(ctx, withXML); err != nil {
			return nil, err
		}
		return cn.domains.snapshot(began, withXML), nil
	})
}

// NextDefinition returns the definition that the next start of a domain from Domains would use.
// For a transient domain, that is the one it runs with.
func (c *Client) NextDefinition(ctx context.Context, d Domain) (*libvirtxml.Domain, error) {
	if d.Err != nil || !d.Running || !d.Persistent {
		return d.Definition, d.Err
	}
	return withDriver(ctx, c, qemuDriver, func(cn *conn) (*libvirtxml.Domain, error) {
		return cn.domains.nextDefinition(ctx, d.UUID)
	})
}

// readStates returns the states of some domains, or of all. It leaves out those that do not exist.
//
// For a domain that may be locked, this is the only safe question. All others wait for the domain while they
// hold the list of domains, so that no domain can be defined meanwhile.
func readStates(api *rpc.Libvirt, some ...rpc.Domain) ([]Domain, error) {
	records, err := api.ConnectGetAllDomainStats(some, uint32(rpc.DomainStatsState), 0)
	domains := make([]Domain, len(records))
	for i, r := range records {
		var state, reason int32
		for _, param := range r.Params {
			switch number, _ := param.Value.I.(int32); param.Field {
			case "state.state":
				state = number
			case "state.reason":
				reason = number
			}
		}
		if state < 0 || int(state) >= len(States) {
			state = 0
		}
		domains[i] = Domain{
			Name: r.Dom.Name, UUID: UUID(r.Dom.UUID).String(), Running: r.Dom.ID >= 0,
			State: States[state], Reason: nameOf(stateReasons[States[state]], reason),
		}
	}
	return domains, err
}

// passLocks is a listing that no domain matches, and so costs little. libvirt locks each one to find that out.
func passLocks(api *rpc.Libvirt) error {
	_, err := api.ConnectGetAllDomainStats(nil, uint32(rpc.DomainStatsState),
		uint32(rpc.ConnectGetAllDomainsStatsActive|rpc.ConnectGetAllDomainsStatsShutoff))
	return err
}

// details are what the listing does not say of a domain.
type details struct {
	autostart, persistent bool
	xml                   string
	definition            *libvirtxml.Domain
}

func readDetails(api *rpc.Libvirt, ref rpc.Domain) (details, error) {
	text, err := api.DomainGetXMLDesc(ref, 0)
	if err != nil {
		return details{}, err
	}
	persistent, err := api.DomainIsPersistent(ref)
	if err != nil {
		return details{}, err
	}
	autostart, err := api.DomainGetAutostart(ref)
	if err != nil {
		return details{}, err
	}
	definition, err := decode[libvirtxml.Domain](text)
	if err != nil {
		return details{}, fmt.Errorf("domain %s: %w", ref.Name, err)
	}
	return details{autostart: autostart != 0, persistent: persistent != 0, xml: text, definition: definition}, nil
}
