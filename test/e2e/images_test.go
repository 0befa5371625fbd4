package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

const (
	imagesStore   = "/var/lib/virtlet/images"
	imagesVolumes = "/var/lib/virtlet/volumes"
)

// imagesWant asserts an exit status, and that the output has lines like these, whatever their spacing.
func imagesWant(t *testing.T, r lab.Result, code int, parts ...string) {
	t.Helper()
	output := regexp.MustCompile(` +`).ReplaceAllString(r.Stdout+r.Stderr, " ")
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Errorf("no %q in %v", part, r)
		}
	}
	if r.Code != code || strings.Contains(output, "hunter2") {
		t.Errorf("want exit status %d and no password, got %v", code, r)
	}
}

func TestDiskSpaceWarnsAndThenFails(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	n.Sh("mkdir -p /var/lib/virtlet /var/log; mount -t tmpfs -o size=10m,nr_inodes=200 tmpfs /var/lib/virtlet; mount -t ramfs ramfs /var/log")
	n.MountTmpfs("/var/lib/libvirt", 10)
	space := func(s *lab.Shell, flags ...string) lab.Report {
		return s.Agent(append([]string{"check", "--only=disk.space", "--timeout=1m"}, flags...)...)
	}

	r := space(n.Shell)
	r.Want(t, "disk.space", lab.OK, "", "10.0 MiB (100%) free for "+imagesStore+" and 1 more", "no stated size for /var/log")
	imagesWant(t, r.Result, 0, "disk_available_bytes", `"value": 10485760`)

	n.Sh("fallocate -l 9100K /var/lib/virtlet/a")
	space(n.Shell).Want(t, "disk.space", lab.OK, "")
	n.Sh("fallocate -l 200K /var/lib/virtlet/b")
	space(n.Shell).Want(t, "disk.space", lab.Warn, "DiskSpaceLow", imagesStore+", "+imagesVolumes)
	n.Sh("fallocate -l 880K /var/lib/virtlet/c")
	full := space(n.Shell).Want(t, "disk.space", lab.Fail, "DiskSpaceExhausted", imagesStore)
	n.Sh("fallocate -l 20K /var/lib/virtlet/d; chmod 700 /var/lib/virtlet")
	if fuller := space(n.User(lab.Nobody)).Get(t, "disk.space"); fuller.Message != full.Message || fuller.Reason != full.Reason {
		t.Errorf("fuller, and without root, the failure reads %+v, not %+v", fuller, full)
	}
	space(n.Shell, "--profile=libvirt").Want(t, "disk.space", lab.OK, "")

	n.Sh("cd /var/lib/virtlet; rm *; touch $(seq 185)")
	space(n.Shell).Want(t, "disk.space", lab.Warn, "DiskInodesLow")
	n.Sh("cd /var/lib/virtlet; touch $(seq 200) || true")
	space(n.Shell).Want(t, "disk.space", lab.Fail, "DiskInodesExhausted")
}

func TestImageStore(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	store := func(s *lab.Shell) lab.Report { return s.Agent("check", "--only=images.store", "--timeout=1m") }
	store(n.Shell).Want(t, "images.store", lab.OK, "", "images: 0")
	imagesWant(t, n.Run("virtlet-agent", "images", "list", "-o", "json"), 0, `"images": []`)

	daemon := n.StartLibvirtd()
	n.DefineGuest("web")
	uuid := n.Virsh("domuuid", "web")
	used, replaced := strings.Repeat("a1", 32), strings.Repeat("b2", 32)
	const pooled = "/var/lib/libvirt/images/0123456789abcdef0123456789abcdef01234567_cirros.img"
	n.Sh(fmt.Sprintf(`mkdir -p %[1]s/data %[1]s/links %[2]s; cd %[1]s
truncate -s 2M data/%[3]s data/%[4]s; echo x >data/part_123; truncate -s 3M %[6]s
ln -s ../data/%[3]s links/ubuntu%%18.04
qemu-img create -q -f qcow2 -F raw -b %[1]s/data/%[3]s %[2]s/virtlet_root_%[5]s
qemu-img create -q -f qcow2 -F raw -b %[1]s/data/%[4]s %[2]s/virtlet_root_departed
qemu-img create -q -f qcow2 %[2]s/virtlet-%[5]s-scratch 1M`, imagesStore, imagesVolumes, used, replaced, uuid, pooled))

	t.Run("a store in use is healthy in both layouts, and the list says who uses what", func(t *testing.T) {
		s := n.For(t)
		store(s).Want(t, "images.store", lab.OK, "", "images: 3 (7.0 MiB), disks backed by them: 2")
		imagesWant(t, s.Run("virtlet-agent", "images", "list", "--timeout=1m"), 0,
			"ubuntu/18.04 sha256:a1a1a1a1a1a1 2.0 MiB stored web (shutoff)\n",
			"- sha256:b2b2b2b2b2b2 2.0 MiB stored departed\n",
			"cirros.img "+pooled+" 3.0 MiB stored -\n", "part_123 2 B downloading -\n")

		var list struct {
			Images []struct {
				Names               []string
				Digest, Path, State string
				Size                int64
				UsedBy              []struct{ Disk, UUID, Domain, State string }
			}
		}
		if err := json.Unmarshal([]byte(s.InPod(lab.Pod{HostPID: true}).Must("virtlet-agent", "images", "list", "-o", "json", "--timeout=1m")), &list); err != nil || len(list.Images) != 4 {
			t.Fatalf("%+v, %v", list, err)
		}
		want := fmt.Sprintf("{[ubuntu/18.04] sha256:%[1]s %[2]s/data/%[1]s stored 2097152 [{%[3]s/virtlet_root_%[4]s %[4]s web shutoff}]}", used, imagesStore, imagesVolumes, uuid)
		if got := fmt.Sprint(list.Images[1]); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})

	t.Run("without libvirt the list shows UUIDs", func(t *testing.T) {
		daemon.Kill()
		imagesWant(t, n.For(t).Run("virtlet-agent", "images", "list"), 0, "stored "+uuid+"\n", "libvirt does not answer")
	})

	t.Run("a root disk must be qcow2 once it has been created", func(t *testing.T) {
		s := n.For(t)
		const disk = imagesVolumes + "/virtlet_root_wiped"
		s.Sh("touch -d '1 hour' " + disk + "; truncate -s 1M " + imagesVolumes + "/raw")
		store(s).Want(t, "images.store", lab.OK, "")
		for _, damage := range []string{"touch -d '1 hour ago' ", "truncate -s 1M "} {
			s.Sh(damage + disk)
			store(s).Want(t, "images.store", lab.Warn, "DiskHeaderUnreadable", disk+": it has no qcow2 header")
		}
		s.Must("rm", disk)
	})

	t.Run("settings that cannot be read are not taken for the defaults", func(t *testing.T) {
		s := n.For(t)
		s.Sh("mkdir -p /etc/virtlet/images; install -m 600 /dev/null /var/lib/virtlet/config.sh")
		report := s.User(lab.Nobody).Agent("check", "--only=images.store,images.translations", "--timeout=1m")
		report.Want(t, "images.store", lab.Unknown, "NoPrivilege", "config.sh")
		report.Want(t, "images.translations", lab.Unknown, "NoPrivilege", "config.sh")
		imagesWant(t, s.User(lab.Nobody).Run("virtlet-agent", "images", "resolve", "x"), 0, "settings are unknown")
		s.Must("rm", "/var/lib/virtlet/config.sh")
	})

	t.Run("what cannot be read is not called healthy", func(t *testing.T) {
		s := n.For(t)
		s.Sh("chmod 600 " + imagesVolumes + "/*")
		store(s.User(lab.Nobody)).Want(t, "images.store", lab.Unknown, "NoPrivilege")
		imagesWant(t, s.User(lab.Nobody).Run("virtlet-agent", "images", "list"), 2, "ubuntu/18.04", "incomplete")
	})

	t.Run("planted links, FIFOs and names neither hang the agent nor show it other files", func(t *testing.T) {
		s := n.For(t)
		s.Sh(fmt.Sprintf(`qemu-img create -q -f qcow2 -u -F raw -b /hunter2 /tmp/private 1M
cd %s; ln -s /tmp/private virtlet_root_link; mkfifo virtlet_root_fifo ../images/data/fifo
qemu-img create -q -f qcow2 -u -F raw -b https://user:hunter2@example.test/disk virtlet_root_remote 1M
ln -s ../data/%s "../images/links/$(printf 'red\033[31m\tx')"`, imagesVolumes, used))
		store(s).Want(t, "images.store", lab.OK, "")
		imagesWant(t, s.Run("virtlet-agent", "images", "list"), 0, `red\x1b[31m\tx, ubuntu/18.04`)
	})

	t.Run("each fault is named, and nothing is changed", func(t *testing.T) {
		s := n.For(t)
		s.Sh("touch -d '2 hours ago' " + imagesStore + "/data/part_123")
		store(s).Want(t, "images.store", lab.Warn, "DownloadAbandoned", "part_123")
		s.Sh("rm " + imagesStore + "/data/part_123; truncate -s 0 " + pooled + "; touch -d '2 hours ago' " + pooled)
		store(s).Want(t, "images.store", lab.Warn, "ImageEmpty", pooled)
		s.Sh("rm " + pooled + "; cd " + imagesStore + "/links; ln -s ../data/c3 fedora; ln -s /etc/passwd outside; touch plain")
		store(s).Want(t, "images.store", lab.Warn, "ImageLinkBroken", "(image fedora) points to ../data/c3, which is gone", "not into ../data", "plain is not a symbolic link")
		s.Must("rm", imagesStore+"/data/"+replaced)
		const state = "ls -lR --full-time /var/lib/virtlet"
		before := s.Sh(state)
		r := store(s)
		r.Want(t, "images.store", lab.Warn, "BackingFileMissing", "virtlet_root_departed is backed by "+imagesStore+"/data/"+replaced)
		imagesWant(t, s.Run("virtlet-agent", "images", "list"), 0, "- sha256:b2b2b2b2b2b2 - missing departed\n", "fedora sha256:c3 - missing -\n")
		if s.Sh(state) != before || strings.Contains(r.Stdout, `"repair"`) {
			t.Errorf("the store was changed, or would be: %v", r)
		}
	})
}

const imagesCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: virtletimagemappings.virtlet.k8s}
spec:
  group: virtlet.k8s
  scope: Namespaced
  names: {plural: virtletimagemappings, kind: VirtletImageMapping}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func imagesMapping(namespace, name, rule string) string {
	return fmt.Sprintf("---\n{apiVersion: virtlet.k8s/v1, kind: VirtletImageMapping, metadata: {namespace: %s, name: %s}, spec: {translations: [%s]}}", namespace, name, rule)
}

func TestImageTranslations(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t)
	const dir = "/etc/virtlet/images"
	resolve := func(s *lab.Shell, args ...string) lab.Result {
		return s.Run(append([]string{"virtlet-agent", "images", "resolve"}, args...)...)
	}
	inspect := func(s *lab.Shell, flags ...string) lab.Report {
		return s.Agent(append([]string{"check", "--only=images.translations"}, flags...)...)
	}
	const patient = "VIRTLET_AGENT_TIMEOUT=1m" // a busy machine's API server can miss the default
	plain := n.Env(patient, "KUBECONFIG=")

	inspect(plain).Want(t, "images.translations", lab.Skip, "")
	imagesWant(t, resolve(plain, "cirros"), 0, "URL https://cirros\n", "none matches", "no files were read")
	imagesWant(t, resolve(plain, "cirros", "--translations-dir=/typo"), 2, "/typo")

	// The layout in which kubelet mounts a ConfigMap.
	n.WriteFile(dir+"/..2026_01_01/images.yaml", `# BEGIN managed block
translations:
  - name: ubuntu/18.04
    url: https://images.example.test/bionic.img?sig=hunter2
  - regexp: 'centos/(\d+)-(\d+)'
    url: 'mirror.example.test/$1/CentOS-$1-$2.qcow2'
transports:
  "":
    proxy: "http://user:hunter2@proxy.example.test:3128"
`)
	n.Sh("cd " + dir + "; ln -s ..2026_01_01 ..data; ln -s ..data/images.yaml")

	t.Run("a mounted ConfigMap resolves by regexp and by name, under the node's settings", func(t *testing.T) {
		s := plain.For(t)
		inspect(s).Want(t, "images.translations", lab.OK, "", "rules: 2, documents: 1")
		imagesWant(t, resolve(s, "virtlet.cloud/centos/7-1809:latest"), 0,
			"URL https://mirror.example.test/7/CentOS-7-1809.qcow2\n", `images.yaml, rule 2, by regexp centos/(\d+)-(\d+)`, `Transport "", proxy http://***@proxy.example.test:3128`)
		imagesWant(t, resolve(s, "ubuntu/18.04", "-o", "json"), 0,
			`"url": "https://images.example.test/bionic.img?sig=***"`, `"rule": 1`, `"source": "`+dir+`/images.yaml"`, `"ambiguous": false`)

		s.WriteFile("/var/lib/virtlet/config.sh", "export IMAGE_REGEXP_TRANSLATION=''\nexport VIRTLET_DOWNLOAD_PROTOCOL=http\n")
		defer s.Must("rm", "/var/lib/virtlet/config.sh")
		imagesWant(t, resolve(s, "centos/7-1809"), 0, "URL http://centos/7-1809\n", "regexps are turned off")
	})

	t.Run("a broken file warns, and other images still resolve", func(t *testing.T) {
		s := plain.For(t)
		s.WriteFile(dir+"/broken", "translations:\n- name: a\n url: https://user:hunter2@example.test\n")
		defer s.Must("rm", dir+"/broken")
		r := inspect(s)
		r.Want(t, "images.translations", lab.Warn, "TranslationSkipped", dir+"/broken is skipped: line 2")
		imagesWant(t, r.Result, 0)
		imagesWant(t, resolve(s, "ubuntu/18.04"), 0, "bionic.img", "warning: "+dir+"/broken is skipped")
	})

	api := n.StartAPI()
	admin := n.Env(patient, "KUBECONFIG="+lab.AdminKubeconfig)
	inspect(admin).Want(t, "images.translations", lab.OK, "", "documents: 1, from "+dir+" and the cluster") // with no CRD
	api.Apply(imagesCRD)
	api.Kubectl("wait", "--for=condition=Established", "crd/virtletimagemappings.virtlet.k8s")

	t.Run("mappings count, and one that disagrees with a file makes the name ambiguous", func(t *testing.T) {
		s := admin.For(t)
		api.Apply(imagesMapping("default", "elsewhere", "{name: ubuntu/18.04, url: never.example.test}") + "\n" +
			imagesMapping("kube-system", "extra", "{name: centos/7-1809, url: 'https://user:hunter2@other.example.test/c7'}, {name: alpine, url: example.test/alpine}"))
		imagesWant(t, resolve(s, "alpine"), 0, "URL https://example.test/alpine\n", "VirtletImageMapping extra, rule 2, by name")
		imagesWant(t, resolve(s, "ubuntu/18.04"), 0, "bionic.img")
		imagesWant(t, resolve(s, "centos/7-1809"), 1, "is ambiguous", "https://***@other.example.test/c7", "CentOS-7-1809.qcow2")
		inspect(s).Want(t, "images.translations", lab.Warn, "TranslationAmbiguous", "centos/7-1809 is claimed by VirtletImageMapping extra, rule 1", "images.yaml, rule 2")
		api.Kubectl("-n", "kube-system", "delete", "virtletimagemapping", "extra")
	})

	t.Run("run asks for the mappings once, and rotates logs even if it is refused", func(t *testing.T) {
		for user, groups := range map[string][]string{"allowed": {"system:masters"}, "refused": nil} {
			s := logsShell(t, n)
			agent := s.Start(logsRun("--only=images.translations", "--timeout=1m", "--kubeconfig="+api.UserKubeconfig(user, groups...))...)
			for i := range 4 {
				s.Sh(logsLines(3000) + " >>" + logsQEMU + "/vm.log")
				agent.Await("an archive", func() bool { return logsArchives(s, logsQEMU+"/vm.log") > i })
			}
			if user == "refused" {
				agent.AwaitOutput("lacks the permission to list virtletimagemappings")
			}
			lists := 0
			agent.Await("the request", func() bool {
				for _, request := range api.Requests(user) {
					if request.Object.Resource == "virtletimagemappings" {
						lists++
					}
				}
				return lists > 0
			})
			if agent.Kill(); lists != 1 {
				t.Errorf("%s listed the mappings %d times", user, lists)
			}
		}
	})

	t.Run("an API that is down is a warning, and the files are still checked", func(t *testing.T) {
		s := admin.For(t)
		api.Stop()
		s.WriteFile(dir+"/typo", "translations: [{name: a, url: example.test/a, transprot: x}]")
		inspect(s).Want(t, "images.translations", lab.Warn, "", "read the VirtletImageMappings", `"transprot" is unknown`)
		imagesWant(t, resolve(s, "ubuntu/18.04"), 2, "read the VirtletImageMappings")
	})
}
