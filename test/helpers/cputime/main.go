// Command cputime prints the nanoseconds of CPU time that a process has used. Unlike the files in /proc,
// its clock is exact, and counts the threads that have ended.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func main() {
	pid, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	const scheduled = 2 // the kernel's CPUCLOCK_SCHED
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|scheduled), &used); err != nil {
		log.Fatal(err)
	}
	fmt.Println(used.Nano())
}
