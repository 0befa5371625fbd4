package gate

import (
	"cmp"
	"slices"

	"virtlet-agent/internal/gateflags"
	"virtlet-agent/internal/nodeapi"
)

// A door is one way of closing one node: its taint, or its compute service.
type door struct {
	node *node
	// ours says that the controller has closed it, and theirs that someone else has.
	ours, theirs bool
	// cordoned is only for the taint: Nova sends instances to a cordoned node as to any other.
	cordoned bool
	// pending says that a request to close it may still arrive.
	pending bool
	// wanted says that it should be closed, if the brake allows.
	wanted bool

	// The brake sets these.
	shut, braked bool
}

func (d *door) occupies() bool { return d.ours || d.pending }

// wanted says whether a door should be closed, given what was last noted about it. A closing
// that is not due yet changes nothing, so neither does a restart of the controller.
func wanted(v verdict, due, ours bool, noted nodeapi.GateState) bool {
	if v.want != wantClosed && v.want != wantSame {
		return false
	}
	return v.want == wantClosed && due || ours || noted == nodeapi.Braked || noted == nodeapi.Withheld
}

// brake chooses the doors to be shut, and returns how many may be.
//
// The share is of the nodes that could take VMs but for the controller. If it were of all, then
// with half of a cloud closed by its administrator, a false alarm could close the other half.
func brake(doors []*door, maxClosed gateflags.Share) (limit int) {
	var candidates []*door
	var available, occupied int
	for _, d := range doors {
		if d.occupies() {
			occupied++
		}
		if d.theirs {
			continue
		}
		if d.node.verdict.want != leftAlone && !d.cordoned {
			available++
		}
		if d.wanted {
			candidates = append(candidates, d)
		}
	}
	// Stable, so that names decide the rest, the same for every leader.
	slices.SortStableFunc(candidates, func(a, b *door) int { return cmp.Compare(b.rank(), a.rank()) })

	limit = maxClosed.Of(available)
	for i, d := range candidates {
		switch {
		case i >= limit:
			d.braked = true
		case d.occupies():
			d.shut = true
		case occupied < limit: // else it waits until another has really been reopened
			d.shut = true
			occupied++
		}
	}
	return limit
}

// rank puts cordoned nodes last, proven faults before silence, and among equals what is closed already first.
func (d *door) rank() (rank int) {
	for _, earlier := range [...]bool{!d.cordoned, d.node.verdict.proven, d.occupies()} {
		if rank *= 2; earlier {
			rank++
		}
	}
	return rank
}

// state is what the note says of a door, given whether it is closed.
func (d *door) state(closed bool, noted nodeapi.GateState) nodeapi.GateState {
	switch {
	case closed:
		return nodeapi.Closed
	case d.braked:
		return nodeapi.Braked
	case d.wanted && !d.theirs && noted != nodeapi.Closed:
		return noted // its closing is under way
	}
	return ""
}
