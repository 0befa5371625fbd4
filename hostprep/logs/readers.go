package logs

import (
	"cmp"
	"slices"
	"time"

	"virtlet-agent/internal/check"
)

// readerPoll is how often a rotation that is held back looks at its readers.
const readerPoll = time.Second

var readerLag = &check.Threshold{
	Name: "reader-lag", Unit: check.Seconds, Default: "30s",
	Help: "how far a reader may lag behind a log's writer, and still hold back its rotation",
}

// A reader is a process that has a log open for reading.
type reader struct {
	name     string
	position int64
}

// A checkpoint is the size that a log had at some time. Readers that keep up pass it within readerLag.
type checkpoint struct {
	size int64
	time time.Time
}

// slowest returns the slowest of the readers that keep up, and moves the checkpoint once all have passed it.
// free is the disk's free space: the log must not fill the disk while it waits.
func (c *checkpoint) slowest(readers []reader, at layout, free int64, now time.Time, lag time.Duration) (reader, bool) {
	// One in the hole at the head has already missed lines.
	readers = slices.DeleteFunc(slices.Clone(readers), func(r reader) bool {
		return r.position < at.start || at.size-r.position > free
	})
	behind := func(r reader) bool { return r.position < c.size }
	if !slices.ContainsFunc(readers, behind) {
		*c = checkpoint{size: at.size, time: now}
	} else if now.Sub(c.time) > lag {
		readers = slices.DeleteFunc(readers, behind)
	}
	if len(readers) == 0 {
		return reader{}, false
	}
	return slices.MinFunc(readers, func(a, b reader) int { return cmp.Compare(a.position, b.position) }), true
}
