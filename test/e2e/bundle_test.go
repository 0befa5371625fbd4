package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"virtlet-agent/test/lab"
)

// bundlePlants puts a secret, which begins with zz, into each place that a bundle reads or might.
const bundlePlants = `
echo '# vnc_password = "zzcomment"
spice_password = "zzspice"
chardev_tls_x509_secret_uuid = "zzunknown"' >>/etc/libvirt/qemu.conf
mkdir -p /etc/pki/libvirt/private /etc/libvirt/hooks
echo zzprivatekey | tee /etc/pki/libvirt/private/serverkey.pem /etc/libvirt/auth.conf /etc/libvirt/passwd.db /etc/libvirt/hooks/notes
echo "<secret><uuid>` + needsSecret + `</uuid></secret>" >/tmp/s.xml; printf zzcephkey >/tmp/key
virsh secret-define /tmp/s.xml; virsh secret-set-value ` + needsSecret + ` --plain --file /tmp/key
virsh qemu-monitor-command --hmp web 'info zzmonitor' || true
printf zzdisk | dd of=/var/lib/libvirt/images/web.img bs=1 seek=4096 conv=notrunc
ln -s /var/lib/libvirt/images/web.img /var/log/libvirt/qemu/link.log
ln -s /etc/libvirt/auth.conf /etc/libvirt/qemu/link.xml
echo 'login: zzconsole' | tee -a /var/lib/libvirt/images/web.console /var/log/libvirt/qemu/web-serial.log
echo '2026-01-01 00:00:00.000+0000: 1: error : x:1 : cannot open https://u:zzurl@host/a?sig=zzquery, token=zztoken' >>/var/log/libvirt/daemon.log
mkdir -p /srv/share; mount -t tmpfs //u:zzmount@server/share /srv/share
`

const bundleDevices = `<graphics type='vnc' passwd='zzvnc'><listen type='none'/></graphics></devices>
	<description>zzdescription</description><metadata><a:b xmlns:a="urn:a">zzmetadata</a:b></metadata>
	<sysinfo type='fwcfg'><entry name='opt/ignition'>zzuserdata</entry></sysinfo>
	<commandline xmlns="http://libvirt.org/schemas/domain/qemu/1.0">
	<arg value="-object"/><arg value="secret,id=s,data=zzobject"/><env name="API_KEY" value="zzenv"/></commandline>`

type bundleIndex struct {
	Files   []struct{ Name string }
	Missing []struct{ Name, Reason string }
}

// bundleUnpack returns the index, and all the files' text with their names.
func bundleUnpack(t *testing.T, sh *lab.Shell, archive string) (index bundleIndex, text string) {
	t.Helper()
	sh.Sh("rm -rf /tmp/bundle; mkdir /tmp/bundle; tar -xzf " + archive + " --strip-components=1 -C /tmp/bundle")
	if err := json.Unmarshal([]byte(sh.ReadFile("/tmp/bundle/index.json")), &index); err != nil {
		t.Fatal(err)
	}
	if found := sh.Sh("find /tmp/bundle -type f ! -name index.json | wc -l"); found != fmt.Sprint(len(index.Files)) {
		t.Errorf("the index lists %d of %s files", len(index.Files), found)
	}
	return index, sh.Sh("cd /tmp/bundle; grep -r '' .")
}

func TestABundleHasWhatAVendorNeedsAndNoSecret(t *testing.T) {
	t.Parallel()
	n := lab.NewNode(t, lab.WithFUSE)
	daemon := n.StartLibvirtd(lab.LibvirtOptions{
		DaemonConf: "log_outputs = \"1:file:/var/log/libvirt/daemon.log\"\nlog_filters = \"1:qemu.qemu_monitor 3:*\"",
	})
	n.DefineGuest("web")
	n.RedefineGuest("web", "</devices>", bundleDevices)
	n.Virsh("start", "web")
	n.Env("LIBVIRT_DEFAULT_URI=qemu:///system").Sh(bundlePlants)
	n.WriteFile("/etc/agent.yaml", "site: [{name: raid, command: [/bin/echo, zzargument]}]")
	sh := n.Env("CEPH_CINDER_KEYRING=zzvariable", "OS_PASSWORD=zzopenstack")
	const command = "virtlet-agent bundle --profile=libvirt --config=/etc/agent.yaml "
	wantNoSecret := func(t *testing.T, text string) {
		for line := range strings.Lines(text) {
			// The kernel's log is the real machine's.
			if strings.Contains(line, "zz") && !strings.HasPrefix(line, "./logs/kernel.log") ||
				strings.Contains(line, base64.StdEncoding.EncodeToString([]byte("zzcephkey"))) {
				t.Errorf("a secret: %s", line)
			}
		}
	}

	t.Run("of a healthy node", func(t *testing.T) {
		printed := sh.For(t).Sh(command + runPatient + " -f /tmp/b.tgz; stat -c %a /tmp/b.tgz")
		runWantText(t, printed, "not collected: logs/qemu/web-serial.log", "may be a guest's console", "\n600")
		_, text := bundleUnpack(t, n.For(t), "/tmp/b.tgz")
		wantNoSecret(t, text)
		runWantText(t, text, `./report.json:      "id": "libvirt.connection"`, "./libvirt/versions.txt:QEMU: ", "./libvirt/capabilities.xml:",
			`./libvirt/conf/qemu.conf:user = "libvirt-qemu"`, "/domains/web.xml:      <source file='/var/lib/libvirt/images/web.img'/>",
			"web: running (booted)", "./logs/qemu/web.log:  -machine pc-i440fx", "daemon.log:2026-01-01 00:00:00.000+0000: 1: error",
			"./host/mounts.txt:", "./host/links.txt:lo ", "./host/limits.txt:# /proc/sys/fs/aio-max-nr", "Max open files")

		before := n.Sh("cksum /tmp/b.tgz")
		if result := n.Run("virtlet-agent", "bundle", "-f", "/tmp/b.tgz"); result.Code != 2 || n.Sh("cksum /tmp/b.tgz") != before {
			t.Errorf("it has overwritten a file: %v", result)
		}
	})

	t.Run("from a pod, with libvirtd wedged and a mount hung", func(t *testing.T) {
		defer storageHang(n, "/var/log/libvirt/qemu")()
		daemon.Signal(syscall.SIGSTOP)
		archive := sh.For(t).InPod(lab.Pod{HostPID: true}).Run("virtlet-agent", "bundle", "--profile=libvirt", "-f", "-")
		n.WriteFile("/tmp/broken.tgz", archive.Stdout)
		index, text := bundleUnpack(t, n.For(t), "/tmp/broken.tgz")
		wantNoSecret(t, text)
		runWantText(t, text, "LibvirtWedged", "/running-domains/web.xml:", "./host/mounts.txt:")
		runWantText(t, fmt.Sprint(index.Missing), "libvirt/capabilities.xml", "logs/qemu/", "no answer from the file system at /var/log/libvirt/qemu")
	})
}
