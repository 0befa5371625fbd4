package lab

import (
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"virtlet-agent/test/lab/internal/wire"
)

// lastRelease is the commit that was last released.
const lastRelease = "1acdbad"

// LastReleaseDir holds that release's programs, after InstallLastRelease.
const LastReleaseDir = "/opt/last-release"

// LastReleaseSource returns a directory with the last release's source, and its programs under bin.
// They come from the repository's history, so the test is skipped in a copy without that.
func LastReleaseSource(t T) string {
	t.Helper()
	root := SourcePath(t, ".")
	if exec.Command("git", "-C", root, "cat-file", "-e", lastRelease+"^{commit}").Run() != nil {
		t.Skipf("this copy of the repository lacks the commit %s", lastRelease)
	}
	dir := cachePath("release-" + lastRelease)
	must(t, os.MkdirAll(dir, 0o755))
	lock, err := os.Open(dir)
	must(t, err)
	defer lock.Close()
	must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if installed(filepath.Join(dir, "bin")) {
		return dir
	}
	cmd := exec.Command("bash", "-eo", "pipefail", "-c", `git -C "$0" archive $1 | tar -x
		CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$1" -o bin.new/ ./cmd/...
		mv bin.new bin`, root, lastRelease)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("the last release does not build (%v):\n%s", err, output)
	}
	return dir
}

// InstallLastRelease returns a copy of the shell whose virtlet-agent and flexvolume_driver are the last release's.
func (s *Shell) InstallLastRelease() *Shell {
	s.t.Helper()
	for _, name := range []string{"virtlet-agent", "flexvolume_driver"} {
		data, err := os.ReadFile(filepath.Join(LastReleaseSource(s.t), "bin", name))
		must(s.t, err)
		s.write(filepath.Join(LastReleaseDir, name), data, 0o755)
	}
	released := s.Env("PATH=" + LastReleaseDir + ":" + wire.Path)
	released.wrapper = []string{"env"} // a lab looks for programs on its own PATH
	return released
}

// ImportLastRelease gives the cluster an image of the last release's programs, under the name in that release's manifest.
func (c *Cluster) ImportLastRelease() {
	c.t.Helper()
	root := tree{}
	for _, name := range []string{"virtlet-agent", "flexvolume_driver"} {
		root.copy(c.t, filepath.Join(LastReleaseSource(c.t), "bin", name), "/"+name)
	}
	image := root.image(c.t, "docker.io/library/virtlet-agent:dev", `"Entrypoint": ["/virtlet-agent"]`)
	c.Stdin(string(image)).Must("ctr", "--namespace=k8s.io", "images", "import", "-")
}
