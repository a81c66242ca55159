package sym

import "slices"

// Broadcast returns the dim that a and b broadcast to. It takes for granted that they do: neither
// is negative, and they are equal or one is 1. Constants that do not broadcast give [Unknown].
// Where both are at least 1, the result is their [Max].
func Broadcast(a, b Expr) Expr {
	switch {
	case a.p == nil && a.c < 0 || b.p == nil && b.c < 0:
		return Unknown()
	case a.Is(1):
		return b
	case b.Is(1) || a.Equal(b):
		return a
	}
	return broadcast(a, b)
}

// BroadcastAll is [Broadcast] for two lists of dims, which line up at their ends.
func BroadcastAll(a, b []Expr) []Expr {
	dims := append(Ones(len(b)-len(a)), a...)
	for i, d := range b {
		at := len(dims) - len(b) + i
		dims[at] = Broadcast(dims[at], d)
	}
	return dims
}

func broadcast(operands ...Expr) Expr {
	if len(operands) > maxOperands || slices.ContainsFunc(operands, Expr.IsUnknown) {
		return Unknown()
	}
	if e, ok := neverOne(operands); ok {
		return e
	}
	// As in extremum, operands are compared both whole and taken apart.
	var args []Expr
	for _, e := range prune(slices.Clone(operands), broadcastCovers) {
		if a := e.atom(); a != nil && a.Kind == KindBroadcast {
			args = append(args, a.Args...)
		} else {
			args = append(args, e)
		}
	}
	args = prune(mergePositive(args), broadcastCovers)
	switch {
	case len(args) == 1:
		return args[0]
	case len(args) > maxOperands || slices.ContainsFunc(args, Expr.IsUnknown):
		return Unknown()
	}
	if e, ok := neverOne(args); ok {
		return e
	}
	var s span
	for _, arg := range args {
		s.hi = max(s.hi, arg.span().hi)
	}
	return fromAtom(Atom{Kind: KindBroadcast, Args: args}, s)
}

// neverOne returns the best of the operands that cannot be 1. All of those equal the result.
func neverOne(operands []Expr) (best Expr, found bool) {
	for _, e := range operands {
		switch {
		case e.Eq(Int(1)) != No:
		case e.p == nil && (e.c < 0 || found && best.p == nil && best.c != e.c):
			return Unknown(), true
		case !found, best.HasFresh() && !e.HasFresh(), best.HasFresh() == e.HasFresh() && compare(e, best) < 0:
			best, found = e, true
		}
	}
	return best, found
}

// mergePositive replaces the operands that are at least 1 by their max, which is how they are written.
func mergePositive(args []Expr) []Expr {
	var positive []Expr
	args = slices.DeleteFunc(args, func(e Expr) bool {
		if e.span().lo < 1 {
			return false
		}
		positive = append(positive, e)
		return true
	})
	if positive == nil {
		return args
	}
	return append(args, extremum(KindMax, positive...))
}

// broadcastCovers reports whether a and b broadcast to a, and whether they broadcast to b.
// The greater dim is the result, unless it is 1 and the lesser is 0.
func broadcastCovers(a, b Expr) (toA, toB bool) {
	if aOne, bOne := a.span() == (span{1, 1}), b.span() == (span{1, 1}); aOne || bOne {
		return bOne, aOne
	}
	d := difference(a, b)
	return d.lo >= 0 && Min(a, Int(1)).LessEq(b) == Yes, d.hi <= 0 && Min(b, Int(1)).LessEq(a) == Yes
}
