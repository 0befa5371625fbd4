// Hungfs covers a directory with a FUSE mount that never answers, until SIGTERM.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func main() {
	swallow := flag.Bool("swallow", false, "take the requests, after which not even SIGKILL frees a caller")
	flag.Parse()
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM)
	server, err := fuse.NewServer(mute{fuse.NewDefaultRawFileSystem()}, flag.Arg(0), &fuse.MountOptions{DirectMountStrict: true, AllowOther: true})
	if err != nil {
		log.Fatal(err)
	}
	if *swallow {
		go server.Serve()
	}
	fmt.Println("hung")
	<-stop
	if err := unix.Unmount(flag.Arg(0), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		log.Fatal(err)
	}
}

// mute never returns from the calls with which a use of a path begins.
type mute struct{ fuse.RawFileSystem }

func (mute) Lookup(<-chan struct{}, *fuse.InHeader, string, *fuse.EntryOut) fuse.Status { select {} }
func (mute) GetAttr(<-chan struct{}, *fuse.GetAttrIn, *fuse.AttrOut) fuse.Status        { select {} }
func (mute) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status           { select {} }
func (mute) StatFs(<-chan struct{}, *fuse.InHeader, *fuse.StatfsOut) fuse.Status        { select {} }
