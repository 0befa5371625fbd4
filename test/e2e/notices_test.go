package e2e

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

const noticesFile = "THIRD_PARTY_NOTICES"

// noticesWant holds the notices against what the programs themselves say that they contain.
func noticesWant(t *testing.T, notices string, read func(program string) string) {
	t.Helper()
	list := []string{"list", "-m", "-f", "{{.Path}}@{{.Version}} {{.Dir}}"}
	for _, program := range []string{"virtlet-agent", "flexvolume_driver", "virtlet-controller"} {
		info, err := buildinfo.Read(strings.NewReader(read(program)))
		if err != nil {
			t.Fatalf("%s: %v", program, err)
		}
		if !strings.Contains(notices, info.GoVersion+": LICENSE ========\n\nCopyright") {
			t.Errorf("the licence of %s is missing", info.GoVersion)
		}
		for _, module := range info.Deps {
			list = append(list, module.Path)
		}
	}
	cmd := exec.CommandContext(t.Context(), "go", list...)
	cmd.Dir = lab.SourcePath(t, ".")
	modules, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %v: %v", list, err)
	}
	legal := regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)`)
	for line := range strings.Lines(string(modules)) {
		module, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
		entries, err := os.ReadDir(dir)
		if err != nil || !strings.Contains(notices, "== "+module+": ") {
			t.Errorf("%s has no notice (%v)", module, err)
		}
		for _, entry := range entries {
			if !legal.MatchString(entry.Name()) {
				continue
			}
			text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil || !strings.Contains(notices, module+": "+entry.Name()+" ========\n\n"+string(text)) {
				t.Errorf("%s of %s is missing (%v)", entry.Name(), module, err)
			}
		}
	}
	if !strings.Contains(notices, ": internal/go-xdr/LICENSE ==") {
		t.Error("the licence of the code that go-libvirt has taken from elsewhere is missing")
	}
}

func TestALibraryWithoutALicenceStopsTheRelease(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"notices.sh":    deploySource(t, "notices.sh"),
		"go.mod":        "module product\ngo 1.21\nrequire example.com/bare v1.0.0\nreplace example.com/bare => ./bare\n",
		"cmd/a/main.go": "package main\nimport _ \"example.com/bare\"\n",
		"bare/go.mod":   "module example.com/bare\n",
		"bare/NOTICE":   "This is no licence.\n",
		// Nor is this.
		"bare/license.go": "package bare\n",
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	output, err := exec.CommandContext(t.Context(), "sh", filepath.Join(dir, "notices.sh")).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "example.com/bare@v1.0.0 has no licence file") {
		t.Errorf("%v:\n%s", err, output)
	}
}
