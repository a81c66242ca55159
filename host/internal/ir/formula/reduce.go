package formula

import (
	"slices"

	"github.com/opdock/opdock/sdk/sym"
)

// maxCompared bounds the conditions that Reduce compares in pairs. Past it they are all kept.
const maxCompared = 500

// Reduce drops the conditions that others imply, and makes one equation of two inequalities that allow no more.
// The implications may rest on a substitution for each condition, such as one that makes every dim positive.
func Reduce(conditions []*Formula, assuming func(*Formula) Substitution) []*Formula {
	seen := map[string]bool{}
	kept := slices.DeleteFunc(slices.Clone(conditions), func(f *Formula) bool {
		repeated := seen[f.String()]
		seen[f.String()] = true
		return repeated
	})
	if len(kept) > maxCompared {
		return kept
	}
	for i, f := range kept {
		kept[i] = f.plain()
	}
	for i := range kept {
		excludeBound(kept, i)
	}
	kept = withoutBounded(kept)
	for i := range kept {
		joinInequalities(kept, i)
	}
	for i, f := range slices.Backward(kept) {
		if f != nil && isImplied(kept, i, assuming(f)) {
			kept[i] = nil
		}
	}
	return slices.DeleteFunc(kept, func(f *Formula) bool { return f == nil })
}

// excludeBound makes a >= b+1 of the condition at i, if it is a >= b and another is a != b.
func excludeBound(conditions []*Formula, i int) {
	c, ok := conditions[i].Constraint()
	if ok && c.Op == ">=" && slices.ContainsFunc(conditions, func(other *Formula) bool {
		if other.Op != "!=" {
			return false
		}
		unequal, ok := other.Constraint()
		return ok && unequal.Implies(Constraint{c.Expr, "!="})
	}) {
		conditions[i] = Constraint{c.Expr.AddInt(-1), ">="}.Formula()
	}
}

// withoutBounded drops the conditions on several symbols that follow from the bounds that others put on each.
func withoutBounded(conditions []*Formula) []*Formula {
	bySymbol := map[sym.Symbol][]*Formula{}
	for _, f := range conditions {
		if symbols := f.Symbols(); len(symbols) == 1 {
			bySymbol[symbols[0]] = append(bySymbol[symbols[0]], f)
		}
	}
	narrowed := map[sym.Symbol]sym.Expr{}
	for s, own := range bySymbol {
		narrowed[s] = Narrow(s, own...).Expr()
	}
	return slices.DeleteFunc(conditions, func(f *Formula) bool {
		return len(f.Symbols()) > 1 && f.Subst(func(s sym.Symbol) (sym.Expr, bool) { e, ok := narrowed[s]; return e, ok }).Decide() == sym.Yes
	})
}

func joinInequalities(conditions []*Formula, i int) {
	if conditions[i] == nil {
		return
	}
	c, ok := conditions[i].Constraint()
	for j := i + 1; j < len(conditions) && ok && c.Op == ">="; j++ {
		if conditions[j] == nil {
			continue
		}
		if other, ok := conditions[j].Constraint(); ok && other.Op == ">=" && other.Expr.Equal(c.Expr.Neg()) {
			conditions[i], conditions[j] = Constraint{c.Expr, "=="}.Formula(), nil
		}
	}
}

func isImplied(conditions []*Formula, i int, assumed Substitution) bool {
	f := conditions[i].Subst(assumed)
	c, compares := f.Constraint()
	for j, other := range conditions {
		if j == i || other == nil {
			continue
		}
		other = other.Subst(assumed)
		if known, ok := other.Constraint(); ok && compares && known.WithoutPositiveFactors().Implies(c.WithoutPositiveFactors()) {
			return true
		}
		if multiples := other.asCongruence(); multiples != nil && f.Subst(multiples).Decide() == sym.Yes {
			return true
		}
	}
	return false
}
