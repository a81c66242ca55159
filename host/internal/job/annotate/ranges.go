package annotate

import (
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/sym"
)

// maxNarrowings is how often a model is inferred again with what it showed about its inputs.
const maxNarrowings = 4

// A survey finds the input dims that must be larger than their range says. No dim is negative in a run, so
// a model with a dim of n//320-1 needs an n of 320. Only with that known is x[:n//320-1] a plain slice.
type survey struct {
	least map[string]int64
	// tangled means that some dim is not plain, so that knowing more may help.
	tangled bool

	seen map[string]bool
	// nodes is how many have been looked at.
	nodes int
}

func newSurvey() *survey { return &survey{least: map[string]int64{}, seen: map[string]bool{}} }

// narrows takes the first nodes of the main graph, more with each call, and reports whether to infer it again.
func (s *survey) narrows(nodes []*graph.Node) bool {
	for v := range computed(nodes[s.nodes:]) {
		if v.Fact == nil {
			continue
		}
		for _, d := range v.Fact.Dims {
			s.add(d)
		}
	}
	s.nodes = len(nodes)
	return s.tangled && len(s.least) > 0
}

func (s *survey) add(d sym.Expr) {
	if _, number := d.Const(); number || s.seen[d.Encode()] {
		return
	}
	s.seen[d.Encode()] = true
	s.tangled = s.tangled || d.HasFresh() || chooses(d)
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

// narrow raises the least sizes of input dims.
func (d *inputDims) narrow(least map[string]int64) {
	for name, from := range least {
		if s, ok := d.symbols[name].Symbol(); ok {
			d.symbols[name] = sym.VarIn(name, from, s.Max)
		}
	}
	clear(d.parsed)
	spelled := map[string]string{}
	for _, text := range d.spelled {
		if key := d.parse(text).Encode(); spelled[key] == "" || text < spelled[key] {
			spelled[key] = text
		}
	}
	d.spelled = spelled
}
