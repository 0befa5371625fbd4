package startup

import (
	"os"
	"strings"
	"testing"
	"time"

	"virtlet-agent/internal/fixture"
	"virtlet-agent/internal/libvirt"
)

func TestAnEditCountsFromTheDriversLockOrElseFromTheStartOfTheProcess(t *testing.T) {
	h := fixture.New(t, "libvirt", fixture.Files{
		"/proc/uptime": "9000.00 0", "/proc/40/stat": "40 (libvirtd) S" + strings.Repeat(" 0", 19), libvirt.QEMUConf: "",
	})
	h.AddProcess(40, "/usr/sbin/libvirtd")
	d := libvirt.Daemon{Process: h.Host.Process(40), OnHost: true}
	if !EditedSince(h.Host, d, libvirt.QEMUConf) {
		t.Error("a file that is newer than a daemon without a lock is not taken for edited")
	}
	h.Write(fixture.Files{libvirt.DriverLock: "40"})
	if err := os.Chtimes(h.Path(libvirt.DriverLock), time.Time{}, time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	if EditedSince(h.Host, d, libvirt.QEMUConf) {
		t.Error("a file that a script wrote before it became the daemon is taken for edited")
	}
}

func TestAnAccountIsMissingOnlyIfTheFilesHaveThemAll(t *testing.T) {
	for switches, want := range map[string]int{"passwd: files\n": 1, "passwd: files sss\n": 0} {
		h := fixture.New(t, "libvirt", fixture.Files{
			"/etc/nsswitch.conf": switches, "/etc/passwd": "qemu:x:107:107::/:\n", libvirt.QEMUConf: "user = 'nova'\nswtpm_user = 'qemu'\n",
		})
		if found, err := HostLaunch(h.Host).Obstacles(); len(found) != want || err != nil {
			t.Errorf("with %q: %v, %v", switches, found, err)
		}
	}
}
