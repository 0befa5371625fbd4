package kvm

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// The kernel's form of a POSIX access ACL, in which entries are sorted by tag and ID.
const (
	aclAttribute = "system.posix_acl_access"
	aclVersion   = 2

	tagOwner      = 0x01
	tagUser       = 0x02
	tagOwnerGroup = 0x04
	tagGroup      = 0x08
	tagMask       = 0x10
	tagOther      = 0x20

	readWrite = 6
)

type aclEntry struct {
	Tag, Perm uint16
	// ID is ignored by the kernel unless the tag is tagUser or tagGroup. Here, it
	// also holds the file's owner and group.
	ID uint32
}

type acl []aclEntry

// readACL returns a file's ACL, or the one that its mode stands for.
func readACL(path string, st *syscall.Stat_t) (acl, error) {
	data := make([]byte, 4096) // room for 500 entries
	n, err := unix.Getxattr(path, aclAttribute, data)
	mode := uint16(st.Mode)
	list := acl{{Tag: tagOwner, Perm: mode >> 6 & 7}, {Tag: tagOwnerGroup, Perm: mode >> 3 & 7}, {Tag: tagOther, Perm: mode & 7}}
	if err == nil {
		const header = 4
		list = make(acl, (n-header)/binary.Size(aclEntry{}))
		_, err = binary.Decode(data[header:n], binary.LittleEndian, list)
	}
	if err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.EOPNOTSUPP) {
		return nil, err
	}
	for i := range list {
		switch list[i].Tag {
		case tagOwner:
			list[i].ID = st.Uid
		case tagOwnerGroup:
			list[i].ID = st.Gid
		}
	}
	return list, nil
}

func (list acl) write(path string) error {
	data, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, list)
	if err != nil {
		return err
	}
	return unix.Setxattr(path, aclAttribute, data, 0)
}

// effective returns what an entry grants, once the mask has limited it.
func (list acl) effective(e aclEntry) uint16 {
	if i := slices.IndexFunc(list, func(m aclEntry) bool { return m.Tag == tagMask }); i >= 0 && e.Tag != tagOwner && e.Tag != tagOther {
		return e.Perm & list[i].Perm
	}
	return e.Perm
}

// allows decides as the kernel does: the first class that matches is final.
func (list acl) allows(uid uint32, groups []uint32) bool {
	if uid == 0 {
		return true
	}
	inGroup := false
	for _, e := range list {
		grants := list.effective(e)&readWrite == readWrite
		switch e.Tag {
		case tagOwner, tagUser:
			if e.ID == uid {
				return grants
			}
		case tagOwnerGroup, tagGroup:
			if slices.Contains(groups, e.ID) {
				if inGroup = true; grants {
					return true
				}
			}
		case tagOther:
			return grants && !inGroup
		}
	}
	return false
}

// withoutUsers returns the list as udev's uaccess leaves it.
func (list acl) withoutUsers() acl {
	return slices.DeleteFunc(slices.Clone(list), func(e aclEntry) bool { return e.Tag == tagUser })
}

// granting returns the list with access for one more user, and with the extra entries. The mask has to
// widen for that, so each other entry is first cut to what it grants now.
func (list acl) granting(uid uint32, extra ...aclEntry) acl {
	if list[0].ID == uid {
		return append(acl{{tagOwner, list[0].Perm | readWrite, uid}}, list[1:]...)
	}
	added := append(acl{{tagUser, readWrite, uid}}, extra...)
	next := slices.Clone(added)
	mask := aclEntry{Tag: tagMask, Perm: readWrite}
	for _, e := range list {
		if e.Tag == tagMask || slices.ContainsFunc(added, func(a aclEntry) bool { return a.Tag == e.Tag && a.ID == e.ID }) {
			continue
		}
		if e.Perm = list.effective(e); e.Tag != tagOwner && e.Tag != tagOther {
			mask.Perm |= e.Perm
		}
		next = append(next, e)
	}
	next = append(next, mask)
	slices.SortFunc(next, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	return next
}
