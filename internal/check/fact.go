package check

import "context"

// A Fact is a reading that checks share, such as kubelet's flags or libvirt's domains. In the run command,
// a check that has read a fact runs again when the fact may have changed.
type Fact struct {
	// Wake says what can change the fact. Its field Every is not used.
	Wake Wake
}

type readerKey struct{}

// WithReader returns a context in which each Read is passed to note.
func WithReader(ctx context.Context, note func(context.Context, *Fact)) context.Context {
	return context.WithValue(ctx, readerKey{}, note)
}

// Watching reports whether a change of a fact would run the calling check again.
func Watching(ctx context.Context) bool { return ctx.Value(readerKey{}) != nil }

// Read says that the caller is about to read the fact.
func (f *Fact) Read(ctx context.Context) {
	if note, ok := ctx.Value(readerKey{}).(func(context.Context, *Fact)); ok {
		note(ctx, f)
	}
}
