package loop

import (
	"context"
	"slices"
	"sync"
	"time"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/watch"
)

// armTimeout is how long the first pass waits for the shared paths to be watched.
const armTimeout = 250 * time.Millisecond

// watched returns copies of the checks that watch their paths before each look.
// As a part of the inspection, that comes under its deadline.
func (l *Loop) watched(checks []*check.Check) []*check.Check {
	checks = slices.Clone(checks)
	for i, c := range checks {
		if c.Wake.Paths == nil && !c.Wake.Mounts {
			continue
		}
		w := l.config.Watcher.Watch(c.Wake.Mounts, func(change watch.Change) { l.wake(l.woken[c.ID], change, settle) })
		if c.Wake.Paths == nil {
			continue
		}
		watching := *c
		watching.Inspect = func(ctx context.Context) check.Result {
			w.Arm(c.Wake.Paths(ctx))
			return c.Inspect(ctx)
		}
		checks[i] = &watching
	}
	return checks
}

func (l *Loop) wake(tasks []*task, change watch.Change, delay time.Duration) {
	l.update(func(now time.Time) {
		for _, t := range tasks {
			if change == watch.Entries {
				t.wake(&t.idle, now, delay)
			} else {
				t.wake(&t.urgent, now, delay)
			}
		}
	})
}

func (l *Loop) forwardSignals(ctx context.Context, wg *sync.WaitGroup) {
	for _, c := range slices.Concat(l.config.Selection.Checks, l.config.Selection.Supporting) {
		if c.Wake.Signal == nil {
			continue
		}
		wg.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case _, open := <-c.Wake.Signal:
					if !open {
						return
					}
					l.wake(l.woken[c.ID], watch.Path, 0)
				}
			}
		})
	}
}

// watchShared wakes every check when a shared path changes.
func (l *Loop) watchShared(ctx context.Context) {
	if len(l.config.Shared) == 0 {
		return
	}
	select {
	case <-l.config.Watcher.Follow(ctx, l.config.Shared, func(change watch.Change) { l.wake(l.tasks, change, settle) }):
	case <-time.After(armTimeout):
	}
}
