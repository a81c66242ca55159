package fold

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Cast makes the node's output its first input, converted to another element type.
func Cast(n *shape.Node, to dtype.Type) {
	in, out := n.In(0).Fact(), n.Out(0)
	if n.In(0).Ranked() {
		out.Set(in.Dims...)
	}
	out.SetType(to).SetNoZeros(in.NoZeros && (to == in.Type || to == dtype.Bool))
	out.SetValue(func() *shape.Value {
		x := n.In(0).Value()
		if to != in.Type && to.IsFloat() && to.Bits() < 32 { // kernels reach the 16-bit types through float32
			x = x.Cast(dtype.Float32)
		}
		if in.Type.IsFloat() && to.IsInt() {
			return truncated(x, to)
		}
		return x.Cast(to)
	})
	switch {
	case in.Type == to:
		out.SetInts(in.Ints...)
		out.SetReals(in.Reals...)
	case !to.HasCodec() || to.IsFloat() && !computable(to):
	case to.IsFloat() && in.Type.IsFloat():
		out.SetReals(mapped(in.Reals, func(r fact.Real) fact.Real { return realToReal(r, to) })...)
	case to.IsFloat():
		out.SetReals(mapped(in.Ints, func(e sym.Expr) fact.Real { return intToReal(e, to) })...)
	case in.Type.IsFloat():
		out.SetInts(mapped(in.Reals, func(r fact.Real) sym.Expr { return realToInt(r, to) })...)
	case to == dtype.Bool:
		out.SetInts(mapped(in.Ints, nonZero)...)
	default:
		out.SetInts(in.Ints...)
	}
}

// truncated casts floats to integers. Those out of range are undefined, since the result depends on the processor.
func truncated(x *shape.Value, to dtype.Type) *shape.Value {
	lo, hi := to.Limits()
	fits := Test(element.GreaterEq, x.Map(element.Ceil), Number(lo)).Map(element.Min, Test(element.Less, x, Number(hi+1)))
	return shape.Map(element.Select, to, fits, x, Number(0)).Map(element.Given, fits)
}

// Truncate rounds a real toward zero. The result is unknown if it is no int64.
func Truncate(r fact.Real) sym.Expr {
	switch {
	case r.Den != 0:
		return Quotient(r.Num, sym.Int(r.Den))
	case math.Abs(r.Value) < 1<<63:
		return sym.Int(int64(r.Value))
	}
	return sym.Unknown()
}

func nonZero(e sym.Expr) sym.Expr { return Not(Equal(e, sym.Int(0))) }

func realToReal(r fact.Real, to dtype.Type) fact.Real {
	switch {
	case to.Bits() >= 32:
		return r
	case r.Den != 0:
		return unknownReal()
	}
	return fact.Real{Value: dtype.Float32.Round(r.Value)}
}

func intToReal(e sym.Expr, to dtype.Type) fact.Real {
	if v, ok := e.Const(); ok && to != dtype.Float64 {
		return fact.Real{Value: float64(float32(v))}
	} else if ok {
		return fact.Real{Value: float64(v)}
	}
	// What holds an element of unknown sign is no size, and may be too large for a float.
	for _, s := range e.Symbols() {
		if s.Min == sym.NegInf {
			return unknownReal()
		}
	}
	return realToReal(fraction(e, 1), to)
}

func realToInt(r fact.Real, to dtype.Type) sym.Expr {
	switch {
	case r.Den != 0 && to == dtype.Bool:
		return nonZero(r.Num)
	case r.Den != 0:
		return Truncate(r)
	case to == dtype.Bool:
		return Not(Truncate(ofFloats(element.Not, r.Value)))
	}
	if v, defined := element.Same.Floats(to)([]float64{r.Value}); defined {
		return Truncate(fact.Real{Value: v})
	}
	return sym.Unknown()
}
