package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"runtime"
	"sync"

	"virtlet-agent/test/lab/internal/wire"
)

// The images that a cluster has. Nothing can be pulled there.
const (
	// AgentImage is built from the project's Dockerfile.
	AgentImage = "localhost/virtlet-agent:" + Version
	// ToolboxImage is busybox, and by default waits for SIGTERM. With the node's /usr
	// as a volume at /usr, it can also run the node's programs.
	ToolboxImage = "localhost/toolbox:lab"

	builderImage = "localhost/builder:lab"
)

// toolboxArchive returns the toolbox in the format of docker save, under a name and with an environment.
func toolboxArchive(t T, name, env string) []byte {
	t.Helper()
	root := tree{}
	root.busybox(t, "/bin")
	for _, dir := range []string{"sbin", "lib", "lib64"} {
		root.link("/"+dir, "usr/"+dir)
	}
	root.dir("/run")
	root.link("/var/run", "../run")
	root["/tmp"] = treeEntry{mode: fs.ModeDir | 0o777}
	root.file("/etc/passwd", []byte(wire.Passwd), 0o644)
	root.file("/etc/group", []byte(wire.Group), 0o644)
	return root.image(t, name, `"Env": [`+env+`], "Cmd": ["/bin/sh", "-c", "trap 'exit 0' TERM; sleep inf & wait"]`)
}

// image returns the tree in the format of docker save. config holds the members of the image's configuration.
func (tr tree) image(t T, name, config string) []byte {
	t.Helper()
	layer := tr.tar(t)
	archive := tree{}
	archive.file("/layer.tar", layer, 0o644)
	archive.file("/config.json", fmt.Appendf(nil, `{"os": "linux", "architecture": %q,
		"config": {%s},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}, "history": [{"created_by": "lab"}]}`,
		runtime.GOARCH, config, sha256.Sum256(layer)), 0o644)
	archive.file("/manifest.json", fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name), 0o644)
	return archive.tar(t)
}

func (tr tree) tar(t T) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range tr.paths() {
		entry := tr[name]
		header := tar.Header{Name: name[1:], Mode: int64(entry.mode.Perm())}
		switch entry.mode.Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, string(entry.data)
		default:
			header.Typeflag, header.Size = tar.TypeReg, int64(len(entry.data))
		}
		must(t, w.WriteHeader(&header))
		_, err := w.Write(entry.data[:header.Size])
		must(t, err)
	}
	must(t, w.Close())
	return archive.Bytes()
}

var agentArchive struct {
	sync.Mutex
	data []byte
}

// buildAgentArchive builds the project's Dockerfile, once per test process. It does so in
// a node of its own, so that buildah leaves no mount or storage on the real machine.
// The builder image is busybox, with the machine's Go toolchain and caches mounted into it.
func buildAgentArchive(t T) []byte {
	t.Helper()
	agentArchive.Lock()
	defer agentArchive.Unlock()
	if agentArchive.data != nil {
		return agentArchive.data
	}
	require(t, "cluster lab", "/usr/bin/buildah")
	for _, pkg := range append([]string{ControllerPackage}, productPackages...) { // This fills both caches, and reports errors more plainly.
		build(t, pkg)
	}

	options := nodeOptions{noProduct: true}
	options.Binds = []wire.Bind{{Source: SourcePath(t, "."), Target: "/context", ReadOnly: true}}
	command := []string{
		"buildah", "build", "--isolation=chroot", "--pull-never", "--tag=" + AgentImage,
		"--build-arg=BUILDER=" + builderImage, "--build-arg=VERSION=" + Version,
	}
	for _, variable := range []string{"GOROOT", "GOMODCACHE", "GOCACHE"} {
		dir, err := goEnv(variable)
		must(t, err)
		target := "/go/" + variable
		options.Binds = append(options.Binds, wire.Bind{Source: dir, Target: target, ReadOnly: variable != "GOCACHE"})
		command = append(command, "--volume="+target+":"+target)
	}
	n := newNode(t, options).Env("STORAGE_DRIVER=vfs")
	n.WriteFile("/etc/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	n.write("/tmp/builder.tar", toolboxArchive(t, builderImage,
		`"PATH=/go/GOROOT/bin:/bin", "GOMODCACHE=/go/GOMODCACHE", "GOCACHE=/go/GOCACHE", "GOPROXY=off", "GOTOOLCHAIN=local"`), 0o644)
	n.Must("buildah", "pull", "docker-archive:/tmp/builder.tar")
	n.Must(append(command, "/context")...)
	n.Must("buildah", "push", AgentImage, "docker-archive:/tmp/agent.tar:"+AgentImage)
	agentArchive.data = []byte(n.ReadFile("/tmp/agent.tar"))
	n.Sh("rm -rf /tmp/*.tar /var/lib/containers") // The node lasts as long as this test, and its files are memory.
	return agentArchive.data
}
