package netfilter

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

// xtMatch judges one of iptables' matches, which both back ends hand to the same kernel code.
func (f *flow) xtMatch(name string, revision int, info []byte) truth {
	// The offsets in struct xt_conntrack_mtinfo1 and its successors.
	const flagsAt, invertAt, statesAt, stateFlag, aliasFlag = 146, 148, 150, 1, 1 << 13
	switch {
	case name == "comment":
		return yes
	case name == "state" && len(info) >= 4:
		return is(native.Uint32(info)&stateNew != 0)
	case name == "mark" && revision == 1 && len(info) > 8 && !f.marked:
		return is(native.Uint32(info) == 0).not(info[8] != 0)
	case name == "conntrack" && len(info) >= statesAt+2:
		flags, states := native.Uint16(info[flagsAt:])&^aliasFlag, native.Uint16(info[statesAt:])
		if revision == 1 {
			states = uint16(info[statesAt])
		}
		if flags&stateFlag != 0 {
			matches := is(states&stateNew != 0).not(native.Uint16(info[invertAt:])&stateFlag != 0)
			return min(matches, max(maybe, is(flags == stateFlag)))
		}
	}
	return maybe
}

// xtTarget returns what one of iptables' targets does.
func xtTarget(name string) action {
	switch name {
	case "REJECT":
		return drop
	case "MASQUERADE", "SNAT", "NETMAP":
		return translate
	case "MARK", "CONNMARK":
		return setMark
	case "NFQUEUE": // a program decides
		return accept
	}
	return next
}

func text(padded []byte) string { return unix.ByteSliceToString(padded) }
