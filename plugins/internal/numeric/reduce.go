package numeric

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// Reduction combines the elements of x along axes, which are not negative. With no axes it takes each element alone.
type Reduction func(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value

// Count returns how many elements a reduction along axes combines.
func Count(x lower.Value, axes []int) sym.Expr {
	count := sym.Int(1)
	for _, axis := range axes {
		count = count.Mul(x.Dim(axis))
	}
	return count
}

// Accumulated returns a call's first argument in the type of its sum or product: "dtype" if given, else int64 for integers.
func Accumulated(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor(c.Arg(0))
	t := x.Type()
	if !t.IsFloat() {
		t = dtype.Int64
	}
	return b.Cast(x, c.Type("dtype", t))
}

// Sum adds elements.
func Sum(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	switch t := x.Type(); {
	case len(axes) == 0:
		return x
	case t.IsFloat():
		return b.Reduce("ReduceSum", x, axes, keep)
	default:
		// In a narrower type ONNX Runtime would saturate where PyTorch wraps.
		return b.Cast(b.Reduce("ReduceSum", b.Cast(x, dtype.Int64), axes, keep), t)
	}
}

// Mean averages count elements at a time. The mean of none is NaN, which ReduceMean does not promise.
func Mean(b *lower.Builder, x lower.Value, count sym.Expr, axes []int, keep bool) lower.Value {
	switch {
	case len(axes) == 0:
		return x
	case count.Greater(sym.Int(0)) == sym.Yes:
		return b.Reduce("ReduceMean", x, axes, keep)
	default:
		return b.Cast(b.Div(Sum(b, Widen(b, x), axes, keep), count), x.Type())
	}
}

// Max returns the greatest element, or NaN if there is one.
func Max(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	return extreme(b, "ReduceMax", x, axes, keep)
}

// Min returns the least element, or NaN if there is one.
func Min(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	return extreme(b, "ReduceMin", x, axes, keep)
}

func extreme(b *lower.Builder, op string, x lower.Value, axes []int, keep bool) lower.Value {
	if len(axes) == 0 {
		return x
	}
	result := b.Reduce(op, x, axes, keep)
	if !x.Type().IsFloat() || b.Plain() {
		return result
	}
	// The reduction may pass over a NaN. The sum of magnitudes does not, and is otherwise never the lesser.
	return b.Min(result, b.Reduce("ReduceSum", Abs(b, x), axes, keep))
}

// Position returns the index along an axis of the first extreme that "ArgMax" or "ArgMin" finds, or of the first NaN.
func Position(b *lower.Builder, op string, x lower.Value, axis int, keep bool) lower.Value {
	attrs := lower.Attrs{"axis": axis, "keepdims": keep}
	position := b.Op(op, x, attrs)
	if !x.Type().IsFloat() || b.Plain() {
		return position
	}
	numbers := b.Cast(isNumber(b, x), dtype.Float32)
	return b.Where(b.Cast(b.Reduce("ReduceMin", numbers, []int{axis}, keep), dtype.Bool), position, b.Op("ArgMin", numbers, attrs))
}

// Any tells whether some element of a bool tensor is true.
func Any(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	return truth(b, "ReduceMax", x, axes, keep)
}

// All tells whether every element of a bool tensor is true.
func All(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	return truth(b, "ReduceMin", x, axes, keep)
}

func truth(b *lower.Builder, op string, x lower.Value, axes []int, keep bool) lower.Value {
	if len(axes) == 0 {
		return x
	}
	// Of no elements the greatest is the lowest int32, so this compares and does not cast.
	return b.Greater(b.Reduce(op, b.Cast(x, dtype.Int32), axes, keep), 0)
}

// CountTrue returns how many elements of a bool tensor are true, in type t.
func CountTrue(b *lower.Builder, x lower.Value, t dtype.Type, axes []int, keep bool) lower.Value {
	return Sum(b, b.Cast(x, t), axes, keep)
}

// LogSumExp returns the logarithm of the sum of exponentials, without overflow.
func LogSumExp(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	if len(axes) == 0 {
		return x
	}
	if schema.HasKernel("", "ReduceLogSumExp", b.Opset()) {
		return b.Reduce("ReduceLogSumExp", x, axes, keep)
	}
	wide := Widen(b, x)
	peak := b.Reduce("ReduceMax", wide, axes, true)
	peak = b.Where(IsFinite(b, peak), peak, 0)
	result := b.Add(Log(b, Sum(b, Exp(b, b.Sub(wide, peak)), axes, true)), peak)
	return b.Cast(Drop(b, result, axes, keep), x.Type())
}

// Drop removes the axes that a reduction has left at 1, unless they are to be kept.
func Drop(b *lower.Builder, x lower.Value, axes []int, keep bool) lower.Value {
	if keep {
		return x
	}
	return b.Squeeze(x, axes...)
}

// Norm returns the vector norm of an order.
func Norm(b *lower.Builder, x lower.Value, order float64, axes []int, keep bool) lower.Value {
	switch {
	case order == 0:
		return b.Cast(CountTrue(b, b.Cast(x, dtype.Bool), lower.ComputeType(x.Type()), axes, keep), x.Type())
	case len(axes) == 0:
		return Abs(b, x)
	case order == 1:
		return b.Reduce("ReduceL1", x, axes, keep)
	case order == 2:
		return b.Reduce("ReduceL2", x, axes, keep)
	case math.IsInf(order, 1):
		return Max(b, Abs(b, x), axes, keep)
	case math.IsInf(order, -1):
		return Min(b, Abs(b, x), axes, keep)
	default:
		return b.Cast(Pow(b, Sum(b, Pow(b, Abs(b, Widen(b, x)), order), axes, keep), 1/order), x.Type())
	}
}
