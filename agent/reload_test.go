package agent

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAFileIsNotReadMidSaveThoughTheIntervalEndsBeforeTheEventComes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	var removed time.Time
	waited := make(chan time.Duration, 1)
	err := followFile(t.Context(), path, time.Microsecond, func() {
		if !removed.IsZero() {
			select {
			case waited <- time.Since(removed):
			default:
			}
			return
		}
		removed = time.Now()
		if err := os.Remove(path); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	if got := <-waited; got < quiet {
		t.Errorf("it was read %v after its removal", got)
	}
}
