package host

import (
	"errors"
	"io"
)

// Tail reads the last bytes of a regular file, up to limit.
func (h *Host) Tail(path string, limit int64) (string, error) {
	f, err := h.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return "", err
	}
	buffer := make([]byte, min(size, limit))
	n, err := f.ReadAt(buffer, size-int64(len(buffer)))
	if errors.Is(err, io.EOF) { // it was rotated meanwhile
		err = nil
	}
	return string(buffer[:n]), err
}
