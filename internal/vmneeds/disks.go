package vmneeds

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/definition"
	"virtlet-agent/internal/env"
	"virtlet-agent/internal/libvirt"
	"virtlet-agent/internal/profile"
	"virtlet-agent/internal/qcow2"
	"virtlet-agent/internal/reach"
)

// chainLimit is libvirt's own, for the images below a disk.
const chainLimit = 200

var (
	diskReasons = fileReasons{
		missing: check.Reason{
			Name: "DiskMissing", Status: check.StatusWarn, Settle: replaceTime,
			Means:  "a disk of some VMs, an image that it is backed by, or its pool does not exist",
			Remedy: "restore it, or mount the storage that holds it; until then, do not stop a VM that still runs",
		},
		unusable: check.Reason{
			Name: "DiskUnusable", Status: check.StatusWarn, Settle: replaceTime,
			Means:  "QEMU's user cannot reach or write such an image, or its pool is not active",
			Remedy: "remove the obstacle that the message names",
		},
	}
	chainBroken = check.Reason{
		Name: "DiskChainBroken", Status: check.StatusWarn, Settle: replaceTime,
		Means:  "an image is not in the format that is stated for it, or libvirt would refuse its backing chain",
		Remedy: "compare the VM's definition with `qemu-img info --force-share --backing-chain`, and correct the one that is wrong",
	}
)

func disks(e *env.Env) *check.Check {
	var last headers
	return surveying(e, &check.Check{
		ID:     "vms.disks",
		Passes: "QEMU can reach each VM's disks, and the images that they are backed by",
		Why: "A VM runs on with a file that has been deleted or locked away, and then does not start or migrate. " +
			"The agent reads only the header of a file that is stated to be qcow2, and never opens a block device.",
		Reasons: []check.Reason{diskReasons.missing, diskReasons.unusable, chainBroken},
	}, func(ctx context.Context, s *survey) string {
		pools, err := e.Pools(ctx)
		if err != nil {
			s.addOfNode(check.CannotLook(err))
			return ""
		}
		d := diskSurvey{survey: s, pools: pools, known: last, read: headers{}}
		for _, vm := range s.vms {
			running := definition.Disks(vm.Live, pools)
			for _, disk := range definition.Disks(vm.Next, pools) {
				// libvirt has read the chain of a disk that is in use.
				if i := slices.IndexFunc(running, func(r definition.Disk) bool { return sameImage(r, disk) }); i >= 0 {
					disk.Layers, disk.Complete = running[i].Layers, running[i].Complete
				}
				d.inspect(ctx, vm, disk)
			}
		}
		last = d.read
		return counted(d.images, "no VM has a disk that is a file or a device", "images that QEMU can reach")
	})
}

func sameImage(a, b definition.Disk) bool {
	return a.Layers[0].Path != "" && a.Layers[0].Path == b.Layers[0].Path && a.Layers[0].Format == b.Layers[0].Format
}

// headers are kept from one inspection to the next, for as long as their files do not change.
type headers map[fileVersion]qcow2.Header

type fileVersion struct {
	device, inode uint64
	changed       unix.Timespec
}

type diskSurvey struct {
	*survey
	pools       []libvirt.Pool
	known, read headers
	images      int
}

func (d *diskSurvey) inspect(ctx context.Context, vm definition.VM, disk definition.Disk) {
	name, layers := "the disk "+disk.Target, slices.Clip(disk.Layers)
	for depth := 0; depth < len(layers); depth++ {
		layer := layers[depth]
		u := use{what: name, path: layer.Path, access: reach.Read, by: handedOver}
		if depth > 0 {
			u.what = "an image under " + name
		} else if disk.Writable {
			u.access |= reach.Write
		}
		if layer.KeepsOwner {
			u.by = byQEMU
		}
		file, ok := d.needLayer(ctx, vm, u, layer, disk.Optional)
		if !ok || disk.Complete || depth < len(layers)-1 || layer.Format != "qcow2" || !file.Is(unix.S_IFREG) {
			continue
		}
		below, ok := d.backing(ctx, vm, u, file)
		if below.KeepsOwner = layer.KeepsOwner; !ok {
			return
		}
		if depth == chainLimit || slices.ContainsFunc(layers, func(l definition.Layer) bool { return l.Path == below.Path }) {
			d.add(vm, name, chainBroken.Found("the chain of %s leads in a circle, or has more than %d images", layers[0].Path, chainLimit))
			return
		}
		layers = append(layers, below)
	}
}

// needLayer reports whether the layer is a file that the VM can use.
func (d *diskSurvey) needLayer(ctx context.Context, vm definition.VM, u use, l definition.Layer, optional bool) (reach.File, bool) {
	if l.Pool != "" && !optional {
		d.needPool(vm, u.what, l.Pool)
	}
	if l.Path == "" || vm.Parked() && (l.Block || strings.HasPrefix(l.Path, profile.NovaMounts+"/")) {
		return reach.File{}, false
	}
	if vm.Running {
		u.ifMissing = "restore the file or its mount before the VM stops, since its QEMU may hold the only copy"
	}
	file, err := d.reach(ctx, vm, u)
	switch {
	case err == nil:
		d.images++
	case !optional || !missing(err):
		d.addObstacle(ctx, vm, u, err, diskReasons)
	}
	return file, err == nil
}

func (d *diskSurvey) needPool(vm definition.VM, what, name string) {
	switch i := slices.IndexFunc(d.pools, func(p libvirt.Pool) bool { return p.Name == name }); {
	case i < 0:
		d.add(vm, what, diskReasons.missing.Found("libvirt has no pool %s", name).WithRemedy("define the pool, or change the VM's definition"))
	case !d.pools[i].Active:
		d.add(vm, what, diskReasons.unusable.Found("the pool %s is not active", name).
			WithRemedy("run `virsh pool-start --pool %s`", check.Quote(name)))
	}
}

// backing returns the file that a qcow2 image is backed by, if any.
func (d *diskSurvey) backing(ctx context.Context, vm definition.VM, u use, file reach.File) (definition.Layer, bool) {
	header, err := d.header(ctx, vm, file)
	if errors.Is(err, qcow2.ErrNoHeader) || errors.Is(err, qcow2.ErrBadHeader) {
		d.add(vm, u.what, chainBroken.Found("%s is stated to be qcow2, but %v", u.path, err))
		return definition.Layer{}, false
	} else if err != nil {
		d.addObstacle(ctx, vm, u, err, diskReasons)
		return definition.Layer{}, false
	}
	if data := fileNamed(header.DataFile, file); data != "" {
		d.need(ctx, vm, use{what: "the data file of " + u.what, path: data, access: u.access, by: u.by}, diskReasons)
	}
	below := definition.Layer{Path: fileNamed(header.Backing, file), Format: header.BackingFormat}
	return below, below.Path != ""
}

// fileNamed resolves a name from an image's header. It returns "" for a protocol, whose text can hold a password.
func fileNamed(name string, image reach.File) string {
	switch {
	case path.IsAbs(name):
		return path.Clean(name)
	case name == "" || strings.Contains(name, ":"):
		return ""
	}
	return path.Join(path.Dir(image.Path), name)
}

func (d *diskSurvey) header(ctx context.Context, vm definition.VM, file reach.File) (header qcow2.Header, err error) {
	version := fileVersion{file.Stat.Dev, file.Stat.Ino, file.Stat.Ctim}
	header, ok := d.read[version]
	if !ok {
		header, ok = d.known[version]
	}
	if !ok {
		read := func(f *os.File) (qcow2.Header, error) { return qcow2.Read(f) }
		header, err = reach.Open(ctx, d.files.daemon, file.Path, read)
		if o := reach.AsObstacle(err); o != nil && o.Kind == reach.Denied { // a file server that squashes root
			qemu, _ := d.files.qemuOf(vm.Next)
			header, err = reach.Open(ctx, qemu, file.Path, read)
		}
		if err != nil {
			return header, err
		}
	}
	d.read[version] = header
	return header, nil
}
