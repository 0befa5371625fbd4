package cni

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestALinkIsAbsentOrPresentOnlyIfTheKernelSaysSo(t *testing.T) {
	want := []string{"no-such-link", strings.Repeat("x", 200)}
	if absent, err := absentLinks(netlink.LinkByName, append([]string{"lo"}, want...)); !slices.Equal(absent, want) || err != nil {
		t.Errorf("got %v, %v", absent, err)
	}
	failing := func(string) (netlink.Link, error) { return nil, unix.ENOBUFS }
	if absent, err := absentLinks(failing, []string{"cni0"}); !errors.Is(err, unix.ENOBUFS) {
		t.Errorf("got %v, %v", absent, err)
	}
}
