package e2e

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"virtlet-agent/test/lab"
)

// wantAllKept asserts that nothing which the last release had is gone.
func wantAllKept(t *testing.T, what string, released, now []string) {
	t.Helper()
	if len(released) == 0 {
		t.Errorf("the release has no %s", what)
	}
	if gone := slices.DeleteFunc(released, func(name string) bool { return slices.Contains(now, name) }); len(gone) > 0 {
		t.Errorf("these %s are gone: %q", what, gone)
	}
}

func allMatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheLastReleasesGoNamesAndReasonsStay(t *testing.T) {
	t.Parallel()
	released, now := lab.LastReleaseSource(t), lab.SourcePath(t, ".")
	wantAllKept(t, "exported names", exportedNames(t, released), exportedNames(t, now))

	reasons := func(root string) (names []string) {
		page, err := os.ReadFile(filepath.Join(root, "docs/checks.md"))
		if err != nil {
			t.Fatal(err)
		}
		for section := range strings.SplitSeq(string(page), "\n## ") {
			heading, table, _ := strings.Cut(section, "\n")
			for _, reason := range allMatches("(?m)^\\| `(\\w+)` \\|", table) {
				names = append(names, heading+" "+reason)
			}
		}
		return names
	}
	wantAllKept(t, "checks and reasons", reasons(released), reasons(now))
}

// exportedNames lists what other modules can import: declarations, methods and the fields of structs.
func exportedNames(t *testing.T, root string) (names []string) {
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"internal", "cmd", ".git"}, entry.Name()):
			return fs.SkipDir
		case filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, path), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		ast.FileExports(file)
		for _, declaration := range file.Decls {
			for _, name := range declaredNames(declaration) {
				names = append(names, filepath.Dir(path)+"."+name)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func declaredNames(declaration ast.Decl) (names []string) {
	var owner string
	ast.Inspect(declaration, func(node ast.Node) bool {
		var idents []*ast.Ident
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv != nil {
				owner = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*") + "."
			}
			if owner == "" || ast.IsExported(owner) {
				names = append(names, owner+node.Name.Name)
			}
			return false
		case *ast.FuncType:
			return false
		case *ast.TypeSpec:
			names, owner = append(names, node.Name.Name), node.Name.Name+"."
		case *ast.Field:
			idents = node.Names
		case *ast.ValueSpec:
			idents = node.Names
		}
		for _, ident := range idents {
			names = append(names, owner+ident.Name)
		}
		return len(idents) == 0
	})
	return names
}

// commandsAndFlags walks the help pages below a command.
func commandsAndFlags(sh *lab.Shell, command string) []string {
	help := sh.Sh(command + " --help")
	_, commands, _ := strings.Cut(help, "Available Commands:\n")
	commands, _, _ = strings.Cut(commands, "\n\n")
	names := []string{command}
	for _, flag := range allMatches(`(?m)^ +((?:-\w, )?--[\w-]+)`, help) {
		for spelling := range strings.SplitSeq(flag, ", ") {
			names = append(names, command+" "+spelling)
		}
	}
	for _, sub := range allMatches(`(?m)^  ([\w-]+)`, commands) {
		names = append(names, commandsAndFlags(sh, command+" "+sub)...)
	}
	return names
}

// jsonFields lists the path and the type of each value that a command prints, and its exit status.
func jsonFields(sh *lab.Shell, command string) []string {
	result := sh.Run("sh", "-c", "virtlet-agent "+command+" -o json")
	fields := sh.Stdin(result.Stdout).Must("jq", "-r", `paths(scalars) as $p | "\($p | map(strings) | join(".")) \(getpath($p) | type)"`)
	return append(strings.Split(fields, "\n"), fmt.Sprint("exit status ", result.Code))
}

// metricSeries lists each metric of the agent's own with the names of its labels.
func metricSeries(a *runAgent) []string {
	_, body := a.node.Get(a.url + "/metrics")
	body = regexp.MustCompile(`="(\\.|[^"\\])*"`).ReplaceAllString(body, "")
	return allMatches(`(?m)^(virtlet_agent_\S+) `, body)
}

func TestTheLastReleasesInterfacesAndPermissionsStillServe(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	old := n.InstallLastRelease()
	if old.Must("virtlet-agent", "version") == n.Must("virtlet-agent", "version") {
		t.Fatal("both shells have the same program")
	}
	wantAllKept(t, "commands and flags", commandsAndFlags(old, "virtlet-agent"), commandsAndFlags(n.Shell, "virtlet-agent"))

	// The release's own manifests give the account, its roles, the admission policy and the command line.
	api := n.StartAPI()
	api.CreateNode(lab.NodeName, "extraRuntime=virtlet")
	api.Apply(deployGen(old, "daemonset", "--taint", "--admission-policy", "--profile=libvirt"))
	n.Stdin(deployPod("agent", "serviceAccountName: virtlet-agent, nodeName: "+lab.NodeName+",")).
		Must("kubectl", "-n", "kube-system", "create", "-f", "-")
	account := "--kubeconfig=" + api.ServiceAccountKubeconfig("kube-system", "virtlet-agent", "--bound-object-kind=Pod", "--bound-object-name=agent")
	lab.Eventually(t, "the policy to take effect", func() bool {
		return strings.Contains(n.Run("kubectl", account, "label", "node", lab.NodeName, "a=b", "--dry-run=server").Stderr, "no label but")
	})
	args := strings.Fields(api.Kubectl("-n", "kube-system", "get", "daemonset", "virtlet-agent", "-o", "jsonpath={..containers[0].args[*]}"))
	args = slices.DeleteFunc(args, func(arg string) bool { return arg == "run" || strings.HasPrefix(arg, "--http-address") })
	args = append(args, account, runPatient, "--only=dirs,disk,libvirt.connection", "--node-name="+lab.NodeName)

	site := &runSite{t: t, node: n, sh: n.Shell, api: api, name: lab.NodeName}
	daemon := n.StartLibvirtd()
	var series [][]string
	for _, sh := range []*lab.Shell{old, n.Shell, old} { // the upgrade, and the way back
		a := runStart(n, sh, args...)
		site.await(runReady, corev1.ConditionTrue)
		site.awaitTaint(false)
		site.wantLabel("true")
		daemon.Kill()
		site.await("LibvirtProblem", corev1.ConditionTrue)
		site.awaitTaint(true)
		if !a.answers("/healthz") {
			t.Error("/healthz fails")
		}
		series = append(series, metricSeries(a))
		for _, command := range []string{"nodes", "check --profile libvirt --only dirs,disk,libvirt.connection " + runPatient} {
			wantAllKept(t, "fields of "+command, jsonFields(old, command), jsonFields(n.Shell, command))
		}
		a.stop(t)
		n.Must("virtlet-agent", "uninstall", "--all-nodes") // or the next agent would hold the recovery back for a while
		daemon = n.StartLibvirtd()
	}
	wantAllKept(t, "metrics", series[0], series[1])
	site.awaitEvent("LibvirtRefusing", 1)
}

func TestWhatOneReleaseStoredOpensInTheOther(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	old := n.InstallLastRelease()
	const log, lines = "/var/log/libvirt/qemu/vm.log", 200_000
	turns := []*lab.Shell{old, n.Shell, old, n.Shell}
	for i, writer := range turns[:3] {
		reader := turns[i+1]
		devices := fmt.Sprintf("loop*,it's $%d", i)
		writer.Env(emulated, "VIRTLET_RAW_DEVICES="+devices).Must("virtlet-agent", "prepare", runPatient)
		script := n.ReadFile("/var/lib/virtlet/config.sh")
		reader.Agent("check", "--profile=virtlet", "--only=config,flexvolume,kvm.device", runPatient).WantCode(t, 0)
		if reader.Env(emulated, "VIRTLET_RAW_DEVICES="+devices).Agent("prepare", "--only=config", runPatient).Get(t, "config.file").Repaired ||
			n.ReadFile("/var/lib/virtlet/config.sh") != script {
			t.Errorf("turn %d: the same settings gave another config.sh", i)
		}

		writer.Must("flexvolume_driver", "mount", volumeDir, volumeCeph)
		data := n.ReadFile(volumeData)
		n.Must("umount", volumeDir) // as a reboot does
		reader.Must("flexvolume_driver", "mount", volumeDir, volumeCeph)
		if now := n.ReadFile(volumeData); now != data {
			t.Errorf("turn %d: the volume was %s, and is %s", i, data, now)
		}
		if reply := reader.Must("flexvolume_driver", "unmount", volumeDir); n.Exists(volumeDir) {
			t.Errorf("turn %d: the volume is still there: %s", i, reply)
		}

		n.Sh(fmt.Sprintf("seq %d %d >>%s", i*lines+1, (i+1)*lines, log))
		a := runStart(n, writer, "--only=logs.size", "--log-max-size=1Mi", runPatient)
		a.Await("the archive", func() bool { return n.Exists(fmt.Sprintf("%s.%010d.gz", log, i+1)) })
		a.stop(t)
	}
	n.Sh(fmt.Sprintf(`seq %d >/tmp/want; { zcat %[2]s.*.gz; tr -d '\0' <%[2]s; } | cmp - /tmp/want`, 3*lines, log))
}
