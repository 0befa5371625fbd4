package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"virtlet-agent/internal/host"
	"virtlet-agent/internal/libvirt"
	"virtlet-agent/test/lab"
)

// BenchmarkHundredDomains times the reading of 100 definitions: by a new client, by one that has read them before,
// and by one virsh.
func BenchmarkHundredDomains(b *testing.B) {
	const domains, rounds = 100, 15
	n := lab.NewNode(b, lab.WithoutProduct)
	n.StartLibvirtd()
	n.DefineGuest("vm0")
	n.Sh(fmt.Sprintf(`for i in $(seq %d); do
		sed "s/vm0/vm$i/g" /tmp/vm0.xml >/tmp/vm$i.xml; echo define /tmp/vm$i.xml
	done | virsh -q -c qemu:///system`, domains-1))
	var dumps strings.Builder
	for i := range domains {
		fmt.Fprintf(&dumps, "dumpxml vm%d;", i)
	}
	h, err := host.Open(n.Root())
	if err != nil {
		b.Fatal(err)
	}

	times := map[string][]time.Duration{}
	measure := func(name string, do func()) {
		start := time.Now()
		do()
		times[name] = append(times[name], time.Since(start))
	}
	for range b.N * rounds {
		c := libvirt.New(h, libvirt.Options{URI: func(context.Context) string { return "" }, Timeout: lab.WaitLimit})
		for _, name := range []string{"first-", "again-"} {
			measure(name, func() {
				if all, err := c.Domains(b.Context()); len(all) != domains || all[0].Definition == nil {
					b.Fatalf("%d domains: %v", len(all), err)
				}
			})
		}
		c.Close()
		measure("virsh-", func() { n.Virsh(dumps.String()) })
	}
	for name, samples := range times {
		runReportTimes(b, name, samples)
	}
}
