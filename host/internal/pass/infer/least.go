package infer

import (
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/sym"
)

// maxNarrowings is how often a model is inferred again with what it showed about its inputs.
const maxNarrowings = 4

// leastSizes finds the input dims that must be larger than their range says. No dim is negative in a run, so
// a model with a dim of n//320-1 needs an n of 320. Only with that known is x[:n//320-1] a plain slice.
type leastSizes struct {
	least map[string]int64
	// mayHelp means that some dim has a min, a max or a fresh symbol, which a narrower range could remove.
	mayHelp bool

	seen map[string]bool
	// nodes is how many have been looked at.
	nodes int
}

func newLeastSizes() *leastSizes {
	return &leastSizes{least: map[string]int64{}, seen: map[string]bool{}}
}

// collect takes the first nodes of the main graph, more with each call, and reports whether to infer it again.
// It passes over the values that may rest on a declared shape.
func (s *leastSizes) collect(nodes []*graph.Node, unproven map[*graph.Value]doubt) bool {
	for _, n := range nodes[s.nodes:] {
		for _, v := range n.Outputs {
			if v != nil && v.Fact != nil && unproven[v] == proven {
				for _, d := range v.Fact.Dims {
					s.add(d)
				}
			}
		}
	}
	s.nodes = len(nodes)
	return s.mayHelp && len(s.least) > 0
}

func (s *leastSizes) add(d sym.Expr) {
	if _, number := d.Const(); number || s.seen[d.Encode()] {
		return
	}
	s.seen[d.Encode()] = true
	s.mayHelp = s.mayHelp || d.HasFresh() || chooses(d)
	if lo, _ := d.Bounds(); lo >= 0 || d.HasFresh() {
		return
	}
	for _, symbol := range d.Symbols() {
		if from := d.AddInt(1).PositiveFrom(symbol); from > symbol.Min && from < symbol.Max {
			s.least[symbol.Name] = max(s.least[symbol.Name], from)
		}
	}
}

// chooses reports whether e holds a min, a max or a broadcast.
func chooses(e sym.Expr) bool {
	_, terms := e.Terms()
	for _, t := range terms {
		for _, a := range t.Factors {
			if a.Kind > sym.KindFloorDiv || a.Kind == sym.KindFloorDiv && (chooses(a.Args[0]) || chooses(a.Args[1])) {
				return true
			}
		}
	}
	return false
}

// narrow raises the ranges to the least sizes found.
func (s *leastSizes) narrow(r ranges) {
	for name, from := range s.least {
		r.limit(name, from, sym.PosInf)
	}
}
