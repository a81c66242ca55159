package unmutate

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/program"
)

// Some operators copy at the example sizes and give a view at others, or the reverse, and their rules say where in
// guards. Most programs cannot tell the two apart, and must not be held to those guards.

// access is a node that reads or writes a tensor, at its position in the graph.
type access struct {
	at     int
	tensor *program.Value
	writes bool
}

// sharing is the tensors that may share memory at some size, as trees of views.
type sharing struct {
	parent   map[*program.Value]*program.Value
	root     map[*program.Value]*program.Value
	accesses map[*program.Value][]access // by root, in order
}

func (u *pass) newSharing(g *program.Graph, mayView func(node int) bool) *sharing {
	s := &sharing{accesses: map[*program.Value][]access{}}
	s.parent, s.root = u.viewTrees(g, mayView)
	note := func(at int, values []*program.Value, writes bool) {
		for _, v := range values {
			root := rootIn(s.root, v)
			s.accesses[root] = append(s.accesses[root], access{at, v, writes})
		}
	}
	for i, n := range g.Nodes {
		note(i, n.Inputs, false)
		note(i, u.written(n), true)
	}
	note(len(g.Nodes), g.Outputs, false)
	return s
}

// observes reports whether the program can tell if view, the result of the node at a position, is a copy:
// later it writes on one side of that node, and then reads on the other.
func (s *sharing) observes(at int, view *program.Value) bool {
	below := map[*program.Value]bool{view: true, nil: false}
	var isBelow func(v *program.Value) bool
	isBelow = func(v *program.Value) bool {
		if _, known := below[v]; !known {
			below[v] = isBelow(s.parent[v])
		}
		return below[v]
	}
	accesses := s.accesses[rootIn(s.root, view)]
	later, _ := slices.BinarySearchFunc(accesses, at+1, func(a access, at int) int { return a.at - at })
	written := map[bool]bool{}
	for _, a := range accesses[later:] {
		side := isBelow(a.tensor)
		if written[!side] {
			return true
		}
		written[side] = written[side] || a.writes
	}
	return false
}
