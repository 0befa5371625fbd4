package cni

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"virtlet-agent/internal/host"
	"virtlet-agent/internal/memo"
)

// absentBridges names the bridges that an ADD would create. No DEL removes them.
func absentBridges(h *host.Host, n *network) (absent []string, err error) {
	err = h.Enter(func() error {
		for _, s := range n.steps() {
			if s.Type != "bridge" {
				continue
			}
			name := s.bridgeName()
			if _, err := netlink.LinkByName(name); isNotFound(err) {
				absent = append(absent, name)
			}
		}
		return nil
	})
	return absent, err
}

// absentVLANGateway names a VLAN's gateway interface that an ADD would create, if
// there is one. No DEL removes it, and it would keep its route and the bridge.
func absentVLANGateway(h *host.Host, n *network) (absent string, err error) {
	for _, s := range n.steps() {
		if s.Type != "bridge" || s.VLAN == 0 || !s.isGateway() {
			continue
		}
		name := fmt.Sprintf("%s.%d", s.bridgeName(), s.VLAN)
		err := h.Enter(func() error {
			_, err := netlink.LinkByName(name)
			return err
		})
		if isNotFound(err) {
			return name, nil
		} else if err != nil {
			return "", fmt.Errorf("look for the interface %s: %w", name, err)
		}
	}
	return "", nil
}

// removeIdleBridge removes a bridge that the probe caused to exist, unless a pod
// has joined it or may be about to. The kernel cannot delete on a condition, so
// the ports are looked at last, and any doubt keeps the bridge.
func removeIdleBridge(ctx context.Context, h *host.Host, name string) error {
	processes, err := h.Processes(memo.With(ctx, new(memo.Scope)))
	if err != nil || slices.ContainsFunc(processes, isRunningBridgePlugin) {
		return err
	}
	err = h.Enter(func() error {
		bridge, err := netlink.LinkByName(name)
		if err != nil || bridge.Type() != "bridge" {
			return err
		}
		links, err := netlink.LinkList()
		isPort := func(l netlink.Link) bool { return l.Attrs().MasterIndex == bridge.Attrs().Index }
		if err != nil || slices.ContainsFunc(links, isPort) {
			return err
		}
		return netlink.LinkDel(bridge)
	})
	if err != nil && !isNotFound(err) && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("remove the bridge %s: %w", name, err)
	}
	return nil
}

func isRunningBridgePlugin(p host.Process) bool {
	if p.Name != "bridge" {
		return false
	}
	status, err := p.Status()
	return err == nil && status.State != "Z"
}

func isNotFound(err error) bool {
	_, ok := errors.AsType[netlink.LinkNotFoundError](err)
	return ok
}
