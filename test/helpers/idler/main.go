// Command idler stands in, under their names, for programs of which the agent
// sees only the process: a kubelet of any version, dockershim and criproxy.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"time"
)

func main() {
	if !slices.Contains(os.Args, "--version") {
		time.Sleep(time.Hour)
		return
	}
	if os.Args[0] != "kubelet" && os.Args[0] != "k3s-agent" {
		log.Fatalf("like hyperkube, it is kubelet only under that name, not as %s", os.Args[0])
	}
	asked, err := os.CreateTemp("/tmp", "idler-asked-")
	if err != nil {
		log.Fatal(err)
	}
	_ = asked.Close()
	version, err := os.ReadFile("/etc/idler-version")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Kubernetes %s\n", version)
}
