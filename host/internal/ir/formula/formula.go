// Package formula owns Python expressions over dims, as PyTorch records its guards and sizes. They need more than
// package sym has: floats, comparisons and logic.
package formula

import (
	"cmp"
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/sym"
)

// Formula is an immutable expression. As in Python, true is 1 and false is 0.
type Formula struct {
	// Op is an operator ("//", "<=", "and", "not"), "if" for Args[1] if Args[0] else Args[2],
	// or a function ("math.trunc"). It is empty in a leaf.
	Op   string
	Args []*Formula

	kind    leafKind
	integer sym.Expr
	float   float64
	text    string
}

// Substitution gives the expression that takes a symbol's place, if one does. Nil replaces nothing.
type Substitution func(sym.Symbol) (sym.Expr, bool)

type leafKind uint8

const (
	notLeaf leafKind = iota
	intLeaf
	floatLeaf
	textLeaf
	undefinedLeaf // a division by zero
)

// Int returns the formula that is e.
func Int(e sym.Expr) *Formula { return &Formula{kind: intLeaf, integer: e} }

// Float returns the formula that is v.
func Float(v float64) *Formula { return &Formula{kind: floatLeaf, float: v} }

// Text returns a formula that can be printed and not computed.
func Text(text string) *Formula { return &Formula{kind: textLeaf, text: text} }

// Apply returns op applied to args.
func Apply(op string, args ...*Formula) *Formula { return &Formula{Op: op, Args: args} }

func boolean(v bool) *Formula {
	if v {
		return Int(sym.Int(1))
	}
	return Int(sym.Int(0))
}

// AsInt returns the integer that f is, if it is a leaf.
func (f *Formula) AsInt() (sym.Expr, bool) { return f.integer, f.kind == intLeaf }

// AsFloat returns the float that f is, if it is a leaf.
func (f *Formula) AsFloat() (float64, bool) { return f.float, f.kind == floatLeaf }

// Any reports whether test holds for f or for some part of it.
func (f *Formula) Any(test func(*Formula) bool) bool {
	return test(f) || slices.ContainsFunc(f.Args, func(arg *Formula) bool { return arg.Any(test) })
}

// Symbols lists the distinct symbols in f, from left to right.
func (f *Formula) Symbols() []sym.Symbol {
	var symbols []sym.Symbol
	f.Any(func(part *Formula) bool {
		for _, s := range part.integer.Symbols() {
			if !slices.Contains(symbols, s) {
				symbols = append(symbols, s)
			}
		}
		return false
	})
	return symbols
}

// IsComparison reports whether f compares two numbers.
func (f *Formula) IsComparison() bool {
	return precedence(f.Op) == precedence("==") && len(f.Args) == 2
}

// Conjuncts lists the conditions that must all hold for f to.
func (f *Formula) Conjuncts() []*Formula { return f.operandsOf("and") }

// operandsOf flattens nested uses of an associative operator.
func (f *Formula) operandsOf(op string) []*Formula {
	if f.Op != op {
		return []*Formula{f}
	}
	var parts []*Formula
	for _, arg := range f.Args {
		parts = append(parts, arg.operandsOf(op)...)
	}
	return parts
}

// Size computes f with each symbol replaced. It gives sym.Unknown if package sym cannot express the result.
func (f *Formula) Size(replace Substitution) sym.Expr {
	if g := f.Fold(replace); g.kind == intLeaf {
		return g.integer
	}
	return sym.Unknown()
}

// Truth tells whether a folded formula holds.
func (f *Formula) Truth() sym.Truth {
	switch {
	case f.kind == undefinedLeaf, f.kind == intLeaf && f.integer.Is(0):
		return sym.No
	case f.kind == intLeaf && f.integer.Eq(sym.Int(0)) == sym.No:
		return sym.Yes
	}
	return sym.Maybe
}

func (f *Formula) number() (float64, bool) {
	n, ok := f.integer.Const()
	if f.kind == intLeaf {
		return float64(n), ok
	}
	return f.float, f.kind == floatLeaf
}

// Fold replaces symbols, and computes all that it can.
func (f *Formula) Fold(replace Substitution) *Formula {
	return f.rewrite(replace, func(*Formula) bool { return true })
}

// Subst replaces symbols, and computes only what is then a number, so that the formula keeps its spelling.
func (f *Formula) Subst(replace Substitution) *Formula {
	return f.rewrite(replace, func(g *Formula) bool {
		return !slices.ContainsFunc(g.Args, func(arg *Formula) bool { _, known := arg.number(); return !known })
	})
}

// rewrite replaces symbols, and computes the operations for which computed is true.
func (f *Formula) rewrite(replace Substitution, computed func(*Formula) bool) *Formula {
	if f.kind == intLeaf && replace != nil {
		return Int(f.integer.Subst(replace))
	}
	if f.kind != notLeaf {
		return f
	}
	g := &Formula{Op: f.Op, Args: make([]*Formula, len(f.Args))}
	for i, arg := range f.Args {
		g.Args[i] = arg.rewrite(replace, computed)
	}
	if !computed(g) {
		return g
	}
	if known := g.logic(); known != nil {
		return known
	}
	if known := g.arithmetic(); known != nil {
		return known
	}
	return cmp.Or(g.comparedByBounds(), g)
}

func (f *Formula) logic() *Formula {
	switch {
	case f.Op == "not" && len(f.Args) == 1 && f.Args[0].Truth() != sym.Maybe:
		return boolean(f.Args[0].Truth() == sym.No)
	case f.Op == "if" && len(f.Args) == 3 && f.Args[0].Truth() == sym.Yes:
		return f.Args[1]
	case f.Op == "if" && len(f.Args) == 3 && f.Args[0].Truth() == sym.No:
		return f.Args[2]
	case f.Op != "and" && f.Op != "or":
		return nil
	}
	decisive := sym.No
	if f.Op == "or" {
		decisive = sym.Yes
	}
	var open []*Formula
	for _, arg := range f.Args {
		switch arg.Truth() {
		case decisive:
			return boolean(decisive == sym.Yes)
		case sym.Maybe:
			open = append(open, arg)
		}
	}
	switch len(open) {
	case 0:
		return boolean(decisive == sym.No)
	case 1:
		return open[0]
	}
	return Apply(f.Op, open...)
}

func (f *Formula) arithmetic() *Formula {
	if len(f.Args) == 0 || len(f.Args) > 2 || f.Op == "not" {
		return nil
	}
	a, b := f.Args[0], f.Args[len(f.Args)-1]
	x, xKnown := a.number()
	y, yKnown := b.number()
	divides := f.Op == "//" || f.Op == "%" || f.Op == "/"
	if a.kind == undefinedLeaf || b.kind == undefinedLeaf || divides && yKnown && y == 0 {
		return &Formula{kind: undefinedLeaf}
	}
	if len(f.Args) == 1 {
		return unary(f.Op, a)
	}
	if a.kind == intLeaf && b.kind == intLeaf {
		if e := onInts(f.Op, a.integer, b.integer); !e.IsUnknown() {
			return Int(e)
		}
		if f.Op != "/" {
			return nil
		}
	}
	if !xKnown || !yKnown {
		return nil
	}
	return onFloats(f.Op, x, y)
}

// rounding returns the function that rounds as op does, or nil.
func rounding(op string) func(float64) float64 {
	switch op {
	case "math.trunc":
		return math.Trunc
	case "math.floor":
		return math.Floor
	case "math.ceil":
		return math.Ceil
	case "round":
		return math.RoundToEven
	}
	return nil
}

func unary(op string, a *Formula) *Formula {
	x, known := a.number()
	round := rounding(op)
	switch {
	case round != nil && a.kind == intLeaf:
		return a
	case op == "abs" && a.kind == intLeaf:
		return Int(sym.Max(a.integer, a.integer.Neg()))
	case !known:
		return nil
	case round != nil && math.Abs(x) < 1<<62:
		return Int(sym.Int(int64(round(x))))
	case op == "float":
		return Float(x)
	case op == "abs":
		return Float(math.Abs(x))
	case op == "math.sqrt":
		return Float(math.Sqrt(x))
	}
	return nil
}

func onInts(op string, a, b sym.Expr) sym.Expr {
	answer := func(t, holds sym.Truth) sym.Expr {
		if t == sym.Maybe {
			return sym.Unknown()
		}
		return boolean(t == holds).integer
	}
	switch op {
	case "+":
		return a.Add(b)
	case "-":
		return a.Sub(b)
	case "*":
		return a.Mul(b)
	case "//":
		return a.FloorDiv(b)
	case "%":
		return a.Mod(b)
	case "min":
		return sym.Min(a, b)
	case "max":
		return sym.Max(a, b)
	case "**":
		return a.Pow(b)
	case "==":
		return answer(a.Eq(b), sym.Yes)
	case "!=":
		return answer(a.Eq(b), sym.No)
	case "<":
		return answer(a.Less(b), sym.Yes)
	case "<=":
		return answer(a.LessEq(b), sym.Yes)
	case ">":
		return answer(a.Greater(b), sym.Yes)
	case ">=":
		return answer(a.GreaterEq(b), sym.Yes)
	}
	return sym.Unknown()
}

func onFloats(op string, x, y float64) *Formula {
	switch op {
	case "+":
		return Float(x + y)
	case "-":
		return Float(x - y)
	case "*":
		return Float(x * y)
	case "/":
		return Float(x / y)
	case "**":
		return Float(math.Pow(x, y))
	case "min":
		return Float(min(x, y))
	case "max":
		return Float(max(x, y))
	case "==", "!=", "<", "<=", ">", ">=":
		return Int(onInts(op, sym.Int(int64(cmp.Compare(x, y))), sym.Int(0)))
	}
	return nil
}
