package infer

import (
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// settle gives the outputs of node i their final facts: the answer, completed from declarations, with a fresh symbol
// for each unknown dim. It reports whether any differs from the answer. An answer without facts says nothing.
func (w *walker) settle(i int, a answer) (changed bool) {
	s := &w.steps[i]
	s.done = true
	if len(a.unruled) > 0 && w.report != nil {
		w.report.Unruled[s.Node] = a.unruled
	}
	inherited := w.doubtOf(s.Inputs)
	for _, sub := range s.Subgraphs {
		inherited = max(inherited, w.doubtOf(sub.Graph.Outputs))
	}
	if len(a.unruled) > 0 {
		inherited = rankMissing
	} else if inherited == rankMissing && sizedByData(s.Node) {
		inherited = mayBeDeclared
	}
	var names namer
	for k, out := range s.Outputs {
		if out == nil {
			continue
		}
		var given *internedFact
		if k < len(a.facts) {
			given = a.facts[k]
		} else {
			given = w.intern(&fact.Fact{})
		}
		final := given
		if !given.exact || out.Declared != nil && len(out.Declared.Ints) > 0 {
			if names.prefix == "" {
				names.prefix = w.prefix(i)
			}
			var f *fact.Fact
			if w.lowered {
				f = given.Fill(out.Declared, startsWith(names.prefix))
			} else {
				f = w.complete(out, given.Fact, inherited)
			}
			if w.options.GuessRank && len(s.Inputs) > 0 {
				f = f.Fill(rankOf(factOf(s.Inputs[0])), nil)
			}
			if f = names.complete(f); f != given.Fact {
				final = w.intern(f)
			}
			if inherited == rankMissing && w.report != nil {
				w.report.noteUndetermined(f, names.prefix)
			}
		}
		s.out[k].fact, out.Fact, changed = final, final.Fact, changed || final != given
		w.noteDoubt(out, inherited)
	}
	return changed
}

// rankOf keeps the type and rank of a tensor, and nothing of another value.
func rankOf(f *fact.Fact) *fact.Fact {
	if f.Kind != fact.KindTensor {
		return nil
	}
	return f.WithoutElements().Map(func(sym.Expr) sym.Expr { return sym.Unknown() })
}

func startsWith(prefix string) func(sym.Symbol) bool {
	return func(s sym.Symbol) bool { return strings.HasPrefix(s.Name, prefix) }
}

// holds returns a test for expressions with a symbol that was made under prefix.
func holds(prefix string) func(sym.Expr) bool {
	return func(e sym.Expr) bool { return e.HasFresh() && slices.ContainsFunc(e.Symbols(), startsWith(prefix)) }
}

// namer makes the symbols that the host adds at one node.
type namer struct {
	prefix string
	made   int
}

func (n *namer) next(lo, hi int64) sym.Expr {
	n.made++
	return sym.VarIn(n.prefix+"_"+strconv.Itoa(n.made), lo, hi)
}

// complete replaces each unknown dim and element of a tensor with a symbol of its own.
func (n *namer) complete(f *fact.Fact) *fact.Fact {
	if !f.Any(sym.Expr.IsUnknown) {
		return f
	}
	g := *f
	g.Dims = n.replace(f.Dims, 0, sym.PosInf)
	if f.Type == dtype.Bool {
		g.Ints = n.replace(f.Ints, 0, 1)
	} else {
		g.Ints = n.replace(f.Ints, sym.NegInf, sym.PosInf)
	}
	g.Items = slices.Clone(f.Items)
	for i, item := range g.Items {
		g.Items[i] = n.complete(item)
	}
	return &g
}

func (n *namer) replace(exprs []sym.Expr, lo, hi int64) []sym.Expr {
	exprs = slices.Clone(exprs)
	for i, e := range exprs {
		if e.IsUnknown() {
			exprs[i] = n.next(lo, hi)
		}
	}
	return exprs
}
