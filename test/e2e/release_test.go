package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"virtlet-agent/test/lab"
)

const releaseVersion = "v9.9.9"

// releaseRun runs a command on the real machine.
func releaseRun(t *testing.T, dir string, argv ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAKEFLAGS=")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, output)
	}
}

// releaseFiles holds what make dist has built, by name. It is built once for all tests.
var releaseFiles = struct {
	sync.Mutex
	byName map[string][]byte
}{}

// releaseDist returns a directory of the test's own with the files of a release.
func releaseDist(t *testing.T) string {
	t.Helper()
	releaseFiles.Lock()
	defer releaseFiles.Unlock()
	dist := t.TempDir()
	if releaseFiles.byName != nil {
		for name, data := range releaseFiles.byName {
			if err := os.WriteFile(filepath.Join(dist, name), data, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		return dist
	}
	releaseRun(t, lab.SourcePath(t, "."), "make", "dist", "VERSION="+releaseVersion, "DIST="+dist)
	entries, err := os.ReadDir(dist)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		if files[entry.Name()], err = os.ReadFile(filepath.Join(dist, entry.Name())); err != nil {
			t.Fatal(err)
		}
	}
	releaseFiles.byName = files
	return dist
}

func releaseCopy(t *testing.T, n *lab.Shell, from, to string) {
	t.Helper()
	data, err := os.ReadFile(from)
	if err != nil {
		t.Fatal(err)
	}
	n.WriteExecutable(to, string(data))
}

func releaseWorks(t *testing.T, n *lab.Node, agent string) {
	t.Helper()
	if got := n.Must(agent, "version"); !strings.Contains(got, releaseVersion) {
		t.Errorf("version: %s", got)
	}
	n.Env(emulated).Must(agent, "prepare")
	n.Must(agent, "check", "--only", "config,dirs,mounts,flexvolume")
}

func TestTheReleaseWorksWhereverItIsUnpacked(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithoutProduct)
	n.StartContainerd()
	dist := releaseDist(t)
	releaseRun(t, dist, "sha256sum", "--check", "--strict", "SHA256SUMS")

	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		name := "virtlet-agent-" + releaseVersion + "-linux-" + arch
		releaseRun(t, dist, "tar", "xf", name+".tar.gz")
		for _, program := range []string{"virtlet-agent", "flexvolume_driver", "virtlet-controller"} {
			f, err := elf.Open(filepath.Join(dist, name, program))
			if err != nil {
				t.Fatal(err)
			}
			if f.Machine != machine || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
				t.Errorf("%s of %s is not static, or is for %v", program, name, f.Machine)
			}
			_ = f.Close()
		}
		if driver, err := os.Stat(filepath.Join(dist, name, "flexvolume_driver")); err != nil || driver.Size() > 3e6 {
			t.Errorf("the driver of %s is over 3 MB (%v)", name, err)
		}
		read := func(file string) string {
			data, err := os.ReadFile(filepath.Join(dist, name, file))
			if err != nil {
				t.Fatal(err)
			}
			return string(data)
		}
		noticesWant(t, read(noticesFile), read)
		runWantText(t, read("deploy/helm/Chart.yaml"), "\nversion: "+releaseVersion[1:]+"\n", `appVersion: "`+releaseVersion+`"`)
	}

	name := "virtlet-agent-" + releaseVersion + "-linux-" + runtime.GOARCH
	releaseCopy(t, n.Shell, filepath.Join(dist, name+".tar.gz"), "/opt/some where/release.tar.gz")
	n.Sh(`cd "/opt/some where"; tar xf release.tar.gz; ln -s "$PWD/` + name + `/virtlet-agent" /tmp/link`)
	releaseWorks(t, n, "/tmp/link")

	releaseCopy(t, n.Shell, filepath.Join(dist, "virtlet-agent-"+releaseVersion+".oci.tar"), "/tmp/image.tar")
	n.Must("ctr", "images", "import", "--base-name", "localhost/virtlet-agent", "/tmp/image.tar")
	n.Sh(`mkdir /tmp/image; ctr images mount localhost/virtlet-agent:` + releaseVersion + ` /tmp/image
		cmp /tmp/image/` + noticesFile + ` "/opt/some where/` + name + `/` + noticesFile + `"`)
	n.Must("rm", installedDriver)
	n.Must("ctr", "run", "--rm", "--privileged", "--with-ns", "pid:/proc/1/ns/pid", "localhost/virtlet-agent:"+releaseVersion, "prepare", "/prepare-node.sh")
	n.Must(installedDriver, "init")
	runWantText(t, n.Must("ctr", "run", "--rm", "localhost/virtlet-agent:"+releaseVersion, "gate", "/virtlet-controller", "--version"), releaseVersion)
}

func TestMakeInstallGivesAWorkingAgent(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithoutProduct)
	root := t.TempDir()
	install := []string{"make", "install", "VERSION=" + releaseVersion, "BIN=" + t.TempDir(), "PREFIX=/opt/agent"}
	releaseRun(t, lab.SourcePath(t, "."), append(install, "DESTDIR="+t.TempDir())...)
	// As under sudo, with a Go that cannot run.
	releaseRun(t, lab.SourcePath(t, "."), append(install, "DESTDIR="+root, "SUDO_USER=someone", "GOROOT=/nowhere")...)
	for _, file := range []string{"bin/virtlet-agent", "bin/flexvolume_driver", "bin/virtlet-controller", "lib/systemd/system/virtlet-agent.service"} {
		releaseCopy(t, n.Shell, filepath.Join(root, "opt/agent", file), "/opt/agent/"+file)
	}
	releaseWorks(t, n, "/opt/agent/bin/virtlet-agent")
	runWantText(t, n.Must("/opt/agent/bin/virtlet-controller", "--version"), releaseVersion)
	n.Must("grep", "-x", "ExecStart=/opt/agent/bin/virtlet-agent run", "/opt/agent/lib/systemd/system/virtlet-agent.service")

	releaseRun(t, lab.SourcePath(t, "."), "make", "uninstall", "PREFIX=/opt/agent", "DESTDIR="+root)
	releaseRun(t, root, "sh", "-c", "! find . -type f | grep .")
}
