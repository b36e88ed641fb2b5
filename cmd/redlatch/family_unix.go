//go:build unix

package main

import "slices"

// A processTable has the system's processes by their ids.
type processTable map[int]processEntry

type processEntry struct {
	parent, group, session int
	state                  string
}

// Some states, as Linux writes them.
const (
	stopped = "T"
	zombie  = "Z"
)

// withDescendants adds to some process groups those that their members' children are in, and
// theirs, within the session. It starts from the children of adopter too, but for those
// in its own group or a foreign one.
func (all processTable) withDescendants(groups []int, adopter int, foreign []int) []int {
	groups = slices.Clone(groups)
	for grew := true; grew; {
		grew = false
		for _, p := range all {
			parent := all[p.parent]
			descends := p.parent == adopter || slices.Contains(groups, parent.group)
			// Group 0 stands for one that is outside this container.
			spared := p.group <= 1 || p.group == all[adopter].group || slices.Contains(foreign, p.group)
			if descends && p.session == parent.session && !spared && !slices.Contains(groups, p.group) {
				groups, grew = append(groups, p.group), true
			}
		}
	}
	return groups
}

// hasOnlyStrayZombies reports whether all that is left of a group are dead children of daemons,
// which may never reap them.
func (all processTable) hasOnlyStrayZombies(group int) (found bool) {
	for _, p := range all {
		if p.group != group {
			continue
		}
		if parent, seen := all[p.parent]; p.state != zombie || !seen || parent.session == p.session {
			return false
		}
		found = true
	}
	return found
}
