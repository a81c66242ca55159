package sizes

import (
	"slices"
	"strconv"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// The opsets from which these operators take int64.
const (
	modOpset    = 10
	minMaxOpset = 12
)

// shapeRangeOpset is the first opset whose Shape takes a range of axes.
const shapeRangeOpset = 15

// size computes e as a scalar, if rank is 0, or as a vector of one element.
func (s *sizer) size(e sym.Expr, rank int) *graph.Value {
	if n, ok := e.Const(); ok {
		return s.ints(rank, n)
	}
	if e.IsUnknown() {
		return nil
	}
	v := s.computed(e, rank)
	if v != nil {
		return v
	}
	from, readable := s.sources.entries[sizeKey(e)]
	_, lone := e.Symbol()
	switch other := s.computed(e, 1-rank); {
	case readable && lone: // read below
	case other != nil:
		v = s.withRank(other, rank)
	case readable && from.sound && s.readCost() < s.cost(e):
	case rank == 0 && slices.ContainsFunc(e.Symbols(), s.isDim):
		v = s.withRank(s.size(e, 1), 0) // dims come as vectors, and other vectors may share the steps
	default:
		v = s.arithmetic(e, rank)
	}
	if v == nil && readable {
		v = s.read(from, rank)
	}
	if v != nil {
		s.sizes.put(strconv.Itoa(rank)+sizeKey(e), v)
	}
	return v
}

func (s *sizer) computed(e sym.Expr, rank int) *graph.Value {
	return s.sizes.entries[strconv.Itoa(rank)+sizeKey(e)]
}

func (s *sizer) hasVector(e sym.Expr) bool {
	return s.computed(e, 1) != nil || s.opset >= shapeRangeOpset && s.computed(e, 0) != nil
}

func (s *sizer) isDim(x sym.Symbol) bool { return !s.sources.entries[symbolKey(x)].element }

// readCost is the number of nodes that read one dim of a new source.
func (s *sizer) readCost() int {
	if s.opset >= shapeRangeOpset {
		return 1
	}
	return 2
}

// cost estimates the number of nodes that arithmetic would add for e.
func (s *sizer) cost(e sym.Expr) int {
	if _, constant := e.Const(); constant || s.hasVector(e) {
		return 0
	}
	constant, terms := e.Terms()
	if constant != 0 {
		return 1 + s.cost(e.Sub(sym.Int(constant)))
	}
	total := -1
	for _, term := range terms {
		if total += len(term.Factors); term.Coef != 1 && term.Coef != -1 {
			total++
		}
		for _, a := range term.Factors {
			if !s.hasVector(a.Expr()) {
				total++
				for _, arg := range a.Args {
					total += s.cost(arg)
				}
			}
		}
	}
	return total
}

// apply builds an operator on sizes of one rank.
func (s *sizer) apply(op string, inputs ...*graph.Value) *graph.Value {
	if slices.Contains(inputs, nil) {
		return nil
	}
	typ := dtype.Int64
	if op == "Less" || op == "Equal" {
		typ = dtype.Bool
	}
	return s.build(op, sizeFact(typ, len(inputs[0].Fact.Dims)), inputs)
}

// arithmetic computes e in one step from smaller expressions, which size then finds, reads or computes.
func (s *sizer) arithmetic(e sym.Expr, rank int) *graph.Value {
	step := func(op string, a, b sym.Expr) *graph.Value { return s.apply(op, s.size(a, rank), s.size(b, rank)) }
	constant, terms := e.Terms()
	if v, ok := s.remainder(e, terms, rank); ok {
		return v
	}
	variable := e.Sub(sym.Int(constant))
	negative := !slices.ContainsFunc(terms, func(t sym.Term) bool { return t.Coef > 0 })
	switch {
	case constant != 0 && negative:
		return step("Sub", sym.Int(constant), variable.Neg())
	case constant != 0:
		return step("Add", variable, sym.Int(constant))
	}
	if factor := e.CommonFactor(); factor > 1 || negative {
		if negative {
			factor = -factor
		}
		rest, _ := e.ExactDiv(sym.Int(factor))
		return step("Mul", rest, sym.Int(factor))
	}
	if len(terms) == 1 && len(terms[0].Factors) == 1 {
		return s.atom(terms[0].Factors[0], rank)
	}
	for _, a := range slices.Backward(terms[0].Factors) {
		if rest, ok := e.ExactDiv(a.Expr()); ok {
			return step("Mul", rest, a.Expr())
		}
	}
	// A negative term is split off first, so that what remains has a positive one to start from.
	last := terms[len(terms)-1]
	if i := slices.IndexFunc(terms, func(t sym.Term) bool { return t.Coef < 0 }); i >= 0 {
		part := terms[i].Expr()
		return step("Sub", e.Sub(part), part.Neg())
	}
	return step("Add", e.Sub(last.Expr()), last.Expr())
}

// remainder computes e with Mod if it is a constant plus n % d, which an expression holds as n - d*(n//d).
func (s *sizer) remainder(e sym.Expr, terms []sym.Term, rank int) (v *graph.Value, ok bool) {
	if s.opset < modOpset || len(terms) < 2 {
		return nil, false
	}
	for _, term := range terms {
		for _, a := range term.Factors {
			if a.Kind != sym.KindFloorDiv {
				continue
			}
			n, d := a.Args[0], a.Args[1]
			if rest, constant := e.Sub(n.Mod(d)).Const(); constant {
				if v = s.apply("Mod", s.size(n, rank), s.divisor(d, rank)); rest != 0 {
					v = s.apply("Add", v, s.ints(rank, rest))
				}
				return v, true
			}
		}
	}
	return nil, false
}

func (s *sizer) atom(a sym.Atom, rank int) *graph.Value {
	switch a.Kind {
	case sym.KindSymbol:
		return s.solved(a.Symbol, rank)
	case sym.KindFloorDiv:
		return s.floorDiv(a.Args[0], a.Args[1], rank)
	}
	args := make([]*graph.Value, len(a.Args))
	for i, arg := range a.Args {
		args[i] = s.size(arg, rank)
	}
	return s.choose(a.Kind, rank, args...)
}

// choose computes a min, a max or a broadcast.
func (s *sizer) choose(kind sym.AtomKind, rank int, args ...*graph.Value) *graph.Value {
	switch {
	case kind == sym.KindMin && s.opset >= minMaxOpset:
		return s.apply("Min", args...)
	case kind == sym.KindMax && s.opset >= minMaxOpset:
		return s.apply("Max", args...)
	}
	v := args[0]
	for _, next := range args[1:] {
		var takeNext *graph.Value
		switch kind {
		case sym.KindMin:
			takeNext = s.apply("Less", next, v)
		case sym.KindMax:
			takeNext = s.apply("Less", v, next)
		default:
			takeNext = s.apply("Equal", v, s.ints(rank, 1))
		}
		v = s.apply("Where", takeNext, next, v)
	}
	return v
}

func (s *sizer) solved(x sym.Symbol, rank int) *graph.Value {
	how, ok := s.solutions.entries[x.Name]
	if !ok {
		return nil
	}
	v := s.read(how.source, rank)
	if !how.rest.Is(0) {
		v = s.apply("Sub", v, s.size(how.rest, rank))
	}
	if how.factor != 1 {
		v = s.apply("Div", v, s.ints(rank, how.factor))
	}
	return v
}

// divisor computes d, or 1 where it is 0. A size may divide by a dim of an empty tensor, and the model must still run.
func (s *sizer) divisor(d sym.Expr, rank int) *graph.Value {
	if lo, _ := d.Bounds(); lo == 0 {
		return s.choose(sym.KindMax, rank, s.size(d, rank), s.ints(rank, 1))
	}
	return s.size(d, rank)
}

// floorDiv rounds down, where ONNX's Div rounds toward zero.
func (s *sizer) floorDiv(n, d sym.Expr, rank int) *graph.Value {
	least, _ := n.Bounds()
	leastDivisor, _ := d.Bounds()
	divisor := s.divisor(d, rank)
	if least >= 0 && leastDivisor >= 0 {
		return s.apply("Div", s.size(n, rank), divisor)
	}
	dividend := s.size(n, rank)
	if s.opset >= modOpset {
		return s.apply("Div", s.apply("Sub", dividend, s.apply("Mod", dividend, divisor)), divisor)
	}
	// The quotient is one too high where the remainder and the divisor have opposite signs.
	quotient := s.apply("Div", dividend, divisor)
	signed := s.apply("Sub", dividend, s.apply("Mul", quotient, divisor))
	if leastDivisor < 0 {
		signed = s.apply("Mul", signed, divisor)
	}
	over := s.apply("Less", signed, s.ints(rank, 0))
	return s.apply("Sub", quotient, s.build("Cast", sizeFact(dtype.Int64, rank), []*graph.Value{over}, onnx.Attr("to", dtype.Int64)))
}
