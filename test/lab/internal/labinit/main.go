// Command labinit is PID 1 of every lab but the host lab. It builds the lab's root, reaps orphans,
// and runs what the test process asks for until that process goes away.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"

	"virtlet-agent/test/lab/internal/wire"
)

// Namespaces and capabilities belong to a thread, and exec passes on those of the caller.
func init() { runtime.LockOSThread() }

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "lab-init:", err)
		os.Exit(125)
	}
}

func run(args []string) error {
	// A kernel hands init all the arguments that it does not know itself, so this stage goes by a variable.
	if cgroups := os.Getenv(wire.KernelVariable); cgroups != "" && os.Getpid() == 1 {
		return bootKernel(cgroups)
	}
	if len(args) == 0 {
		return errors.New("only package lab runs this program")
	}
	if args[0] == "supervise" {
		return decodeFor(supervise, args[1])
	}
	if args[0] == "pod" {
		return decodeFor(enterPod, args[1])
	}
	if args[0] == "host" { // A host lab has systemd for its PID 1, and runs this as a service.
		return serve(os.Stdin, os.Stdout)
	}
	// The other stages rearrange the root, which must never be the real machine's.
	if os.Getpid() != 1 {
		return errors.New("not PID 1 of a lab")
	}
	switch args[0] {
	case "node":
		return decodeFor(bootNode, args[1])
	case "serve":
		return serve(os.Stdin, os.Stdout)
	}
	return fmt.Errorf("unknown stage %q", args[0])
}

func decodeFor[T any](stage func(T) error, arg string) error {
	var config T
	if err := json.Unmarshal([]byte(arg), &config); err != nil {
		return err
	}
	return stage(config)
}
