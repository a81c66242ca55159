package fold

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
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
	switch {
	case in.Type == to:
		Copy(out, in)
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
	return fact.Real{Value: dtype.Float32.Round(r.Value)} // kernels reach the 16-bit types through float32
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
	case to == dtype.Bool && r.Den != 0:
		return nonZero(r.Num)
	case to == dtype.Bool && r.Value == 0:
		return sym.Int(0)
	case to == dtype.Bool:
		return sym.Int(1)
	}
	e := Truncate(r)
	lo, hi := to.IntLimits()
	if v, ok := e.Const(); ok && (v < lo || v > hi) {
		return sym.Unknown() // out of range, the result depends on the processor
	}
	return e
}
