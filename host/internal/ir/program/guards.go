package program

import (
	"slices"
	"strconv"

	"github.com/opdock/opdock/sdk/sym"
)

func (d *Dims) addGuard(guard *Formula) {
	if guard.Op != "and" {
		d.guards = append(d.guards, guard)
		return
	}
	for _, part := range guard.Args {
		d.addGuard(part)
	}
}

// settle turns guards into facts about the symbols where it can, and drops those that are then proven.
// It returns a guard that cannot hold, if it finds one.
func (d *Dims) settle(dropNoise bool) (broken *Formula) {
	for changed := true; changed; {
		changed = false
		var open []*Formula
		for _, guard := range d.guards {
			folded := guard.fold(d.Of)
			switch {
			case folded.truth() == sym.No:
				return guard
			case folded.truth() == sym.Yes, dropNoise && d.isNoise(guard, folded):
			case d.absorb(folded):
				changed = true
			default:
				open = append(open, guard)
			}
		}
		d.guards = open
	}
	return nil
}

// comparison takes apart a comparison of two integers. It turns a > b and a >= b around.
func (f *Formula) comparison() (a sym.Expr, op string, b sym.Expr, ok bool) {
	if Precedence(f.Op) != Precedence("==") || len(f.Args) != 2 || f.Args[0].kind != intLeaf || f.Args[1].kind != intLeaf {
		return a, "", b, false
	}
	if f.Op[0] == '>' {
		return f.Args[1].integer, "<" + f.Op[1:], f.Args[0].integer, true
	}
	return f.Args[0].integer, f.Op, f.Args[1].integer, true
}

// isNoise reports whether a guard only restates PyTorch's assumption that no size is 0 or 1.
func (d *Dims) isNoise(guard, folded *Formula) bool {
	onNumber := false
	assumed := guard.fold(func(s sym.Symbol) (sym.Expr, bool) {
		onNumber = onNumber || d.numbers[s.Name]
		e, ok := d.Of(s)
		return e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
			return sym.VarIn(s.Name, max(s.Min, 2), s.Max), s.Max > 2
		}), ok
	})
	if onNumber {
		return false
	}
	if assumed.truth() == sym.Yes {
		return true
	}
	// The same assumption about the size of a tensor that the program computes.
	limit, op, size, ok := folded.comparison()
	if _, constant := size.Const(); constant && op == "!=" {
		limit, size = size, limit
	}
	_, terms := size.Terms()
	if !ok || op == "==" || slices.ContainsFunc(terms, func(t sym.Term) bool { return t.Coef < 0 }) {
		return false
	}
	return limit.Is(0) || limit.Is(1) || limit.Is(2) && op == "<="
}

// absorb merges two symbols or narrows the range of one, if that says all that the guard does.
func (d *Dims) absorb(guard *Formula) bool {
	a, op, b, ok := guard.comparison()
	if !ok || op == "!=" {
		return false
	}
	left, leftAlone := a.Symbol()
	right, rightAlone := b.Symbol()
	if op == "==" && leftAlone && rightAlone {
		open := d.open()
		if slices.Index(open, right) < slices.Index(open, left) {
			left, right = right, left
		}
		return d.narrow(left, right.Min, right.Max, right.Name)
	}
	slack := b.Sub(a)
	if op == "<" {
		slack = slack.AddInt(-1)
	}
	s, factor, offset, ok := Linear(slack)
	if !ok {
		return false
	}
	// factor*s + offset is at least 0, or is 0.
	lo, hi := sym.Int(sym.NegInf), sym.Int(sym.PosInf)
	if factor > 0 || op == "==" {
		lo = sym.Int(offset).Neg().CeilDiv(sym.Int(factor))
	}
	if factor < 0 || op == "==" {
		hi = sym.Int(offset).Neg().DivInt(factor)
	}
	limits, ok := sym.Consts([]sym.Expr{lo, hi})
	return ok && d.narrow(s, limits[0], limits[1], s.Name)
}

// narrow limits s to a range, and replaces the symbol named also with the result too.
func (d *Dims) narrow(s sym.Symbol, lo, hi int64, also string) bool {
	narrowed := sym.VarIn(s.Name, max(s.Min, lo), min(s.Max, hi))
	if narrowed.IsUnknown() {
		return false
	}
	d.replace(map[string]sym.Expr{s.Name: narrowed, also: narrowed})
	return true
}

// conditions lists the ranges and the remaining guards, in Python's syntax.
func (d *Dims) conditions() []string {
	signed := map[string]bool{}
	for _, name := range d.symbols {
		if s, ok := d.current[name].Symbol(); ok && d.numbers[name] {
			signed[s.Name] = true
		}
	}
	var texts []string
	for _, s := range d.open() {
		if s.Min != sym.NegInf && (s.Min != 0 || signed[s.Name]) {
			texts = append(texts, s.Name+" >= "+strconv.FormatInt(s.Min, 10))
		}
		if s.Max != sym.PosInf {
			texts = append(texts, s.Name+" <= "+strconv.FormatInt(s.Max, 10))
		}
	}
	seen := map[string]bool{}
	for _, guard := range d.guards {
		if text := guard.python(d.Of); !seen[text] && guard.fold(d.Of).truth() != sym.Yes {
			texts, seen[text] = append(texts, text), true
		}
	}
	return texts
}
