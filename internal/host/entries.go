package host

import (
	"errors"
	"io"
	"iter"
)

// Entries is Names for a directory that others can fill: it holds only a few names at a time. An error comes last.
func (d *Dir) Entries() iter.Seq2[string, error] {
	const batch = 1024
	return func(yield func(string, error) bool) {
		f, err := d.open()
		if err != nil {
			yield("", err)
			return
		}
		defer func() { _ = f.Close() }()
		for err == nil {
			var names []string
			names, err = f.Readdirnames(batch)
			for _, name := range names {
				if !yield(name, nil) {
					return
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			yield("", err)
		}
	}
}
