package libvirt

import (
	"encoding/hex"
	"fmt"
	"strings"
)

// A UUID names a domain or a secret.
type UUID [16]byte

// ParseUUID reads a UUID as libvirt does: in either case, with or without dashes.
func ParseUUID(text string) (UUID, error) {
	raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	if err != nil || len(raw) != len(UUID{}) {
		return UUID{}, fmt.Errorf("a UUID has %d hexadecimal digits", 2*len(UUID{}))
	}
	return UUID(raw), nil
}

func (u UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}
