package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func qcow2(offset uint64, length uint32, rest string) []byte {
	header := binary.BigEndian.AppendUint64([]byte("QFI\xfb\x00\x00\x00\x03"), offset)
	return append(binary.BigEndian.AppendUint32(header, length), rest...)
}

func TestTheBackingFileIsReadWithinTheFormatsLimits(t *testing.T) {
	for name, c := range map[string]struct {
		disk []byte
		want string
		err  error
	}{
		"overlay":       {qcow2(20, 5, "/base and more"), "/base", nil},
		"standalone":    {qcow2(0, 0, ""), "", nil},
		"raw":           {bytes.Repeat([]byte{1}, 512), "", errNoHeader},
		"being created": {[]byte("QFI"), "", errNoHeader},
		"cut short":     {qcow2(20, 5, "/b"), "", errBadHeader},
		"huge name":     {qcow2(20, 1<<31, ""), "", errBadHeader},
		"huge offset":   {qcow2(1<<63, 5, ""), "", errBadHeader},
	} {
		if got, err := backingFile(bytes.NewReader(c.disk)); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func FuzzQcow2Header(f *testing.F) {
	f.Add(qcow2(20, 5, "/base"))
	f.Fuzz(func(t *testing.T, disk []byte) {
		if name, _ := backingFile(bytes.NewReader(disk)); len(name) > backingNameLimit || !bytes.Contains(disk, []byte(name)) {
			t.Errorf("got %q", name)
		}
	})
}

func TestALargeDiskDoesNotFailWhileItsLastPercentIsAmple(t *testing.T) {
	const gib = 1 << 18 // in blocks
	for want, st := range map[string]unix.Statfs_t{
		"DiskSpaceLow":       {Frsize: 4096, Blocks: 10000 * gib, Bavail: gib},
		"DiskSpaceExhausted": {Frsize: 4096, Blocks: 10000 * gib, Bavail: gib - 1, Bfree: 500 * gib},
		"DiskInodesLow":      {Files: 1 << 30, Ffree: 10_000},
	} {
		if got := (disk{Statfs_t: st}).judge(t.Context()); len(got) != 1 || got[0].Reason != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}

func TestAFileSystemWithoutALimitOnInodesNeverRunsOut(t *testing.T) {
	for name, st := range map[string]unix.Statfs_t{
		"Btrfs":     {Type: unix.BTRFS_SUPER_MAGIC},
		"CephFS":    {Type: unix.CEPH_SUPER_MAGIC, Files: 28556, Ffree: 1<<64 - 1},
		"ceph-fuse": {Type: unix.FUSE_SUPER_MAGIC, Files: 28556},
	} {
		if d := (disk{dirs: []string{"/d"}, Statfs_t: st}); len(d.judge(t.Context())) > 0 || len(d.figures()) > 0 {
			t.Errorf("%s: %+v, %+v", name, d.judge(t.Context()), d.figures())
		}
	}
}
