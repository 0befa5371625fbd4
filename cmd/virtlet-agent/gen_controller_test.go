package main

import (
	"slices"
	"strings"
	"testing"
)

func TestTheControllerGetsOnlyWhatItsFlagsNeed(t *testing.T) {
	const daemonSets, taints = "/daemonsets:list,watch", "/nodes:patch"
	always := strings.Fields(`/nodes:list,watch /nodes/status:patch /pods:list,watch
		os/leases:create os/leases:get,update os/events:create default/events:create`)
	for flags, more := range map[string][]string{
		"":                              {daemonSets},
		"--taint":                       {daemonSets, taints},
		"--taint --dry-run":             {daemonSets},
		"--nova":                        nil,
		"--taint --nova --max-closed=3": {daemonSets, taints},
		"--nova --max-closed=10% --nova-delay=1m0s": nil,
	} {
		pod, got := generated(t, append([]string{"controller", "--namespace=os"}, strings.Fields(flags)...)...)
		if want := slices.Concat(always, more); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s: the permissions are %v", flags, got)
		}
		if args := strings.Join(pod.Containers[0].Args, " "); args != strings.TrimSpace(flags+" --namespace=os --http-address=:20259") {
			t.Errorf("%s: the arguments are %s", flags, args)
		}
		if hasSecret := len(pod.Volumes)+len(pod.Containers[0].EnvFrom) > 0; hasSecret != strings.Contains(flags, "--nova") {
			t.Errorf("%s: the volumes are %v", flags, pod.Volumes)
		}
	}
}
