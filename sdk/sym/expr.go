// Package sym owns symbolic integers: the dims of tensors, and the elements of small ones.
//
// An expression is kept canonical by its constructors: a constant plus a sorted sum of
// integer-weighted products of atoms. Every simplification, bound and comparison holds for all
// values in the symbols' ranges at which the expression has a value: no divisor is 0, the operands
// of a broadcast are dims that do broadcast, and every operand fits in an int64.
//
// [Expr.String] and [Parse] write and read the text in model files. [Expr.Encode] and [Decode] use
// a lossless text, without spaces and with Python's precedence and rounding:
//
//	sum     = product {("+" | "-") product}
//	product = factor {("*" | "//") factor}
//	factor  = "-" factor | decimal | symbol | "(" sum ")" | call | "unknown()"
//	call    = ("min" | "max" | "broadcast") "(" sum {"," sum} ")"
//	symbol  = (identifier | Go string literal) ["[" [integer] ":" [integer] "]"]
//
// A range includes both ends, and an end left out is infinite. No range means [0:].
package sym

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync/atomic"
)

// NegInf and PosInf stand for no limit in bounds and ranges.
const (
	NegInf = math.MinInt64
	PosInf = math.MaxInt64
)

const (
	maxSize     = 256 // terms and atoms in an expression, nested ones included
	maxOperands = 8   // of one min, max or broadcast; they are compared in pairs
)

// Expr is a symbolic integer. It is immutable and safe for concurrent use. The zero value is 0.
type Expr struct {
	_ [0]func() // == would compare addresses

	c int64
	p *poly // nil in a constant
}

// poly is the part of an expression that is not constant. It has no terms only in Unknown.
type poly struct {
	terms []term // in the order of compareFactors
	size  int
	fresh bool
	rough span // the sum of the terms' bounds

	tight   atomic.Pointer[span]
	encoded atomic.Pointer[encoding]
}

type term struct {
	coef    int64   // neither 0 nor MinInt64, so it can be negated
	factors []*atom // in the order of compareAtoms; a power repeats its atom
}

type atom struct {
	Atom

	size  int
	fresh bool
	span  span
}

// poison is shared by all unknown expressions, and never written to.
var poison = &poly{rough: span{NegInf, PosInf}}

// Int returns the constant n.
func Int(n int64) Expr { return Expr{c: n} }

// Ints returns the constants ns.
func Ints(ns ...int64) []Expr {
	es := make([]Expr, len(ns))
	for i, n := range ns {
		es[i].c = n
	}
	return es
}

// Ones returns count dims of 1, or none if count is not positive.
func Ones(count int) []Expr { return slices.Repeat([]Expr{Int(1)}, max(count, 0)) }

// Unknown returns the result of an overflow, a division by the constant 0, or an expression past
// the size cap. Like NaN it spreads through arithmetic and equals nothing, not even itself.
func Unknown() Expr { return Expr{p: poison} }

// IsUnknown reports whether e is [Unknown].
func (e Expr) IsUnknown() bool { return e.p == poison }

// Const returns the value of e if it is a constant.
func (e Expr) Const() (int64, bool) {
	if e.p != nil {
		return 0, false
	}
	return e.c, true
}

// Is reports whether e is the constant n.
func (e Expr) Is(n int64) bool { return e.p == nil && e.c == n }

// Consts returns the values of es if all are constants.
func Consts(es []Expr) ([]int64, bool) {
	if slices.ContainsFunc(es, func(e Expr) bool { return e.p != nil }) {
		return nil, false
	}
	ns := make([]int64, len(es))
	for i, e := range es {
		ns[i] = e.c
	}
	return ns, true
}

// Equal reports whether e and o have the same canonical form. [Expr.Eq] proves more, at a price.
func (e Expr) Equal(o Expr) bool { return e.c == o.c && !e.IsUnknown() && compare(e, o) == 0 }

// EqualAll reports whether a and b have the same length and are [Expr.Equal] in every place.
func EqualAll(a, b []Expr) bool { return slices.EqualFunc(a, b, Expr.Equal) }

// AtomKind tells what an [Atom] computes.
type AtomKind uint8

// The kinds of atom. Min sorts before max, so that their product never reads as a broadcast.
const (
	KindSymbol    AtomKind = iota // Symbol
	KindFloorDiv                  // Args[0] // Args[1]
	KindMin                       // the least of two or more Args
	KindMax                       // the greatest of two or more Args
	KindBroadcast                 // the dim that two or more Args broadcast to
)

// Atom is a factor that sums and products cannot take apart.
type Atom struct {
	Kind   AtomKind
	Symbol Symbol
	Args   []Expr
}

// Expr returns the expression that consists of a.
func (a Atom) Expr() Expr {
	switch {
	case a.Kind == KindSymbol:
		return a.Symbol.Expr()
	case a.Kind == KindFloorDiv && len(a.Args) == 2:
		return a.Args[0].FloorDiv(a.Args[1])
	case len(a.Args) == 0:
		return Unknown()
	case a.Kind == KindMin || a.Kind == KindMax:
		return extremum(a.Kind, a.Args...)
	case a.Kind == KindBroadcast:
		return broadcast(a.Args...)
	}
	return Unknown()
}

// Term is Coef times the product of Factors.
type Term struct {
	Coef    int64
	Factors []Atom
}

// Expr returns the expression that consists of t.
func (t Term) Expr() Expr {
	e := Int(t.Coef)
	for _, a := range t.Factors {
		e = e.Mul(a.Expr())
	}
	return e
}

// Terms returns e as a constant plus a sum of terms, which the caller may change.
// Unknown has neither, so check [Expr.IsUnknown] first.
func (e Expr) Terms() (constant int64, terms []Term) {
	for _, t := range e.terms() {
		factors := make([]Atom, len(t.factors))
		for i, a := range t.factors {
			factors[i] = Atom{a.Kind, a.Symbol, slices.Clone(a.Args)}
		}
		terms = append(terms, Term{t.coef, factors})
	}
	return e.c, terms
}

func (e Expr) terms() []term {
	if e.p == nil {
		return nil
	}
	return e.p.terms
}

// atom returns the atom that e consists of, or nil.
func (e Expr) atom() *atom {
	if ts := e.terms(); e.c == 0 && len(ts) == 1 && ts[0].coef == 1 && len(ts[0].factors) == 1 {
		return ts[0].factors[0]
	}
	return nil
}

// fromAtom wraps an atom that is already canonical, in one allocation.
func fromAtom(a Atom, s span) Expr {
	size, fresh := 1, a.Symbol.Fresh()
	for _, arg := range a.Args {
		size++
		if arg.p != nil {
			size += arg.p.size
			fresh = fresh || arg.p.fresh
		}
	}
	if a.Kind == KindBroadcast {
		size *= 2 // String writes the operands twice
	}
	if size >= maxSize {
		return Unknown()
	}
	b := new(struct {
		poly    poly
		terms   [1]term
		factors [1]*atom
		atom    atom
	})
	b.atom = atom{a, size, fresh, s}
	b.factors[0] = &b.atom
	b.terms[0] = term{1, b.factors[:]}
	b.poly = poly{terms: b.terms[:], size: size + 1, fresh: fresh, rough: s}
	return Expr{p: &b.poly}
}

// fromTerms keeps terms, which must be sorted and distinct.
func fromTerms(c int64, terms []term) Expr {
	if len(terms) == 0 {
		return Int(c)
	}
	p := &poly{terms: terms, size: len(terms)}
	for _, t := range terms {
		s := span{t.coef, t.coef}
		for _, a := range t.factors {
			p.size += a.size
			p.fresh = p.fresh || a.fresh
			s = s.mul(a.span)
		}
		p.rough = p.rough.add(s)
	}
	if p.size > maxSize {
		return Unknown()
	}
	return Expr{c: c, p: p}
}

// compare is the total order that makes forms canonical. Constants come first.
func compare(a, b Expr) int {
	if a.p != b.p {
		if a.IsUnknown() || b.IsUnknown() {
			return cmp.Compare(oneIf(a.IsUnknown()), oneIf(b.IsUnknown()))
		}
		if c := slices.CompareFunc(a.terms(), b.terms(), compareTerms); c != 0 {
			return c
		}
	}
	return cmp.Compare(a.c, b.c)
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func compareTerms(a, b term) int {
	if c := compareFactors(a.factors, b.factors); c != 0 {
		return c
	}
	return cmp.Compare(a.coef, b.coef)
}

// compareFactors is the graded lexicographic order. Multiplication keeps it, as long division needs.
func compareFactors(a, b []*atom) int {
	if len(a) != len(b) {
		return len(b) - len(a)
	}
	return slices.CompareFunc(a, b, compareAtoms)
}

func compareAtoms(a, b *atom) int {
	switch {
	case a == b:
		return 0
	case a.Kind != b.Kind:
		return cmp.Compare(a.Kind, b.Kind)
	case a.Kind == KindSymbol:
		return compareSymbols(a.Symbol, b.Symbol)
	}
	return slices.CompareFunc(a.Args, b.Args, compare)
}

func compareSymbols(a, b Symbol) int {
	return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Min, b.Min), cmp.Compare(a.Max, b.Max))
}
