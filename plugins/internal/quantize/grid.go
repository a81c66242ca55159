// Package quantize owns affine quantization: the step between real numbers and the integers that stand for them,
// and the rules for the operators that take it.
//
// Rules hold a quantized PyTorch tensor as the float32 numbers that it stands for, the output of a DequantizeLinear.
// So the ordinary rules serve for views, pooling and all else that ATen does to one.
package quantize

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// PerChannelSince is the first opset whose QuantizeLinear has an axis.
const PerChannelSince = 13

// Grid is the numbers (q - zero) * scale, for each integer q from low to high.
type Grid struct {
	scale, zero lower.Value // scalars, or vectors along axis
	perChannel  bool
	axis        int
	storage     dtype.Type
	low, high   int
}

func storageRange(t dtype.Type) (low, high int) {
	bits := min(t.Bits(), 32)
	if t.IsSigned() {
		return -1 << (bits - 1), 1<<(bits-1) - 1
	}
	return 0, 1<<bits - 1
}

func newGrid(b *lower.Builder, scale, zero lower.Value, storage dtype.Type) Grid {
	if !storage.IsInt() {
		b.Decline("it quantizes to %s, which is not an integer type", storage)
	}
	g := Grid{scale: b.Const(dtype.Float32, scale), zero: zero, storage: storage}
	g.low, g.high = storageRange(storage)
	return g
}

// perTensor returns the grid that fills an integer type. The scale and the zero point have one element each.
func perTensor(b *lower.Builder, scale, zero lower.Value, storage dtype.Type) Grid {
	return newGrid(b, b.Reshape(scale), b.Reshape(zero), storage)
}

// perChannel is perTensor with a scale and a zero point for each index along an axis. The zero points may be None.
func perChannel(b *lower.Builder, scales, zeros lower.Value, axis int, storage dtype.Type) Grid {
	if zeros.IsNone() {
		zeros = b.Full(storage, 0, scales.Dims()...)
	} else if zeros.Type().IsFloat() {
		b.Decline("its zero points are not integers")
	}
	g := newGrid(b, scales, zeros, storage)
	g.perChannel, g.axis = true, axis
	return g
}

// Within returns the part of g from the integer low to high.
func (g Grid) Within(low, high int) Grid {
	g.low, g.high = max(g.low, low), min(g.high, high)
	return g
}

// storageFor returns the narrowest type that holds the integers from low to high.
func storageFor(low, high int) dtype.Type {
	for _, t := range []dtype.Type{dtype.Uint8, dtype.Int8, dtype.Uint16, dtype.Int16} {
		if least, most := storageRange(t); least <= low && high <= most {
			return t
		}
	}
	return dtype.Int32
}

// native reports whether the target has op for this grid, and ONNX Runtime runs it. Otherwise arithmetic does the same.
func (g Grid) native(b *lower.Builder, op string) bool {
	return schema.HasKernel("", op, b.Opset()) && (g.storage.Bits() == 8 || g.storage.Bits() == 16 && b.Opset() >= 21)
}

func (g Grid) apply(b *lower.Builder, op string, x lower.Value) lower.Value {
	node := lower.Node{Op: op, Inputs: []lower.Value{x, g.scale, b.Const(g.storage, g.zero)}, Outputs: 1}
	if g.perChannel {
		node.Attrs = lower.Attrs{"axis": g.axis}
	}
	return b.Emit(node)[0]
}

// spread returns the scale and the zero point as float32 tensors that broadcast against x.
func (g Grid) spread(b *lower.Builder, x lower.Value) (scale, zero lower.Value) {
	scale, zero = g.scale, b.Const(dtype.Float32, g.zero)
	if !g.perChannel {
		return scale, zero
	}
	dims := sym.Ones(x.Rank() - g.axis)
	dims[0] = scale.Dim(0)
	return b.Reshape(scale, dims...), b.Reshape(zero, dims...)
}

// Quantize returns the integer that stands for the nearest point of the grid to each element of x.
func (g Grid) Quantize(b *lower.Builder, x lower.Value) lower.Value {
	x = b.Cast(x, dtype.Float32)
	if !g.native(b, "QuantizeLinear") {
		scale, zero := g.spread(b, x)
		// The largest int32 rounds up in float32, and would then overflow in the cast.
		high := min(float64(g.high), float64(math.Nextafter32(1<<31, 0)))
		return b.Cast(b.Clip(b.Add(b.Call("aten::round", b.Div(x, scale)), zero), float64(g.low), high), g.storage)
	}
	// Clipping first leaves QuantizeLinear next to its DequantizeLinear, where compilers look for it.
	if least, most := storageRange(g.storage); g.low > least || g.high < most {
		scale, zero := g.spread(b, x)
		low, high := b.Mul(b.Sub(float64(g.low), zero), scale), b.Mul(b.Sub(float64(g.high), zero), scale)
		x = b.Clip(x, constantIfKnown(b, low), constantIfKnown(b, high))
	}
	return b.Declare(g.apply(b, "QuantizeLinear", x), g.storage, x.Dims()...)
}

func constantIfKnown(b *lower.Builder, v lower.Value) lower.Value {
	if x, known := v.Const(); known {
		return b.Const(dtype.Float32, x)
	}
	return v
}

// Dequantize returns the float32 numbers that the integers q stand for.
func (g Grid) Dequantize(b *lower.Builder, q lower.Value) lower.Value {
	if g.native(b, "DequantizeLinear") {
		return g.apply(b, "DequantizeLinear", q)
	}
	scale, zero := g.spread(b, q)
	return b.Mul(b.Sub(b.Cast(q, dtype.Float32), zero), scale)
}

// Round returns the nearest point of the grid to each element of x, in float32.
func (g Grid) Round(b *lower.Builder, x lower.Value) lower.Value {
	return g.Dequantize(b, g.Quantize(b, x))
}

// Fit returns the grid from low to high that just covers zero and the elements of x, with at least that scale.
// It is what dynamic quantization chooses.
func Fit(b *lower.Builder, x lower.Value, low, high int, leastScale float64) Grid {
	x, all := b.Cast(x, dtype.Float32), lower.Axes(0, x.Rank())
	least, most := b.Min(b.Reduce("ReduceMin", x, all, false), 0.0), b.Max(b.Reduce("ReduceMax", x, all, false), 0.0)
	scale := b.Max(b.Div(b.Sub(most, least), float64(high-low)), leastScale)
	zero := b.Clip(b.Sub(float64(low), b.Call("aten::round", b.Div(least, scale))), float64(low), float64(high))
	return newGrid(b, scale, zero, storageFor(low, high)).Within(low, high)
}

// Parameters returns the scale, in float32, and the zero point.
func (g Grid) Parameters() (scale, zero lower.Value) { return g.scale, g.zero }
