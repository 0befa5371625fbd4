// Package cri follows the chain by which a VM pod reaches Virtlet: kubelet, the
// CRI proxy, the proxy's primary runtime, and Virtlet itself.
package cri

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/env"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/kubelet"
)

// patience is how long a socket may take. Silence fails the node, so it is
// longer than the engine's deadline, which a busy node can miss.
const patience = 5 * time.Second

// Checks returns the package's checks. None needs another, so that one pass
// names every broken link.
func Checks(e *env.Env) []*check.Check {
	seen := &lastKubelet{env: e}
	return []*check.Check{kubeletCheck(e, seen), proxyCheck(e, seen), virtletCheck(e, seen)}
}

// lastKubelet keeps the checks going once a kubelet has been seen. To skip them
// when it ends would clear their faults, of which its end is often the result.
type lastKubelet struct {
	env  *env.Env
	last atomic.Pointer[kubelet.Kubelet]
}

// with makes an inspection apply only where a kubelet runs, has run, or is meant to.
// In the last case it gets no kubelet.
func (l *lastKubelet) with(inspect func(ctx context.Context, k *kubelet.Kubelet, running bool) check.Result) func(context.Context) check.Result {
	return func(ctx context.Context) check.Result {
		if !l.env.Host.Live() {
			return check.NotLive()
		}
		k, err := l.env.Kubelet(ctx)
		if err != nil {
			return check.CannotLook(err)
		}
		if k != nil {
			l.last.Store(k)
			return inspect(ctx, k, true)
		}
		if k = l.last.Load(); k != nil {
			return inspect(ctx, k, false)
		}
		if kubeletSign(ctx, l.env) != "" {
			return inspect(ctx, nil, false)
		}
		return check.Skip("no kubelet runs")
	}
}

// sameSocket compares two endpoints, of which one often goes through the link /var/run.
func sameSocket(h *host.Host, a, b string) bool {
	resolve := func(endpoint string) string {
		path := strings.TrimPrefix(endpoint, "unix://")
		if resolved, err := h.Resolve(path); err == nil {
			return resolved
		}
		return path
	}
	return resolve(a) == resolve(b)
}

// An identity tells a process from a later one with the same PID.
type identity struct {
	pid     int
	started string // in clock ticks since boot
}

// identify returns the zero identity for a process that has exited.
func identify(p host.Process) (identity, error) {
	fields, err := p.Stat()
	if host.Gone(err) {
		return identity{}, nil
	} else if err != nil {
		return identity{}, err
	}
	const state, startTime = 0, 19
	if len(fields) <= startTime || fields[state] == "Z" {
		return identity{}, nil
	}
	return identity{p.PID, fields[startTime]}, nil
}
