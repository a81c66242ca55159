package program

import (
	"slices"
	"strconv"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/sdk/sym"
)

// Guards are the conditions on the inputs' dims under which a program holds. The zero value has none.
type Guards struct {
	// ranges restates the symbols' ranges, which the other conditions take for granted.
	ranges []*formula.Formula
	others []*formula.Formula
	// recorded marks those that came from PyTorch, which need not hold where a dim is 0.
	recorded map[*formula.Formula]bool
	// signed marks the symbols that are number inputs, and so may be negative.
	signed map[string]bool
}

// remaining returns the ranges and the guards that were not absorbed, over the final dims.
func (d *Dims) remaining() Guards {
	g := Guards{recorded: map[*formula.Formula]bool{}, signed: map[string]bool{}}
	for _, name := range d.symbols {
		if s, ok := d.current[name].Symbol(); ok && d.numbers[name] {
			g.signed[s.Name] = true
		}
	}
	for _, s := range d.open() {
		whole, _ := g.unbounded(s)
		lo, hi := whole.Bounds()
		if s.Min != lo {
			g.ranges = append(g.ranges, formula.Apply(">=", formula.Int(whole), formula.Int(sym.Int(s.Min))))
		}
		if s.Max != hi {
			g.ranges = append(g.ranges, formula.Apply("<=", formula.Int(whole), formula.Int(sym.Int(s.Max))))
		}
	}
	for _, guard := range d.guards {
		f := guard.Subst(d.Of)
		g.others, g.recorded[f] = append(g.others, f), !guard.exact
	}
	return g
}

// unbounded returns s with every value that the model can be given for it.
func (g *Guards) unbounded(s sym.Symbol) (sym.Expr, bool) {
	if g.signed[s.Name] {
		return sym.VarIn(s.Name, sym.NegInf, sym.PosInf), true
	}
	return sym.Var(s.Name), true
}

// Add adds a condition over the final dims.
func (g *Guards) Add(f *formula.Formula) { g.others = append(g.others, f.Fold(nil).Conjuncts()...) }

// Conditions returns the fewest conditions that say all that the guards do. Their symbols have no ranges,
// so that nothing takes them for proven.
func (g *Guards) Conditions() []*formula.Formula {
	open := slices.DeleteFunc(slices.Clone(g.others), func(f *formula.Formula) bool { return f.Decide() == sym.Yes })
	conditions := slices.Clone(g.ranges)
	for _, f := range formula.Reduce(open, g.assumed) {
		conditions = append(conditions, f.Shortest().Subst(g.unbounded))
	}
	return conditions
}

func (g *Guards) assumed(f *formula.Formula) formula.Substitution {
	return func(s sym.Symbol) (sym.Expr, bool) { return positive(s), g.recorded[f] && !g.signed[s.Name] }
}

// parseGuard reads a condition that a request or a traced file states over the inputs, as in inputs[0].shape[1] >= 2.
// It returns nil if the text is no such condition.
func parseGuard(text string, inputs []*Value) *formula.Formula {
	f := formula.Parse(text, formula.Names{Path: func(path []string) *formula.Formula {
		in := item(inputs, path[1])
		switch {
		case path[0] != "inputs" || in == nil:
			return nil
		case len(path) == 2 && (*in).Number && len((*in).Recorded.Ints) == 1:
			return formula.Int((*in).Recorded.Ints[0])
		case len(path) == 4 && path[2] == "shape" && item((*in).Recorded.Dims, path[3]) != nil:
			return formula.Int(*item((*in).Recorded.Dims, path[3]))
		}
		return nil
	}})
	if f == nil || len(f.Symbols()) == 0 && f.Decide() == sym.Maybe {
		return nil
	}
	return f
}

// item returns the item of a list whose index a text gives, or nil.
func item[T any](list []T, index string) *T {
	if i, err := strconv.Atoi(index); err == nil && 0 <= i && i < len(list) {
		return &list[i]
	}
	return nil
}
