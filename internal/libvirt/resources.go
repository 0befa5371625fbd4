package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	rpc "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// A Resource is a storage pool or a network.
type Resource[Definition any] struct {
	Name, UUID        string
	Active, Autostart bool
	Definition        *Definition
	// Err says why Definition is nil.
	Err error

	xml string
}

type (
	// A Pool is a storage pool.
	Pool = Resource[libvirtxml.StoragePool]
	// A Network is a virtual network.
	Network = Resource[libvirtxml.Network]
)

// Pools lists the storage pools by name. Where libvirt has no storage driver, the error is errors.ErrUnsupported.
func (c *Client) Pools(ctx context.Context) ([]Pool, error) {
	return withDriver(ctx, c, storageDriver, func(cn *conn) ([]Pool, error) { return cn.pools.read(ctx, c, cn, poolCalls) })
}

// Networks lists the networks by name. Where libvirt has no network driver, the error is errors.ErrUnsupported.
func (c *Client) Networks(ctx context.Context) ([]Network, error) {
	return withDriver(ctx, c, networkDriver, func(cn *conn) ([]Network, error) {
		return cn.networks.read(ctx, c, cn, networkCalls)
	})
}

// A resourceRef has the fields of both rpc.StoragePool and rpc.Network.
type resourceRef struct {
	Name string
	UUID rpc.UUID
}

// resourceCalls are the calls in which pools and networks differ.
type resourceCalls struct {
	active, autostart int32 // flags for list
	register          func(*rpc.Libvirt) (int32, error)
	list              func(api *rpc.Libvirt, flags int32) ([]resourceRef, error)
	describe          func(*rpc.Libvirt, resourceRef) (string, error)
}

const lifecycleEventID = 0

var poolCalls = resourceCalls{
	active:    int32(rpc.ConnectListStoragePoolsActive),
	autostart: int32(rpc.ConnectListStoragePoolsAutostart),
	register: func(api *rpc.Libvirt) (int32, error) {
		return api.ConnectStoragePoolEventRegisterAny(lifecycleEventID, nil)
	},
	list: func(api *rpc.Libvirt, flags int32) ([]resourceRef, error) {
		return refs(api.ConnectListAllStoragePools(1, rpc.ConnectListAllStoragePoolsFlags(flags)))
	},
	describe: func(api *rpc.Libvirt, ref resourceRef) (string, error) {
		return api.StoragePoolGetXMLDesc(rpc.StoragePool(ref), 0)
	},
}

var networkCalls = resourceCalls{
	active:    int32(rpc.ConnectListNetworksActive),
	autostart: int32(rpc.ConnectListNetworksAutostart),
	register: func(api *rpc.Libvirt) (int32, error) {
		return api.ConnectNetworkEventRegisterAny(lifecycleEventID, nil)
	},
	list: func(api *rpc.Libvirt, flags int32) ([]resourceRef, error) {
		return refs(api.ConnectListAllNetworks(1, rpc.ConnectListAllNetworksFlags(flags)))
	},
	describe: func(api *rpc.Libvirt, ref resourceRef) (string, error) {
		return api.NetworkGetXMLDesc(rpc.Network(ref), 0)
	},
}

func refs[T rpc.StoragePool | rpc.Network](listed []T, _ uint32, err error) ([]resourceRef, error) {
	all := make([]resourceRef, len(listed))
	for i, item := range listed {
		all[i] = resourceRef(item)
	}
	return all, err
}

// A resourceReader reads the pools or the networks of one connection. It asks for their XML each time, because they are
// few, and libvirt has no event for an edit of a running network. It decodes only what differs from the last time.
type resourceReader[Definition any] struct {
	request    sharedRequest[[]Resource[Definition]]
	registered atomic.Bool
	last       []Resource[Definition] // only the open request uses it
}

func (r *resourceReader[D]) read(ctx context.Context, c *Client, cn *conn, calls resourceCalls) ([]Resource[D], error) {
	request := r.request.ask(ctx, func() *request[[]Resource[D]] {
		return startRequest(c.options.Timeout, func() ([]Resource[D], error) {
			return call(context.Background(), cn, func(api *rpc.Libvirt) ([]Resource[D], error) { return r.list(api, cn, calls) })
		}, func(bool) {})
	})
	if !request.wait(ctx, request.stuck) {
		return nil, fmt.Errorf("libvirt did not answer: %w", cmp.Or(ctx.Err(), context.DeadlineExceeded))
	}
	return request.value, request.err
}

func (r *resourceReader[D]) list(api *rpc.Libvirt, cn *conn, calls resourceCalls) ([]Resource[D], error) {
	if !r.registered.Load() {
		_, err := calls.register(api) // if the driver is at fault, the listing says so
		r.registered.Store(err == nil)
	}
	all, err := calls.list(api, 0)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	active, err := calls.list(api, calls.active)
	if err != nil {
		return nil, err
	}
	autostart, err := calls.list(api, calls.autostart)
	if err != nil {
		return nil, err
	}

	var resources []Resource[D]
	for _, ref := range all {
		item := Resource[D]{
			Name: ref.Name, UUID: UUID(ref.UUID).String(),
			Active: slices.Contains(active, ref), Autostart: slices.Contains(autostart, ref),
		}
		item.xml, err = calls.describe(api, ref)
		switch item.Err = cn.translate(err); {
		case errors.Is(item.Err, ErrNotFound):
			continue
		case errors.Is(item.Err, ErrHungUp):
			return nil, err
		case item.Err == nil:
			item.Definition, item.Err = r.decode(item.xml)
		}
		resources = append(resources, item)
	}
	slices.SortFunc(resources, func(a, b Resource[D]) int { return cmp.Compare(a.Name, b.Name) })
	r.last = resources
	return resources, nil
}

func (r *resourceReader[D]) decode(text string) (*D, error) {
	for _, old := range r.last {
		if old.xml == text && old.Err == nil {
			return old.Definition, nil
		}
	}
	return decode[D](text)
}
