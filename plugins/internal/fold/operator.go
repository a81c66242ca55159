package fold

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// maxSymbolic bounds the tensors whose symbolic elements are worth computing. Larger ones are data, not shapes.
const maxSymbolic = 32

// Unary is an element-wise operator of one operand. Either function may be nil.
type Unary struct {
	Int  func(a sym.Expr) sym.Expr
	Real func(a fact.Real) fact.Real
}

// Shape is the operator's shape rule.
func (op Unary) Shape(n *shape.Node) {
	in, out := n.In(0).Fact(), n.Out(0).Like(n.In(0))
	if op.Int != nil {
		out.SetInts(mapped(in.Ints, op.Int)...)
	}
	if op.Real != nil && computable(in.Type) {
		out.SetReals(mapped(in.Reals, op.Real)...)
	}
}

// Binary is an element-wise operator whose operands broadcast. Any of the functions may be nil.
type Binary struct {
	Int  func(a, b sym.Expr) sym.Expr
	Real func(a, b fact.Real) fact.Real
	// Test takes the place of Real in a comparison.
	Test func(a, b fact.Real) sym.Expr
}

// Sum adds its operands.
func Sum() Binary {
	return Binary{Int: func(a, b sym.Expr) sym.Expr { return Rejoin(a.Add(b)) }, Real: AddReals}
}

// Product multiplies its operands.
func Product() Binary { return Binary{Int: multiply, Real: MulReals} }

// Least takes the least operand.
func Least() Binary { return extremum(sym.Min, math.Min) }

// Greatest takes the greatest operand.
func Greatest() Binary { return extremum(sym.Max, math.Max) }

// Shape is the operator's shape rule. It combines any number of inputs from left to right.
func (op Binary) Shape(n *shape.Node) {
	if n.Opset() < 7 && n.HasAttr("broadcast") { // the second operand then lines up at any axis of the first
		n.Out(0).Like(n.In(0))
		return
	}
	dims, operands := broadcast(n)
	if len(operands) > 0 && !slices.ContainsFunc(operands, func(f *fact.Fact) bool { return !Known(f) }) {
		op.apply(n.Out(0), dims, operands)
	}
}

// broadcast gives the output the dims that all inputs broadcast to.
func broadcast(n *shape.Node) (dims []sym.Expr, operands []*fact.Fact) {
	for _, in := range n.Inputs() {
		dims, operands = n.Broadcast(dims, in.Dims()), append(operands, in.Fact())
	}
	n.Out(0).Set(dims...)
	return dims, operands
}

func (op Binary) apply(out shape.Output, dims []sym.Expr, operands []*fact.Fact) {
	if _, count, ok := Small(dims); !ok || count > maxSymbolic && slices.ContainsFunc(operands, symbolic) {
		return
	}
	t := operands[0].Type
	switch {
	case !t.IsFloat() && op.Int != nil:
		ints := spreadInts(operands[0], dims)
		for _, f := range operands[1:] {
			ints = zip(ints, spreadInts(f, dims), op.Int)
		}
		out.SetInts(ints...)
	case computable(t) && op.Test != nil && len(operands) == 2:
		out.SetInts(zip(spreadReals(operands[0], dims), spreadReals(operands[1], dims), op.Test)...)
	case computable(t) && op.Real != nil:
		reals := spreadReals(operands[0], dims)
		for _, f := range operands[1:] {
			reals = zip(reals, spreadReals(f, dims), func(a, b fact.Real) fact.Real { return roundTo(t, op.Real(a, b)) })
		}
		out.SetReals(reals...)
	}
}

// Where is the shape rule of the operator that picks from two tensors by a condition.
func Where(n *shape.Node) {
	dims, operands := broadcast(n)
	cond, x, y := operands[0], operands[1], operands[2]
	_, count, _ := Small(dims)
	switch {
	case !Known(cond):
	case !symbolic(cond):
		Collect(n.Out(0), dims, func(at []int64) (*fact.Fact, []int64) {
			if pick(cond.Ints, offset(cond, Unbroadcast(cond, at)), sym.Unknown()).Is(0) {
				return y, Unbroadcast(y, at)
			}
			return x, Unbroadcast(x, at)
		})
	case count > maxSymbolic:
	case x.Type.IsFloat():
		a, b := spreadReals(x, dims), spreadReals(y, dims)
		for i, c := range spreadInts(cond, dims) {
			a[i] = selectReal(c, a[i], b[i])
		}
		n.Out(0).SetReals(a...)
	default:
		ints, a, b := spreadInts(cond, dims), spreadInts(x, dims), spreadInts(y, dims)
		for i, c := range ints {
			ints[i] = Select(c, a[i], b[i])
		}
		n.Out(0).SetInts(ints...)
	}
}

// Reduce combines all the elements of in. The result is kept only if out has one element.
func (op Binary) Reduce(out shape.Output, in *fact.Fact) {
	if len(in.Ints) > 0 {
		out.SetInts(reduced(in.Ints, op.Int))
	} else if len(in.Reals) > 0 && in.Type.Bits() >= 32 && !slices.ContainsFunc(in.Reals, notSize) {
		total := reduced(mapped(in.Reals, Truncate), op.Int)
		if v, number := total.Const(); !number || v <= maxNumerator {
			out.SetReals(fraction(total, 1))
		}
	}
}

// notSize is false for the whole numbers that combine to the same real in any order.
func notSize(r fact.Real) bool {
	return r.Den > 1 || r.Den == 0 && (r.Value < 1 || r.Value != math.Trunc(r.Value))
}

func reduced(elements []sym.Expr, combine func(a, b sym.Expr) sym.Expr) sym.Expr {
	total := elements[0]
	for _, e := range elements[1:] {
		total = combine(total, e)
	}
	return total
}

func symbolic(f *fact.Fact) bool {
	return f.Any(func(e sym.Expr) bool { _, number := e.Const(); return !number })
}

func spreadInts(f *fact.Fact, dims []sym.Expr) (ints []sym.Expr) {
	each(dims, func(at []int64) { ints = append(ints, pick(f.Ints, offset(f, Unbroadcast(f, at)), sym.Unknown())) })
	return ints
}

func spreadReals(f *fact.Fact, dims []sym.Expr) (reals []fact.Real) {
	all := Reals(f)
	each(dims, func(at []int64) { reals = append(reals, pick(all, offset(f, Unbroadcast(f, at)), unknownReal())) })
	return reals
}

func mapped[From, To any](in []From, change func(From) To) []To {
	out := make([]To, len(in))
	for i, v := range in {
		out[i] = change(v)
	}
	return out
}

func zip[From, To any](a, b []From, combine func(From, From) To) []To {
	out := make([]To, len(a))
	for i := range a {
		out[i] = combine(a[i], b[i])
	}
	return out
}
