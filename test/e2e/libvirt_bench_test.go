package e2e

import (
	"fmt"
	"strings"
	"testing"

	"virtlet-agent/test/lab"
)

// BenchmarkCheckWithDomains measures what domains add to check, in units of one virsh that dumps the XML of 100.
func BenchmarkCheckWithDomains(b *testing.B) {
	const check = "virtlet-agent check --profile libvirt"
	r := newReadyNode(b)
	empty := timeCommands(b, r.sh, 30, check)[0]
	var dumps strings.Builder
	for i := 1; i <= 100; i++ {
		fmt.Fprintf(&dumps, "dumpxml vm-1-%d;", i)
	}
	var virsh timing
	for batch := 1; batch <= 10; batch++ {
		if r.defineDomains(batch); batch == 1 {
			virsh = timeCommands(b, r.sh, 30, "virsh -c qemu:///system '"+dumps.String()+"'")[0]
			virsh.report(b, "virsh")
		} else if batch < 10 {
			continue
		}
		r.sh.Agent("check", "--profile=libvirt").Want(b, "vms.disks", lab.OK, "", fmt.Sprint(100*batch+1))
		added := timeCommands(b, r.sh, 30, check)[0].wall - empty.wall
		b.ReportMetric(added, fmt.Sprintf("%d-add-ms", 100*batch))
		b.ReportMetric(added/virsh.wall, fmt.Sprintf("%d-add/virsh", 100*batch))
	}
}
