package kube

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAHugeKubeconfigIsRefusedUnread(t *testing.T) {
	huge := filepath.Join(t.TempDir(), "huge")
	if err := errors.Join(os.WriteFile(huge, nil, 0o600), os.Truncate(huge, fileLimit+1)); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{huge: "larger than the limit", "/dev/zero": "a device", os.DevNull: "missing or empty"} {
		t.Setenv("KUBECONFIG", path)
		for _, flag := range []string{"", path} {
			if _, err := Connect(flag); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
