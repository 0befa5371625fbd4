// Package loop decides when each check runs.
package loop

import (
	"context"
	"slices"
	"sync"
	"time"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/watch"
)

// Config is what a Loop is made from.
type Config struct {
	Selection check.Selection
	Timeout   time.Duration
	Host      check.Host
	// Interval is the longest that a check goes without running.
	Interval time.Duration
	Watcher  *watch.Watcher
	// Shared are host paths on which every check depends.
	Shared []string

	// Report gets each result that counts, one at a time. It must not block.
	Report func(check.Result)
	// PassEnded is called when the checks that were started together have all reported.
	PassEnded func()
}

// A Loop runs checks when they are woken. It never touches the host itself, so
// nothing there can make it hang.
type Loop struct {
	config Config
	engine *check.Engine
	tasks  []*task
	// woken gives the tasks that a check's events wake: its own or, for a
	// supporting check, those that need it.
	woken map[string][]*task

	nudge chan struct{}
	ping  chan struct{}
	ready chan struct{}

	mu     sync.Mutex // guards the tasks
	passes int
}

// New returns a loop that has not looked at anything yet.
func New(config Config) *Loop {
	l := &Loop{
		config: config, woken: map[string][]*task{},
		nudge: make(chan struct{}, 1), ping: make(chan struct{}), ready: make(chan struct{}),
	}
	for _, c := range config.Selection.Checks {
		t := newTask(c)
		l.tasks = append(l.tasks, t)
		l.subscribe(t, c)
	}
	l.engine = check.NewEngine(check.Selection{
		Checks:     l.watched(config.Selection.Checks),
		Supporting: l.watched(config.Selection.Supporting),
	}, config.Timeout, config.Host)
	return l
}

func (l *Loop) subscribe(t *task, c *check.Check) {
	l.woken[c.ID] = append(l.woken[c.ID], t)
	if c.Wake.Every > 0 && (t.every == 0 || c.Wake.Every < t.every) {
		t.every = c.Wake.Every
	}
	t.follows = slices.Concat(t.follows, c.Needs, c.After)
	for _, need := range l.config.Selection.Supporting {
		if slices.Contains(c.Needs, need.ID) {
			l.subscribe(t, need)
		}
	}
}

// Run drives the checks until ctx ends. What they say after that is not reported.
func (l *Loop) Run(ctx context.Context) {
	var wg sync.WaitGroup
	l.forwardSignals(ctx, &wg)
	l.watchShared(ctx)

	timer := time.NewTimer(0)
	var sweep time.Time
	for ctx.Err() == nil {
		// All checks are swept together, so that they share what they read.
		all := !time.Now().Before(sweep)
		if all {
			sweep = time.Now().Add(l.config.Interval)
		}
		ids, pass, next := l.take(all, sweep)
		if len(ids) > 0 {
			wg.Go(func() { l.runPass(ctx, ids, pass) })
		}
		timer.Reset(time.Until(next))
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-l.nudge:
		case <-l.ping:
		}
	}
	// Not deferred, or a panic would wait here unseen. The engine soon gives up on a check that ignores ctx.
	wg.Wait()
}

// take starts the tasks that are due, and says when the next is, but no later than limit.
func (l *Loop) take(all bool, limit time.Time) (ids []string, pass int, next time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, next := time.Now(), limit
	for _, t := range l.tasks {
		switch {
		case t.pass != 0:
		case all || !t.due.IsZero() && t.due.Sub(now) <= together:
			ids = append(ids, t.id)
			t.start(l.passes+1, now)
		case !t.due.IsZero() && t.due.Before(next):
			next = t.due
		}
	}
	if len(ids) > 0 {
		l.passes++
	}
	return ids, l.passes, next
}

func (l *Loop) runPass(ctx context.Context, ids []string, pass int) {
	l.engine.Run(ctx, check.Pass{
		IDs: ids,
		MayRepair: func(found check.Result) bool {
			l.reportUnlessRepaired(ctx, found)
			return ctx.Err() == nil
		},
		Report: func(r check.Result) {
			if ctx.Err() == nil {
				l.finish(r, pass)
			}
		},
	})
	if ctx.Err() != nil {
		return
	}
	l.config.PassEnded()
	if pass == 1 {
		close(l.ready)
	}
}

// reportUnlessRepaired reports a new fault whose repair is slow, or waits for its
// lock. One that is repaired at once must not take the node out of service.
func (l *Loop) reportUnlessRepaired(ctx context.Context, found check.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.woken[found.ID][0]
	if found.Status != check.StatusFail || t.status == check.StatusFail {
		return
	}
	found.Duration, t.repairing = quickRepair, &found
	time.AfterFunc(quickRepair, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if t.repairing == &found && ctx.Err() == nil {
			l.config.Report(found)
		}
	})
}

func (l *Loop) finish(r check.Result, pass int) {
	l.update(func(now time.Time) {
		if changed := l.woken[r.ID][0].finish(r, pass, now); changed {
			for _, t := range l.tasks {
				// One in the same pass has been waiting for this result.
				if t.pass != pass && slices.Contains(t.follows, r.ID) {
					t.dueBy(now)
				}
			}
		}
		if !r.Tentative {
			l.config.Report(r)
		}
	})
}

// update changes the tasks, and has the loop look at them again.
func (l *Loop) update(change func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(time.Now())
	select {
	case l.nudge <- struct{}{}:
	default:
	}
}

// Alive reports whether the loop makes a whole turn before ctx ends.
func (l *Loop) Alive(ctx context.Context) bool {
	for range 2 { // the first ping starts a turn, and the second shows that it ended
		select {
		case l.ping <- struct{}{}:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// Ready reports whether the first pass is done.
func (l *Loop) Ready() bool {
	select {
	case <-l.ready:
		return true
	default:
		return false
	}
}
