package annotate

import (
	"github.com/opdock/opdock/host/internal/graph"
	"github.com/opdock/opdock/sdk/sym"
)

// maxNarrowings is how often a model is inferred again with what it showed about its inputs.
const maxNarrowings = 3

// leastSizes returns the input dims that must be larger than their range says. No dim is negative in a run, so
// a model with a dim of n//320-1 needs an n of 320. Only with that known is x[:n//320-1] a plain slice.
// It returns none if all dims are plain already.
func leastSizes(g *graph.Graph) map[string]int64 {
	least, seen, tangled := map[string]int64{}, map[string]bool{}, false
	for v := range computed(g) {
		if v.Fact == nil {
			continue
		}
		for _, d := range v.Fact.Dims {
			if _, number := d.Const(); number || seen[d.Encode()] {
				continue
			}
			seen[d.Encode()] = true
			tangled = tangled || d.HasFresh() || chooses(d)
			if lo, _ := d.Bounds(); lo >= 0 || d.HasFresh() {
				continue
			}
			for _, s := range d.Symbols() {
				if from := d.AddInt(1).PositiveFrom(s); from > s.Min && from < s.Max {
					least[s.Name] = max(least[s.Name], from)
				}
			}
		}
	}
	if !tangled {
		return nil
	}
	return least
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
