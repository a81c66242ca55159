package sym

import "slices"

// Min returns the lesser of a and b.
func Min(a, b Expr) Expr {
	if a.p == nil && b.p == nil {
		return Int(min(a.c, b.c))
	}
	return extremum(KindMin, a, b)
}

// Max returns the greater of a and b.
func Max(a, b Expr) Expr {
	if a.p == nil && b.p == nil {
		return Int(max(a.c, b.c))
	}
	return extremum(KindMax, a, b)
}

// extremum returns the min or the max of one or more operands.
func extremum(kind AtomKind, operands ...Expr) Expr {
	if slices.ContainsFunc(operands, Expr.IsUnknown) {
		return Unknown()
	}
	covers := func(a, b Expr) (bool, bool) {
		d := difference(a, b)
		if kind == KindMin {
			return d.hi <= 0, d.lo >= 0
		}
		return d.lo >= 0, d.hi <= 0
	}
	// Pruning comes first too, since a whole min can be below something that none of its operands is.
	var buf [maxOperands]Expr
	args := prune(append(buf[:0], operands...), covers)
	for i := 0; i < len(args) && len(args) > 1 && len(args) <= maxOperands; i++ {
		if inner := args[i].operandsOf(kind); inner != nil {
			args = prune(append(slices.Delete(args, i, i+1), inner...), covers)
			i = -1
		}
	}
	switch {
	case len(args) == 1:
		return args[0]
	case len(args) > maxOperands:
		return Unknown()
	}
	s := args[0].span()
	for _, arg := range args[1:] {
		if o := arg.span(); kind == KindMin {
			s = span{min(s.lo, o.lo), min(s.hi, o.hi)}
		} else {
			s = span{max(s.lo, o.lo), max(s.hi, o.hi)}
		}
	}
	return fromAtom(Atom{Kind: kind, Args: append([]Expr(nil), args...)}, s)
}

// operandsOf returns the operands of e if it is a min or max of the given kind, perhaps scaled and
// shifted by constants: 5-max(a,b) is min(5-a,5-b).
func (e Expr) operandsOf(kind AtomKind) []Expr {
	if len(e.terms()) != 1 || len(e.p.terms[0].factors) != 1 {
		return nil
	}
	coef, a := e.p.terms[0].coef, e.p.terms[0].factors[0]
	if a.Kind != KindMin && a.Kind != KindMax || (a.Kind == kind) != (coef > 0) {
		return nil
	}
	operands := make([]Expr, len(a.Args))
	for i, arg := range a.Args {
		if operands[i] = arg.MulInt(coef).AddInt(e.c); operands[i].IsUnknown() {
			return nil
		}
	}
	return operands
}

// prune sorts args in place and drops each one that another covers. The two answers of covers are
// whether a covers b, and whether b covers a. It stops early with more than maxOperands left.
func prune(args []Expr, covers func(a, b Expr) (bool, bool)) []Expr {
	slices.SortFunc(args, compare)
	kept := args[:0]
next:
	for _, arg := range args {
		for i := 0; i < len(kept); i++ {
			switch stays, goes := covers(kept[i], arg); {
			case stays:
				continue next
			case goes:
				kept = slices.Delete(kept, i, i+1)
				i--
			}
		}
		if kept = append(kept, arg); len(kept) > maxOperands {
			break
		}
	}
	return kept
}
