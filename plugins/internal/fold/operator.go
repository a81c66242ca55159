package fold

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// maxSymbolic bounds the tensors whose symbolic elements are worth computing. Larger ones are data, not shapes.
const maxSymbolic = 32

// Unary is an element-wise operator of one operand. Int and Real extend Func to symbolic elements, and may be nil.
type Unary struct {
	Func element.Func
	Int  func(a sym.Expr) sym.Expr
	Real func(a fact.Real) fact.Real
}

// Shape is the operator's shape rule.
func (op Unary) Shape(n *shape.Node) {
	in, out := n.In(0).Fact(), n.Out(0).Like(n.In(0))
	out.SetValue(func() *shape.Value { return n.In(0).Value().Map(op.Func) })
	out.SetInts(mapped(in.Ints, func(a sym.Expr) sym.Expr {
		if v, number := a.Const(); number {
			return ofInts(op.Func, in.Type, v)
		} else if op.Int == nil {
			return sym.Unknown()
		}
		return op.Int(a)
	})...)
	if computable(in.Type) {
		out.SetReals(mapped(in.Reals, op.OnReal)...)
	}
}

// OnReal applies the operator to an element of a floating-point tensor.
func (op Unary) OnReal(a fact.Real) fact.Real {
	if a.Den == 0 {
		return ofFloats(op.Func, a.Value)
	} else if op.Real == nil {
		return unknownReal()
	}
	return op.Real(a)
}

func ofInts(f element.Func, t dtype.Type, x ...int64) sym.Expr {
	if apply := f.Ints(t); apply != nil {
		if v, defined := apply(x); defined && (v >= 0 || t != dtype.Uint64) {
			return sym.Int(v)
		}
	}
	return sym.Unknown()
}

func ofFloats(f element.Func, x ...float64) fact.Real {
	if apply := f.Floats(dtype.Float64); apply != nil {
		if v, defined := apply(x); defined {
			return fact.Real{Value: v}
		}
	}
	return unknownReal()
}

// Binary is an element-wise operator whose operands broadcast. Int and Real extend Func to symbolic elements, and may be nil.
type Binary struct {
	Func element.Func
	Int  func(a, b sym.Expr) sym.Expr
	Real func(a, b fact.Real) fact.Real
	// Inexact means that the last digit of a float depends on the kernel, so Real decides for numbers too.
	Inexact bool
}

// Sum adds its operands.
func Sum() Binary {
	return Binary{Func: element.Add, Int: func(a, b sym.Expr) sym.Expr { return Rejoin(a.Add(b)) }, Real: AddReals}
}

// Product multiplies its operands.
func Product() Binary { return Binary{Func: element.Mul, Int: multiply, Real: MulReals} }

// Least takes the least operand.
func Least() Binary { return extremum(element.Min, sym.Min) }

// Greatest takes the greatest operand.
func Greatest() Binary { return extremum(element.Max, sym.Max) }

// OnInts applies the operator to elements of tensors of an integer type.
func (op Binary) OnInts(t dtype.Type, a, b sym.Expr) sym.Expr {
	x, first := a.Const()
	if y, second := b.Const(); first && second {
		return ofInts(op.Func, t, x, y)
	} else if op.Int == nil {
		return sym.Unknown()
	}
	return op.Int(a, b)
}

// OnReals applies the operator to elements of floating-point tensors.
func (op Binary) OnReals(a, b fact.Real) fact.Real {
	if constants(a, b) && !op.Inexact {
		return ofFloats(op.Func, a.Value, b.Value)
	} else if op.Real == nil {
		return unknownReal()
	}
	return op.Real(a, b)
}

// Shape is the operator's shape rule. It combines any number of inputs from left to right.
func (op Binary) Shape(n *shape.Node) {
	if n.Opset() < 7 && n.HasAttr("broadcast") { // the second operand then lines up at any axis of the first
		n.Out(0).Like(n.In(0))
		return
	}
	dims, operands := broadcast(n)
	n.Out(0).SetValue(func() *shape.Value { return Combined(n, op.Func, n.Out(0).Type()) })
	if len(operands) > 0 && !slices.ContainsFunc(operands, func(f *fact.Fact) bool { return !f.HasElements() }) {
		op.apply(n.Out(0), dims, operands)
	}
}

// Combined applies a function to all the node's inputs from left to right, with results of a type.
func Combined(n *shape.Node, f element.Func, t dtype.Type) *shape.Value {
	result := n.In(0).Value()
	for _, in := range n.Inputs()[1:] {
		result = shape.Map(f, t, result, in.Value())
	}
	return result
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
	sizes, count, ok := Small(dims)
	if !ok || count > maxSymbolic && slices.ContainsFunc(operands, symbolic) {
		return
	}
	switch t := operands[0].Type; {
	case !t.IsFloat():
		ints := spreadInts(operands[0], sizes, count)
		for _, f := range operands[1:] {
			ints = zip(ints, spreadInts(f, sizes, count), func(a, b sym.Expr) sym.Expr { return op.OnInts(t, a, b) })
		}
		out.SetInts(ints...)
	case computable(t):
		reals := spreadReals(operands[0], sizes, count)
		for _, f := range operands[1:] {
			reals = zip(reals, spreadReals(f, sizes, count), func(a, b fact.Real) fact.Real { return roundTo(t, op.OnReals(a, b)) })
		}
		if out.SetReals(reals...); out.Type() == dtype.Bool {
			out.SetInts(mapped(reals, Truncate)...)
		}
	}
}

// Where is the shape rule of the operator that picks from two tensors by a condition.
func Where(n *shape.Node) {
	dims, operands := broadcast(n)
	cond, x, y := operands[0], operands[1], operands[2]
	n.Out(0).SetValue(func() *shape.Value { return Choose(n.In(0).Value(), n.In(1).Value(), n.In(2).Value()) })
	sizes, count, _ := Small(dims)
	switch {
	case !cond.HasElements() || count > maxSymbolic && symbolic(cond):
	case n.Out(0).Type().IsFloat():
		a, b := spreadReals(x, sizes, count), spreadReals(y, sizes, count)
		for i, c := range spreadInts(cond, sizes, count) {
			a[i] = selectReal(c, a[i], b[i])
		}
		n.Out(0).SetReals(a...)
	default:
		ints, a, b := spreadInts(cond, sizes, count), spreadInts(x, sizes, count), spreadInts(y, sizes, count)
		for i, c := range ints {
			ints[i] = Select(c, a[i], b[i])
		}
		n.Out(0).SetInts(ints...)
	}
}

// Reduce combines all the elements of in. The result is kept only if out has one element.
func (op Binary) Reduce(out shape.Output, in *fact.Fact) {
	if len(in.Ints) > 0 {
		total := op.reduced(in.Ints)
		// ONNX Runtime adds and multiplies in float64, and does not wrap around.
		v, _ := total.Const()
		if op.Func == element.Min || op.Func == element.Max || v == in.Type.Wrap(v) && !large(total) && !slices.ContainsFunc(in.Ints, large) {
			out.SetInts(total)
		}
	} else if len(in.Reals) > 0 && in.Type.Bits() >= 32 && !slices.ContainsFunc(in.Reals, notSize) {
		total := op.reduced(mapped(in.Reals, Truncate))
		if v, number := total.Const(); !number || v <= maxNumerator {
			out.SetReals(fraction(total, 1))
		}
	}
}

// notSize is false for the whole numbers that combine to the same real in any order.
func notSize(r fact.Real) bool {
	return r.Den > 1 || r.Den == 0 && (r.Value < 1 || r.Value != math.Trunc(r.Value))
}

// reduced uses Int on numbers too, since that is unknown where Func would wrap around.
func (op Binary) reduced(elements []sym.Expr) sym.Expr {
	total := elements[0]
	for _, e := range elements[1:] {
		total = op.Int(total, e)
	}
	return total
}

func symbolic(f *fact.Fact) bool {
	return f.Any(func(e sym.Expr) bool { _, number := e.Const(); return !number })
}

func spreadInts(f *fact.Fact, sizes []int64, count int) []sym.Expr {
	return spread(f.Ints, f.Dims, sizes, count, sym.Unknown())
}

func spreadReals(f *fact.Fact, sizes []int64, count int) []fact.Real {
	return spread(Reals(f), f.Dims, sizes, count, unknownReal())
}

// spread broadcasts the elements of a tensor with these dims, if there are any, to the count that sizes have.
func spread[T any](elements []T, dims []sym.Expr, sizes []int64, count int, unknown T) []T {
	all := slices.Repeat([]T{unknown}, count)
	for i := 0; i < count && len(elements) > 0; i++ {
		rest, at, stride := int64(i), int64(0), int64(1)
		for axis, d := range slices.Backward(dims) {
			size := sizes[len(sizes)-len(dims)+axis]
			if !d.Is(1) {
				at, stride = at+rest%size*stride, stride*size
			}
			rest /= size
		}
		all[i] = elements[at]
	}
	return all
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
