package soak

import (
	"fmt"

	"virtlet-agent/test/lab"
)

var diskFaults = []*fault{
	{
		name: "the log disk is full", shows: statuses{"disk.space": lab.Fail}, upsets: []string{"logs.size"}, needs: []string{"logs.dirs"},
		inject: func(c *campaign) func() { return c.fill(logDisk) },
	},
	{
		name: "the state disk is full", shows: statuses{"disk.space": lab.Fail}, needs: []string{"config.file", "dirs.state"},
		inject: func(c *campaign) func() { return c.fill(stateDisk) },
	},
	{
		name: "the driver is lost on a full or read-only disk", shows: statuses{"flexvolume.driver": lab.Fail}, repair: "driver",
		inject: func(c *campaign) (heal func()) {
			c.agent.paused(func() {
				c.Must("rm", driverFile)
				heal = pick(c, c.fill, c.remountReadOnly)(pluginDisk)
			})
			return heal
		},
	},
	{
		name: "the state disk is read-only", shows: statuses{"dirs.state": lab.Fail, "disk.space": lab.Fail}, needs: []string{"config.file"},
		inject: func(c *campaign) func() { return c.remountReadOnly(stateDisk) },
	},
	{
		name: "the logs are read-only", shows: statuses{"logs.dirs": lab.Fail, "disk.space": lab.Fail}, upsets: []string{"logs.size"},
		inject: func(c *campaign) func() {
			// The kernel refuses to remount a disk that has writers, so a mount covers it.
			// That is made read-only elsewhere, where the agent cannot open a log in between.
			c.Sh(fmt.Sprintf("mkdir -p /mnt/ro; mount --bind -o ro %[1]s /mnt/ro; mount --bind /mnt/ro %[1]s; umount --lazy /mnt/ro", qemuLogs))
			return func() { c.Must("umount", "--lazy", qemuLogs) }
		},
	},
}

func (c *campaign) fill(disk string) (heal func()) {
	c.Sh(fmt.Sprintf("cd %s; fallocate -l 1G filler || true; cat /dev/zero >filler2 || true", disk))
	return func() { c.Must("rm", "-f", disk+"/filler", disk+"/filler2") }
}

func (c *campaign) remountReadOnly(disk string) (heal func()) {
	lab.Eventually(c.t, disk+" to have no writer", func() bool { return c.Try("mount -o remount,ro " + disk) })
	return func() { c.Must("mount", "-o", "remount,rw", disk) }
}
