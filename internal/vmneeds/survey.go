package vmneeds

import (
	"fmt"
	"slices"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/definition"
	"virtlet-agent/internal/env"
)

// watchLimit bounds the inotify watches of one check. Further files wait for the sweep.
const watchLimit = 1024

// A survey is one inspection of all VMs. It gathers the VMs that share a cause into one finding.
type survey struct {
	*env.Env
	vms []definition.VM

	faults []*fault
	files  *files // made when the first file is looked at
	// local are the paths on the host's own disks that were looked at.
	local []string
}

type fault struct {
	// Result has the cause as its message.
	check.Result
	// first completes "it is needed as ...", for the first VM.
	first string
}

// add notes that a cause keeps a VM from something, such as "the disk vda".
func (s *survey) add(vm definition.VM, what string, cause check.Result) {
	i := slices.IndexFunc(s.faults, func(f *fault) bool { return f.Reason == cause.Reason && f.Message == cause.Message })
	if i < 0 {
		i, s.faults = len(s.faults), append(s.faults, &fault{Result: cause, first: what})
	}
	if f := s.faults[i]; !slices.Contains(f.Domains, vm.Name) {
		f.Domains = append(f.Domains, vm.Name)
	}
}

// addOfNode notes a finding that is no one VM's.
func (s *survey) addOfNode(found check.Result) { s.faults = append(s.faults, &fault{Result: found}) }

func (s *survey) findings() (findings []check.Result) {
	for _, f := range s.faults {
		if len(f.Domains) > 0 {
			f.Message = fmt.Sprintf("%s of %s: %s", f.first, f.Domains[0], f.Message)
		}
		if len(f.Domains) > 1 {
			f.Message += ", which also affects " + check.List(f.Domains[1:])
		}
		findings = append(findings, f.Result)
	}
	return findings
}

func (s *survey) watchable() []string {
	slices.Sort(s.local)
	paths := slices.Compact(s.local)
	return paths[:min(len(paths), watchLimit)]
}

// counted words a pass, given how many things were looked at.
func counted(n int, none, some string) string {
	if n == 0 {
		return none
	}
	return fmt.Sprintf("%s: %d", some, n)
}
