package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var determinants = []sdk.Rule{
	sdk.Lower("aten::det", determinant).Since(11),
	sdk.Lower("aten::linalg_det", determinant).Since(11),
	sdk.Lower("aten::_linalg_det", determinant).Since(11),
	sdk.Lower("aten::slogdet", signedLogDeterminant).Since(11),
	sdk.Lower("aten::linalg_slogdet", signedLogDeterminant).Since(11),
	sdk.Lower("aten::_linalg_slogdet", signedLogDeterminant).Since(11),
	sdk.Lower("aten::logdet", logDeterminant).Since(11),
}

// maxLogDeterminant is the largest matrix, by element type, whose determinant stays in range once its rows have unit length.
var maxLogDeterminant = map[dtype.Type]int64{dtype.Float32: 32, dtype.Float64: 256}

func determinant(b *lower.Builder, c lower.Call) []lower.Value {
	return withoutFactors(b, c, determinantOf(b, c.Tensor(c.Arg(0))))
}

func determinantOf(b *lower.Builder, x lower.Value) lower.Value {
	if x.Count().Is(0) {
		return b.Full(x.Type(), 1, x.Dims()[:x.Rank()-2]...)
	}
	return b.Op("Det", x)
}

// withoutFactors leaves undefined the LU factors that some overloads give after their results.
func withoutFactors(b *lower.Builder, c lower.Call, results ...lower.Value) []lower.Value {
	if c.Wanted(len(results)) || c.Wanted(len(results)+1) {
		b.Decline("Det gives no LU factors")
	}
	return append(results, make([]lower.Value, c.Results()-len(results))...)
}

func signedLogDeterminant(b *lower.Builder, c lower.Call) []lower.Value {
	det, logScale := scaledDeterminant(b, c.Tensor(c.Arg(0)))
	t := c.Tensor(c.Arg(0)).Type()
	return withoutFactors(b, c, b.Cast(b.Op("Sign", det), t), b.Cast(b.Add(b.Op("Log", b.Op("Abs", det)), logScale), t))
}

func logDeterminant(b *lower.Builder, c lower.Call) lower.Value {
	det, logScale := scaledDeterminant(b, c.Tensor("self"))
	return b.Cast(b.Add(b.Op("Log", det), logScale), c.Tensor("self").Type())
}

// scaledDeterminant returns the determinant of x with rows of unit length, and the logarithm of what that leaves out.
func scaledDeterminant(b *lower.Builder, x lower.Value) (det, logScale lower.Value) {
	t := lower.ComputeType(x.Type())
	if b.Supports("Det", dtype.Float64) {
		t = dtype.Float64
	}
	if x.Dim(-1).LessEq(sym.Int(maxLogDeterminant[t])) != sym.Yes {
		b.Decline("it goes through the determinant, which may be out of range for more than %d rows", maxLogDeterminant[t])
	}
	x = b.Cast(x, t)
	lengths := b.Max(b.Call("aten::linalg_vector_norm", x, 2, []int{-1}, true), 1e-30)
	return determinantOf(b, b.Div(x, lengths)), b.Call("aten::sum.dim_IntList", b.Op("Log", lengths), []int{-2, -1})
}
