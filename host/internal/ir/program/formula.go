package program

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/sym"
)

// Formula is a Python expression over dims. Guards and recorded sizes need more than package sym has:
// floats, comparisons and logic. As in Python, true is 1 and false is 0.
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

type leafKind uint8

const (
	notLeaf leafKind = iota
	intLeaf
	floatLeaf
	textLeaf
	undefinedLeaf // a division by zero
)

// IntFormula returns the formula that is e.
func IntFormula(e sym.Expr) *Formula { return &Formula{kind: intLeaf, integer: e} }

// FloatFormula returns the formula that is v.
func FloatFormula(v float64) *Formula { return &Formula{kind: floatLeaf, float: v} }

// TextFormula returns a formula that can be printed and not computed.
func TextFormula(text string) *Formula { return &Formula{kind: textLeaf, text: text} }

// Apply returns op applied to args.
func Apply(op string, args ...*Formula) *Formula { return &Formula{Op: op, Args: args} }

func boolFormula(v bool) *Formula {
	if v {
		return IntFormula(sym.Int(1))
	}
	return IntFormula(sym.Int(0))
}

// Int computes f with each symbol replaced. It gives sym.Unknown if package sym cannot express the result.
func (f *Formula) Int(replace func(sym.Symbol) (sym.Expr, bool)) sym.Expr {
	if g := f.fold(replace); g.kind == intLeaf {
		return g.integer
	}
	return sym.Unknown()
}

// truth tells whether a folded formula holds.
func (f *Formula) truth() sym.Truth {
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

// fold replaces symbols, and computes all that it can.
func (f *Formula) fold(replace func(sym.Symbol) (sym.Expr, bool)) *Formula {
	return f.rewrite(replace, func(*Formula) bool { return true })
}

// rewrite replaces symbols, and computes the operations for which computed is true.
func (f *Formula) rewrite(replace func(sym.Symbol) (sym.Expr, bool), computed func(*Formula) bool) *Formula {
	if f.kind == intLeaf {
		return IntFormula(f.integer.Subst(replace))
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
	return cmp.Or(g.logic(), g.arithmetic(), g)
}

func (f *Formula) logic() *Formula {
	switch {
	case f.Op == "not" && len(f.Args) == 1 && f.Args[0].truth() != sym.Maybe:
		return boolFormula(f.Args[0].truth() == sym.No)
	case f.Op == "if" && len(f.Args) == 3 && f.Args[0].truth() == sym.Yes:
		return f.Args[1]
	case f.Op == "if" && len(f.Args) == 3 && f.Args[0].truth() == sym.No:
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
		switch arg.truth() {
		case decisive:
			return boolFormula(decisive == sym.Yes)
		case sym.Maybe:
			open = append(open, arg)
		}
	}
	switch len(open) {
	case 0:
		return boolFormula(decisive == sym.No)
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
			return IntFormula(e)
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

func unary(op string, a *Formula) *Formula {
	x, known := a.number()
	var round func(float64) float64
	switch op {
	case "math.trunc":
		round = math.Trunc
	case "math.floor":
		round = math.Floor
	case "math.ceil":
		round = math.Ceil
	case "round":
		round = math.RoundToEven
	}
	switch {
	case round != nil && a.kind == intLeaf:
		return a
	case op == "abs" && a.kind == intLeaf:
		return IntFormula(sym.Max(a.integer, a.integer.Neg()))
	case !known:
		return nil
	case round != nil && math.Abs(x) < 1<<62:
		return IntFormula(sym.Int(int64(round(x))))
	case op == "float":
		return FloatFormula(x)
	case op == "abs":
		return FloatFormula(math.Abs(x))
	case op == "math.sqrt":
		return FloatFormula(math.Sqrt(x))
	}
	return nil
}

func onInts(op string, a, b sym.Expr) sym.Expr {
	answer := func(t, holds sym.Truth) sym.Expr {
		if t == sym.Maybe {
			return sym.Unknown()
		}
		return boolFormula(t == holds).integer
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
		return FloatFormula(x + y)
	case "-":
		return FloatFormula(x - y)
	case "*":
		return FloatFormula(x * y)
	case "/":
		return FloatFormula(x / y)
	case "**":
		return FloatFormula(math.Pow(x, y))
	case "min":
		return FloatFormula(min(x, y))
	case "max":
		return FloatFormula(max(x, y))
	case "==", "!=", "<", "<=", ">", ">=":
		return IntFormula(onInts(op, sym.Int(int64(cmp.Compare(x, y))), sym.Int(0)))
	}
	return nil
}

// Precedence returns how tightly Python binds an infix operator, from 1 up. It is 0 for any other text.
func Precedence(op string) int {
	switch op {
	case "or":
		return 1
	case "and":
		return 2
	case "==", "!=", "<", "<=", ">", ">=":
		return 4
	case "|":
		return 5
	case "^":
		return 6
	case "&":
		return 7
	case "<<", ">>":
		return 8
	case "+", "-":
		return 9
	case "*", "/", "//", "%":
		return 10
	case "**":
		return 11
	}
	return 0
}

// python gives f in Python's syntax, with each symbol replaced.
func (f *Formula) python(replace func(sym.Symbol) (sym.Expr, bool)) string {
	// Package sym would spell a remainder as a difference.
	return f.rewrite(replace, func(g *Formula) bool { return g.Op != "%" }).format(0)
}

// format puts f in parentheses unless it binds more tightly than outer.
func (f *Formula) format(outer int) string {
	var text string
	own := Precedence(f.Op)
	args := func(outer int) []string {
		texts := make([]string, len(f.Args))
		for i, arg := range f.Args {
			texts[i] = arg.format(outer)
		}
		return texts
	}
	switch {
	case f.kind == intLeaf:
		if text, own = f.integer.String(), Precedence("+"); !strings.ContainsAny(text, "+-*/%") {
			return text
		}
	case f.kind == floatLeaf:
		if text = strconv.FormatFloat(f.float, 'g', -1, 64); !strings.ContainsAny(text, ".eIN") {
			text += ".0"
		}
		return text
	case f.kind == textLeaf:
		return f.text
	case f.kind == undefinedLeaf:
		return "(1//0)"
	case own > 0:
		text = strings.Join(args(own), " "+f.Op+" ")
	case f.Op == "not" && len(f.Args) == 1:
		text, own = "not "+args(3)[0], 3
	case f.Op == "if" && len(f.Args) == 3:
		parts := args(0)
		return "(" + parts[1] + " if " + parts[0] + " else " + parts[2] + ")"
	default:
		return f.Op + "(" + strings.Join(args(0), ", ") + ")"
	}
	if own <= outer {
		return "(" + text + ")"
	}
	return text
}
