package libvirt

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"testing"
)

func FuzzInetSocketsAreReadAsTheKernelWritesThem(f *testing.F) {
	f.Add("sl local_address rem_address st tx rx tr retrnsmt uid timeout inode", []byte{10, 0, 0, 1}, uint16(16509))
	f.Add("0: F:G : 0A 0 0 0 0 0 1", netip.MustParseAddr("::ffff:10.0.0.1").AsSlice(), uint16(0))
	f.Fuzz(func(t *testing.T, before string, raw []byte, port uint16) {
		address, valid := netip.AddrFromSlice(raw)
		if !valid {
			return
		}
		column := ""
		for word := range slices.Chunk(raw, 4) {
			column += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
		}
		sockets := parseInetSockets(fmt.Sprintf("%s\n 1: %s:%04X %[2]s:0000 0A 0:0 0:0 0 0 0 42 1\n", before, column, port))
		if got := sockets[len(sockets)-1]; got.Local != netip.AddrPortFrom(address.Unmap(), port) || !got.Listens() || got.inode != 42 {
			t.Errorf("got %+v", got)
		}
	})
}
