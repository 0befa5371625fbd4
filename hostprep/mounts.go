package hostprep

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/env"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/profile"
)

var (
	mountNotShared = check.Reason{
		Name: "MountNotShared", Status: check.StatusFail,
		Means:  "a directory that a pod mounts with propagation lies on a mount that is private, or only a slave",
		Remedy: "run `virtlet-agent prepare`, or run `mount --make-shared` on the mount that the message names",
	}
	mountsStacked = check.Reason{
		Name: "MountsStacked", Status: check.StatusWarn,
		Means: "one mount point carries more mounts than warn-above",
		Remedy: "find the pod that has a volume under a Bidirectional one, often /run, and narrow that; " +
			"a reboot, or umount by hand, clears what has piled up",
	}
)

func sharedMounts(e *env.Env) *check.Check {
	return &check.Check{
		ID:     "mounts.shared",
		Passes: "the mounts that hold the pod's Bidirectional volumes are shared",
		Why:    "The runtime refuses to create a container with a propagating volume on a private mount.",
		Repair: "Marks the containing mount as shared, and none below it. It binds nothing, " +
			"since that would cover live mounts.",
		Reasons: []check.Reason{mountNotShared},
		Live:    true, Prepare: true, Blocks: true,
		Wake:      check.Wake{Mounts: true},
		SlowSweep: true,
		Inspect:   func(ctx context.Context) check.Result { return inspectSharing(ctx, e) },
	}
}

func inspectSharing(ctx context.Context, e *env.Env) check.Result {
	paths := e.Profile.SharedDirs
	if len(paths) == 0 && !e.Profile.Has(profile.VMPods) {
		return check.Skip("libvirtd runs on the host, and needs no mount propagation")
	}
	var note string
	var findings []check.Result
	if e.Profile.Has(profile.VMPods) {
		if pods, err := e.PodsDir(ctx); err != nil {
			findings = append(findings, check.CannotLook(err))
		} else {
			paths, note = append(slices.Clip(paths), pods.Path), fmt.Sprintf(" (according to %s)", pods.Source)
		}
	}

	private := map[string][]string{}
	for _, path := range paths {
		if _, m, err := e.Host.MountHolding(ctx, path); err != nil {
			findings = append(findings, check.CannotLook(err))
		} else if !host.Shared(m) {
			private[m.Mountpoint] = append(private[m.Mountpoint], path)
		}
	}
	for _, point := range slices.Sorted(maps.Keys(private)) {
		findings = append(findings, mountNotShared.Found("the mount %s, which holds %s, is not shared",
			point, check.List(private[point])).
			WithRepair("mark "+point+" as shared", func(context.Context) error { return e.Host.Share(point) }))
	}
	return check.Merge(check.OK("on shared mounts: %s%s", check.List(paths), note), findings...)
}

// The default allows for a mount and the one copy that propagation gives it.
var stackLimit = &check.Threshold{
	Name: "warn-above", Unit: check.Count, Default: "2",
	Help: "how many mounts one mount point may carry",
}

func mountLeak(e *env.Env) *check.Check {
	return &check.Check{
		ID:     "mounts.leak",
		Passes: "no mount point is stacked again and again",
		Why: "A volume nested under a Bidirectional one doubles its mounts at each restart of the pod, " +
			"and a dozen restarts can make the node unusable.",
		Reasons:    []check.Reason{mountsStacked},
		Thresholds: []*check.Threshold{stackLimit},
		Live:       true,
		Wake:       check.Wake{Mounts: true},
		SlowSweep:  true,
		Inspect: func(ctx context.Context) check.Result {
			table, err := e.Host.Mounts(ctx)
			if err != nil {
				return check.CannotLook(err)
			}
			stack := make(map[string]int, len(table.All))
			for _, m := range table.All {
				stack[m.Mountpoint]++
			}
			limit := int(stackLimit.Value(ctx))
			maps.DeleteFunc(stack, func(_ string, height int) bool { return height <= limit })
			if len(stack) == 0 {
				return check.OK("none of the %d mounts is piling up", len(table.All))
			}
			points := slices.SortedFunc(maps.Keys(stack), func(a, b string) int {
				return cmp.Or(stack[b]-stack[a], cmp.Compare(a, b))
			})
			for i, point := range points {
				points[i] = fmt.Sprintf("%s (%d times)", point, stack[point])
			}
			r := mountsStacked.Found("mounted again and again: %s", check.List(points))
			if e.Profile.Has(profile.Virtlet) {
				r.Remedy += "; `virtlet-agent gen patch` narrows Virtlet's"
			}
			return r
		},
	}
}
