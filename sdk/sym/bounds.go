package sym

import "slices"

// proofSteps limits the work spent on one end of the bounds. Running out only loosens that end.
const proofSteps = 48

// Bounds returns limits that e never passes, both included, with [NegInf] and [PosInf] for none.
func (e Expr) Bounds() (lo, hi int64) {
	s := e.span()
	return s.lo, s.hi
}

func (e Expr) span() span {
	if e.p == nil {
		return span{e.c, e.c}
	}
	s := e.p.tightSpan().shift(e.c)
	// Slice adds a dim to ends near MinInt64. Only there does it matter that a symbol is an int64.
	if _, lone := (Expr{p: e.p}).Symbol(); lone && e.c < NegInf/2 {
		s.hi = min(s.hi, PosInf+e.c)
	}
	return s
}

func (e Expr) roughSpan() span {
	if e.p == nil {
		return span{e.c, e.c}
	}
	return e.p.rough.shift(e.c)
}

func (s span) shift(c int64) span { return s.add(span{c, c}) }

// independent reports whether the terms plainly cannot offset each other.
func (p *poly) independent() bool {
	return len(p.terms) < 2 || len(p.terms[0].factors) == 1 && !Expr{p: p}.hasCompound()
}

func (p *poly) tightSpan() span {
	if p.independent() {
		return p.rough
	}
	if s := p.tight.Load(); s != nil {
		return *s
	}
	below, above := prover{proofSteps}, prover{proofSteps}
	e := Expr{p: p}
	s := span{below.lower(e), min(p.rough.hi, span{above.lower(e.Neg()), PosInf}.neg().hi)}
	p.tight.Store(&s)
	return s
}

// prover finds lower bounds by replacing one atom at a time with what is known about it, so that
// terms which move together cancel. It builds no atom, so it never starts another proof.
type prover struct{ steps int }

// linear is an expression seen as rest + weight*atom.
type linear struct {
	rest, weight Expr
	atom         *atom
	rising       bool // the weight is never negative; otherwise it is never positive
}

func (l linear) at(value Expr) Expr { return l.rest.Add(l.weight.Mul(value)) }

// needsAll reports whether a lower bound has to hold for every operand of the atom, not just one.
func (l linear) needsAll() bool {
	return l.atom.Kind == KindBroadcast || l.atom.Kind == KindMin && l.rising || l.atom.Kind == KindMax && !l.rising
}

// urgency puts first the steps that lose nothing, and last those that have to choose.
func (l linear) urgency() int {
	switch {
	case l.atom.Kind == KindSymbol:
		return 1
	case l.needsAll():
		return 3*maxSize + l.atom.size
	case l.atom.Kind == KindFloorDiv:
		return 2*maxSize + l.atom.size
	}
	return maxSize + l.atom.size
}

func (p *prover) lower(e Expr) int64 {
	lo := e.roughSpan().lo
	if e.p == nil || p.steps <= 0 || e.p.independent() {
		return lo
	}
	p.steps--
	l, ok := nextAtom(e)
	if !ok {
		return lo
	}
	switch {
	case l.needsAll():
		least := int64(PosInf)
		for _, arg := range l.atom.Args {
			if least = min(least, p.lower(l.at(arg))); least <= lo {
				break
			}
		}
		lo = max(lo, least)
	case l.atom.Kind == KindFloorDiv:
		lo = max(lo, p.lowerQuotient(l))
	default:
		for _, arg := range l.atom.Args {
			lo = max(lo, p.lower(l.at(arg)))
		}
	}
	// The atom's own bounds can say more than its operands do.
	if s := l.atom.span; l.rising && s.lo != NegInf {
		lo = max(lo, p.lower(l.at(Int(s.lo))))
	} else if !l.rising && s.hi != PosInf {
		lo = max(lo, p.lower(l.at(Int(s.hi))))
	}
	return lo
}

// nextAtom picks the most urgent atom of e among those whose weight has a known sign.
func nextAtom(e Expr) (best linear, found bool) {
	for _, t := range e.p.terms {
		for i, a := range t.factors {
			// The sign is tried both ways first, to spare the split for an atom that cannot win.
			if found && max(linear{atom: a}.urgency(), linear{atom: a, rising: true}.urgency()) <= best.urgency() {
				continue
			}
			if a.Kind != KindSymbol && e.encloses(a) {
				continue // it may cancel once the atom around it is opened
			}
			weight, rest := e.splitMultiples(term{1, t.factors[i : i+1]})
			s := weight.roughSpan()
			l := linear{rest, weight, a, s.lo >= 0}
			if (s.lo >= 0 || s.hi <= 0) && (!found || l.urgency() > best.urgency()) {
				best, found = l, true
			}
		}
	}
	return best, found
}

// encloses reports whether a occurs inside another atom of e.
func (e Expr) encloses(a *atom) bool {
	for _, t := range e.terms() {
		for _, outer := range t.factors {
			if outer.size > a.size && slices.ContainsFunc(outer.Args, a.occursIn) {
				return true
			}
		}
	}
	return false
}

func (a *atom) occursIn(e Expr) bool {
	for _, t := range e.terms() {
		if _, found := slices.BinarySearchFunc(t.factors, a, compareAtoms); found {
			return true
		}
	}
	return e.encloses(a)
}

// lowerQuotient uses that d*(n//d) is n less a remainder, which lies from 0 toward d.
func (p *prover) lowerQuotient(l linear) int64 {
	n, d := l.atom.Args[0], l.atom.Args[1]
	if d.p == nil {
		if l.rising {
			n = n.AddInt(1 - d.c)
		}
		scaled := p.lower(l.rest.Mul(d).Add(l.weight.Mul(n)))
		if scaled == NegInf {
			return NegInf
		}
		return Int(scaled).CeilDiv(d).c
	}
	lo, divisor := int64(NegInf), d.span()
	if k, ok := l.weight.ExactDiv(d); ok {
		var remainders []Expr
		if divisor.hi > 0 {
			remainders = append(remainders, d.AddInt(-1))
		}
		if divisor.lo < 0 {
			remainders = append(remainders, d.AddInt(1))
		}
		// The value is linear in the remainder, so it is least at one of the ends.
		s := k.roughSpan()
		switch {
		case divisor.lo >= 0 && s.hi <= 0, divisor.hi <= 0 && s.lo >= 0:
			remainders = []Expr{{}}
		case divisor.lo >= 0 && s.lo >= 0, divisor.hi <= 0 && s.hi <= 0:
		default:
			remainders = append(remainders, Expr{})
		}
		lows := make([]int64, len(remainders))
		for i, r := range remainders {
			lows[i] = p.lower(l.rest.Add(k.Mul(n.Sub(r))))
		}
		lo = slices.Min(lows)
	}
	if !l.rising && divisor.lo >= 0 && n.span().lo >= 0 {
		lo = max(lo, p.lower(l.at(n))) // n//d is at most n
	}
	return lo
}
