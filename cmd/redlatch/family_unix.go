//go:build unix

package main

import "slices"

// A processTable has the system's processes by their ids.
type processTable map[int]processEntry

type processEntry struct {
	parent, group, session int
	stopped                bool
}

// withDescendants adds to some process groups those that their members' children are in, and
// theirs, within the session. It starts from the children of adopter too, but for those in its own group.
func (all processTable) withDescendants(groups []int, adopter int) []int {
	groups = slices.Clone(groups)
	for grew := true; grew; {
		grew = false
		for _, p := range all {
			parent := all[p.parent]
			descends := p.parent == adopter || slices.Contains(groups, parent.group)
			// Group 0 stands for one that is outside this container.
			if descends && p.session == parent.session && p.group > 1 && p.group != all[adopter].group && !slices.Contains(groups, p.group) {
				groups, grew = append(groups, p.group), true
			}
		}
	}
	return groups
}
