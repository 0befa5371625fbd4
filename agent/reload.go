package agent

import (
	"context"
	"path/filepath"
	"time"

	"virtlet-agent/internal/host"
	"virtlet-agent/internal/watch"
)

// quiet is how long the configuration file must be left alone before it is read. An editor removes or empties it
// for a moment, and a site check that vanished for that moment would put a faulty node back in service.
const quiet = 300 * time.Millisecond

// followFile calls reload after each change to a file of the agent's own, and at each interval, until ctx ends.
func followFile(ctx context.Context, path string, interval time.Duration, reload func()) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	watcher, err := watch.New(host.Plain("/"))
	if err != nil {
		return err
	}
	timer := time.NewTimer(quiet) // the file may have changed since the command read it
	watcher.Follow(ctx, []string{path}, func(watch.Change) { timer.Reset(quiet) })
	go func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-timer.C:
				timer.Reset(interval)
				reload()
			}
		}
		watcher.Close()
	}()
	return nil
}
