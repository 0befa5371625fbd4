package e2e

import (
	"fmt"
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

const (
	installPluginDir = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	installedDriver  = installPluginDir + "/virtlet~flexvolume_driver/flexvolume_driver"
	shippedDriver    = lab.BinDir + "/flexvolume_driver"
	// olderDriver answers as Virtlet's own does.
	olderDriver = "#!/bin/sh\necho '{\"status\":\"Success\"}'\n"
)

func installDriver(n *lab.Node, args ...string) lab.Report {
	return n.InPod(lab.Pod{HostPID: true, Volumes: map[string]string{"/tmp": "/tmp"}}).Agent(append([]string{"prepare", "--only", "flexvolume"}, args...)...)
}

// wantInstalled asserts that the plugin directory holds the source, and nothing else.
func wantInstalled(t *testing.T, n *lab.Node, source string) {
	t.Helper()
	n.Must("cmp", source, installedDriver)
	if got := n.Sh("cd " + installPluginDir + "; find . -mindepth 1 -printf '%p %m\\n'"); got != "./virtlet~flexvolume_driver 755\n./virtlet~flexvolume_driver/flexvolume_driver 755" {
		t.Errorf("the plugin directory holds:\n%s", got)
	}
}

func TestPrepareUpgradesTheDriverEvenWhileItRuns(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	n.WriteExecutable(installedDriver, olderDriver)
	n.Agent("check", "--only", "flexvolume").Want(t, "flexvolume.driver", lab.Warn, "DriverAttachable")
	installDriver(n).Want(t, "flexvolume.driver", lab.OK, "")
	wantInstalled(t, n, shippedDriver)

	// A call that waits for its pod's lock keeps the old binary busy.
	n.Sh("mkdir -p /tmp/pod/volume; cp " + shippedDriver + " /tmp/newer; echo >>/tmp/newer")
	n.Start("flock", "--no-fork", "/tmp/pod", "sh", "-c", "echo held; exec sleep 600").AwaitOutput("held")
	n.Start(installedDriver, "unmount", "/tmp/pod/volume")
	installDriver(n, "--driver-source", "/tmp/newer").WantCode(t, 0)
	wantInstalled(t, n, "/tmp/newer")
}

func TestPrepareReplacesEveryKindOfBrokenDriver(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	installDriver(n).WantCode(t, 0)
	for script, evidence := range map[string]string{
		`rm $d`:                                   "there is no driver",
		`: >$d`:                                   "exec format error",
		`truncate -s 100000 $d`:                   "does not answer init",
		`chmod -x $d`:                             "not executable",
		`rm $d; mkfifo -m 755 $d`:                 "not a regular file",
		`rm $d; mkdir $d`:                         "not a regular file",
		`printf '#!/bin/sh\nsleep 600' >$d`:       "it hangs",
		`printf '#!/bin/sh\necho hello' >$d`:      "hello",
		`printf '#!/bin/sh\necho oops >&2' >$d`:   "stderr",
		`printf '#!/bin/sh\necho {}; exit 3' >$d`: "exit status 3",
		`printf '#!/bin/sh\nprintf "\33[2J"' >$d`: `\x1b[2J`,
	} {
		n.Env("d=" + installedDriver).Sh(script)
		n.Agent("check", "--only", "flexvolume").Want(t, "flexvolume.driver", lab.Fail, "", evidence)
		if evidence == "it hangs" {
			n.Sh("rm " + installedDriver) // to spare the wait; the repair is the same
		}
		installDriver(n).WantCode(t, 0)
		wantInstalled(t, n, shippedDriver)
	}
}

func TestASlowNodeDoesNotMakeAnIntactDriverBroken(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	for _, path := range []string{installedDriver, "/tmp/source"} {
		n.WriteExecutable(path, "#!/bin/sh\nsleep 600\n")
	}
	n.Agent("check", "--only", "flexvolume", "--driver-source", "/tmp/source", "--timeout", "1s").Want(t, "flexvolume.driver", lab.Unknown, "DeadlinePassed")
}

func TestAWorkingDriverIsNeverReplacedByOneThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	n.Sh("head -c 100000 " + shippedDriver + " >/tmp/cut")
	first := installDriver(n, "--driver-source", "/tmp/cut")
	first.WantCode(t, 1)
	first.Want(t, "flexvolume.driver", lab.Fail, "DriverSourceUnusable", "/tmp/cut does not answer init")
	n.Sh(`test -z "$(ls -A ` + installPluginDir + `)"`)

	installDriver(n).WantCode(t, 0)
	for _, source := range []string{"/tmp/cut", "/tmp/absent"} {
		upgrade := installDriver(n, "--driver-source", source)
		upgrade.WantCode(t, 0)
		upgrade.Want(t, "flexvolume.driver", lab.Warn, "DriverSourceUnusable", source)
		wantInstalled(t, n, shippedDriver)
	}
}

func TestAKillInMidCopyShowsKubeletNothingAndARerunHeals(t *testing.T) {
	t.Parallel()
	for name, visible := range map[string]string{"first install": "", "upgrade": olderDriver} {
		t.Run(name, func(t *testing.T) {
			n := patientNode(t)
			// Padding makes the copy last long enough to be hit.
			n.Sh("cp " + shippedDriver + " /tmp/big; truncate -s 60M /tmp/big")
			lab.Eventually(t, "a kill to land in the copy", func() bool {
				n.Sh("rm -rf " + installPluginDir)
				if visible != "" {
					n.WriteExecutable(installedDriver, visible)
				}
				return n.Env("part=" + installPluginDir + "/.virtlet~flexvolume_driver.staged/.flexvolume_driver.staged").Try(`
					rm -f /tmp/done
					(virtlet-agent prepare --only flexvolume --driver-source /tmp/big >/dev/null & echo $! >/tmp/pid; wait; touch /tmp/done) &
					until [ -s $part ] || [ -e /tmp/done ]; do :; done
					read pid </tmp/pid; kill -9 $pid; wait
					test $(stat -c %s $part) -lt $(stat -c %s /tmp/big)`)
			})
			if visible == "" {
				n.Sh(`test -z "$(ls ` + installPluginDir + `)"`)
			} else if got := n.ReadFile(installedDriver); got != visible {
				t.Errorf("kubelet sees %d bytes of a driver", len(got))
			}
			installDriver(n).WantCode(t, 0)
			wantInstalled(t, n, shippedDriver)
		})
	}
}

func TestAFullDiskIsNamedAndKeepsTheOldDriver(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	n.MountExt4(installPluginDir, 16)
	fill := "cd " + installPluginDir + "; cat /dev/zero >.filler 2>/dev/null || truncate -s -256K .filler; sync -f ."
	n.Sh(fill)
	full := installDriver(n)
	full.WantCode(t, 1)
	full.Want(t, "flexvolume.driver", lab.Fail, "DiskFull", "no space left on device")
	n.Sh(`test "$(ls -A ` + installPluginDir + `)" = .filler`)

	n.WriteExecutable(installedDriver, olderDriver)
	upgrade := installDriver(n)
	upgrade.WantCode(t, 0)
	upgrade.Want(t, "flexvolume.driver", lab.Warn, "DiskFull", "no space left on device")
	if n.ReadFile(installedDriver) != olderDriver {
		t.Error("the old driver was touched")
	}

	n.Sh("rm " + installPluginDir + "/.filler")
	installDriver(n).Want(t, "flexvolume.driver", lab.OK, "")
	wantInstalled(t, n, shippedDriver)
}

func TestAnUnusablePluginDirectoryNamesKubeletsSetting(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	n.MountTmpfs(installPluginDir, 16)
	for options, evidence := range map[string]string{"ro,exec": "read-only file system", "rw,noexec": "noexec"} {
		n.Sh("mount -o remount," + options + " " + installPluginDir)
		report := installDriver(n)
		report.WantCode(t, 1)
		if result := report.Want(t, "flexvolume.driver", lab.Fail, "PluginDirUnusable", evidence); !strings.Contains(result.Remedy, "--volume-plugin-dir") {
			t.Errorf("remedy: %s", result.Remedy)
		}
	}
	n.Sh("mount -o remount,rw,exec " + installPluginDir)
	installDriver(n).WantCode(t, 0)
	wantInstalled(t, n, shippedDriver)
}

func TestManyRunsAtOnceEndAsOneWould(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	var runs []*lab.Proc
	for range 6 {
		runs = append(runs, n.Env(emulated).Start("virtlet-agent", "prepare", "-o", "json"))
	}
	repairs := map[string]int{}
	for _, run := range runs {
		report := lab.ParseReport(t, run.Wait())
		report.WantCode(t, 0)
		for _, id := range []string{"config.file", "flexvolume.driver", "netns.dir"} {
			if report.Want(t, id, lab.OK, "").Repaired {
				repairs[id]++
			}
		}
	}
	if repairs["config.file"] != 1 || repairs["flexvolume.driver"] != 1 || repairs["netns.dir"] != 1 {
		t.Errorf("each repair should have been made once: %v", repairs)
	}
	wantInstalled(t, n, shippedDriver)
	n.Sh("test $(grep -c ' /run/netns ' /proc/1/mountinfo) = 1")
}

func TestTheDriverGoesWhereTheRunningKubeletLooks(t *testing.T) {
	t.Parallel()
	n := patientNode(t)
	// Discovery only reads a command line. The cluster lab has the real kubelet.
	n.Sh("cp /bin/dash /tmp/kubelet; mkfifo -m 666 /tmp/idle; mkdir -p /var/lib/kubelet/volumeplugins")
	start := func(shell *lab.Shell, flags ...string) {
		shell.Start(append([]string{"/tmp/kubelet", "-c", "echo up; read x </tmp/idle", "kubelet"}, flags...)...).AwaitOutput("up")
	}
	installDriver(n).Want(t, "flexvolume.driver", lab.OK, "", "/var/lib/kubelet/volumeplugins/", "no kubelet runs")

	start(n.User(lab.QEMUUser), "--volume-plugin-dir=/etc/not-roots")
	start(n.Shell, "--experimental-dockershim", "--volume-plugin-dir=/etc/not-the-kubelet")
	n.WriteFile("/etc/kubelet.yaml", "kind: KubeletConfiguration\r\nvolumePluginDir: /opt/overridden\r\n")
	n.WriteFile("/etc/kubelet.d/10-site.conf", `{"volumePluginDir": "/opt/plugins"}`)
	n.MountTmpfs("/data", 1)
	start(n.Shell, "--config", "/etc/kubelet.yaml", "--config-dir=/etc/kubelet.d", "--root-dir=/data/kubelet")
	report := n.InPod(lab.Pod{HostPID: true}).Agent("prepare", "--only", "flexvolume,mounts")
	report.Want(t, "flexvolume.driver", lab.OK, "", "/opt/plugins/virtlet~flexvolume_driver", "/etc/kubelet.d/10-site.conf")
	report.Want(t, "mounts.shared", lab.OK, "", "/data/kubelet/pods", "--root-dir")
	n.Sh(`test "$(findmnt -no PROPAGATION /data)" = shared; test ! -e /etc/not-roots; test ! -e /etc/not-the-kubelet`)

	n.Sh("chmod 600 /etc/kubelet.yaml")
	n.User(lab.Nobody).Agent("check", "--only", "flexvolume").Want(t, "flexvolume.driver", lab.Unknown, "NoPrivilege", "/etc/kubelet.yaml")
	n.User(lab.Nobody).Agent("check", "--only", "flexvolume", "--plugin-dir", "/opt/plugins").Want(t, "flexvolume.driver", lab.OK, "", "--plugin-dir")
}

func TestTheDriverStaysAttachableOnlyForAKubeletThatHasAttachedVolumes(t *testing.T) {
	t.Parallel()
	node := patientNode(t)
	node.Sh("cp /bin/dash /tmp/kubelet; mkfifo /tmp/ask /tmp/answer")
	const (
		mounts   = "/var/lib/kubelet/plugins/kubernetes.io/flexvolume/virtlet/flexvolume_driver/mounts"
		earlier  = "mkdir -p $mounts/disk; touch -d yesterday $mounts"
		recent   = "mkdir -p $mounts/disk; touch -d '1 minute' $mounts"
		emptied  = "mkdir -p $mounts; touch -d '1 minute' $mounts"
		attaches = "--enable-controller-attach-detach=false"
		ours     = "#!/bin/sh\nexec " + shippedDriver + " \"$@\"\n"
	)
	for name, c := range map[string]struct {
		old, volumes, flag string
		want               bool
	}{
		"Virtlet's driver, never used":             {olderDriver, "", attaches, false},
		"Virtlet's driver, in use":                 {olderDriver, earlier, attaches, true},
		"Virtlet's driver, between two volumes":    {olderDriver, emptied, attaches, true},
		"a lost driver, in use":                    {"", earlier, attaches, true},
		"a lost driver, where attaching can hang":  {"", earlier, "", false},
		"the agent's, after kubelet has restarted": {ours, earlier, attaches, false},
		"the agent's, copied over Virtlet's":       {ours, recent, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			n := node.For(t).Env("mounts="+mounts, "driver="+installedDriver)
			n.Sh("rm -rf $mounts " + installPluginDir)
			kubelet := n.Start("/tmp/kubelet", "-c", "echo up; read x </tmp/ask; $driver init >/tmp/answer; exit", "kubelet", c.flag)
			kubelet.AwaitOutput("up")
			n.Sh(c.volumes)
			if c.old != "" {
				n.WriteExecutable(installedDriver, c.old)
			}
			n.Agent("prepare", "--only", "flexvolume").Want(t, "flexvolume.driver", lab.OK, "")
			runWantText(t, n.Sh("echo >/tmp/ask; cat /tmp/answer"), fmt.Sprintf(`"attach":%v`, c.want))
			runWantText(t, n.Must(installedDriver, "init"), `"attach":false`)
			kubelet.Wait()
		})
	}
}
