package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var atenShapes = inDomain("org.pytorch.aten", atenShape, "ATen")

// atenShape is for a node that calls back into PyTorch. Its inputs are the arguments of the ATen operator in
// order, numbers and lists as tensors. Of an operator that is not listed here, nothing is claimed.
func atenShape(n *shape.Node) {
	switch n.Text("operator") {
	case "_adaptive_avg_pool2d":
		setSpatial(n, infer.SizesOf(n, n.In(1), 2))
	case "argmax", "argmin":
		n.Out(0).SetType(dtype.Int64)
		n.Out(0).Set(atenReduced(n)...)
	case "avg_pool2d":
		atenPoolShape(n, -1, 4)
	case "bitwise_or":
		atenBinaryShape(n)
	case "diagonal":
		atenDiagonalShape(n)
	case "embedding":
		n.Out(0).SetType(n.In(0).Type())
		n.Out(0).Set(append(n.In(1).Dims(), n.In(0).OfRank(2)[1])...)
	case "max", "min":
		atenExtremeShape(n)
	case "max_pool2d_with_indices":
		atenPoolShape(n, 4, 5)
	case "multinomial":
		n.Out(0).SetType(dtype.Int64)
		dims := n.In(0).AtLeast(1)
		n.Out(0).Set(append(dims[:len(dims)-1], infer.Size(n, n.In(1)))...)
	case "native_group_norm":
		atenGroupNormShape(n)
	case "numpy_T":
		dims := atenSelf(n)
		slices.Reverse(dims)
		n.Out(0).Set(dims...)
	case "unfold":
		atenUnfoldShape(n)
	case "upsample_nearest1d":
		atenUpsampleShape(n, 1)
	case "upsample_nearest2d", "upsample_bilinear2d", "upsample_bicubic2d":
		atenUpsampleShape(n, 2)
	case "upsample_nearest3d":
		atenUpsampleShape(n, 3)
	}
}

// atenSelf gives the output the element type of the first argument, and returns that argument's dims.
func atenSelf(n *shape.Node) []sym.Expr {
	n.Out(0).SetType(n.In(0).Type())
	return n.In(0).Dims()
}

// atenInts returns an argument as count integers, of which one may stand for all. It is fallback if the
// argument is absent or empty. If it is not constant, the rule ends.
func atenInts(n *shape.Node, i, count int, fallback ...int64) []int64 {
	var values []int64
	if n.Has(i) {
		var known bool
		if values, known = n.In(i).Consts(); !known {
			n.Stop()
		}
	}
	if len(values) == 0 {
		values = fallback
	}
	if len(values) == 1 {
		return slices.Repeat(values, count)
	}
	if len(values) != count {
		n.Invalid("input %d has %d elements, but must have %d", i, len(values), count)
	}
	return values
}

// atenInt is atenInts for one integer.
func atenInt(n *shape.Node, i int, fallback ...int64) int64 { return atenInts(n, i, 1, fallback...)[0] }

func atenBinaryShape(n *shape.Node) {
	if t := n.In(0).Type(); t == n.In(1).Type() {
		n.Out(0).SetType(t)
	}
	infer.Broadcast(0, 1)(n)
}

func atenExtremeShape(n *shape.Node) {
	if n.NumInputs() == 2 && n.NumOutputs() == 1 && n.TextOr("overload_name", "") != "dim" {
		atenBinaryShape(n)
		return
	}
	n.Out(0).SetType(n.In(0).Type())
	n.Out(1).SetType(dtype.Int64)
	dims := atenReduced(n)
	n.Out(0).Set(dims...)
	n.Out(1).Set(dims...)
}

// atenReduced returns the dims left by a reduction with the arguments self, dim=None and keepdim=False.
func atenReduced(n *shape.Node) []sym.Expr {
	keep := atenInt(n, 2, 0) != 0
	if !n.Has(1) && !keep || n.In(0).Rank() == 0 {
		return nil
	}
	var axes []int64
	dims := n.In(0).Dims()
	if n.Has(1) {
		var known bool
		if axes, known = n.In(1).Consts(); !known && keep {
			return n.FreshDims(len(dims))
		} else if !known {
			return n.FreshDims(len(dims) - 1)
		}
	}
	return infer.Reduced(dims, infer.AxesOrAll(n, axes, len(dims)), keep)
}

func atenDiagonalShape(n *shape.Node) {
	dims := atenSelf(n)
	n.Out(0).Set(n.FreshDims(len(dims) - 1)...)
	axes := n.WrapAll([]int64{atenInt(n, 2, 0), atenInt(n, 3, 1)}, len(dims))
	offset, zero := sym.Int(0), sym.Int(0)
	if n.Has(1) {
		offset = n.In(1).Scalar()
	}
	length := sym.Min(dims[axes[0]].Add(sym.Min(offset, zero)), dims[axes[1]].Sub(sym.Max(offset, zero)))
	n.Out(0).Set(append(infer.Reduced(dims, axes, false), infer.Dim(n, sym.Max(length, zero)))...)
}

func atenUnfoldShape(n *shape.Node) {
	dims, size := atenSelf(n), infer.Size(n, n.In(2))
	n.Out(0).Set(append(n.FreshDims(len(dims)), size)...)
	if len(dims) > 0 {
		n.Out(0).Set(unfolded(dims, n.Wrap(atenInt(n, 1), len(dims)), size, infer.Size(n, n.In(3)))...)
	}
}

func atenGroupNormShape(n *shape.Node) {
	const weight, groups = 1, 6
	n.Out(0).Like(n.In(0))
	statistics := []sym.Expr{n.In(0).Dim(0), infer.Size(n, n.In(groups))}
	for i := 1; i <= 2; i++ {
		// With weights of a wider type, that of the statistics depends on the device.
		if !n.Has(weight) || n.In(weight).Type() == n.In(0).Type() {
			n.Out(i).SetType(n.In(0).Type())
		}
		n.Out(i).Set(statistics...)
	}
}

// setSpatial makes the output the first argument with other last dims. A second output holds indices.
func setSpatial(n *shape.Node, spatial []sym.Expr) {
	n.Out(0).SetType(n.In(0).Type())
	n.Out(1).SetType(dtype.Int64)
	dims := n.In(0).AtLeast(len(spatial) + 1)
	copy(dims[len(dims)-len(spatial):], spatial)
	n.Out(0).Set(dims...)
	n.Out(1).Set(dims...)
}

// atenPoolShape is for the arguments self, kernel_size, stride and padding, with two more at the given places.
func atenPoolShape(n *shape.Node, dilationAt, ceilModeAt int) {
	spatial := n.FreshDims(2)
	setSpatial(n, spatial)
	kernel := atenInts(n, 1, 2)
	stride, padding, dilation := atenInts(n, 2, 2, kernel...), atenInts(n, 3, 2, 0), atenInts(n, dilationAt, 2, 1)
	for i := range spatial {
		if min(kernel[i], stride[i], dilation[i]) < 1 {
			n.Invalid("kernel size %d, stride %d and dilation %d must all be positive", kernel[i], stride[i], dilation[i])
		}
		w := infer.Window{
			Extent: sym.Int(kernel[i] - 1).MulInt(dilation[i]).AddInt(1),
			Stride: stride[i], Dilation: dilation[i], Before: padding[i], After: padding[i],
		}
		spatial[i] = w.Pooled(n, n.In(0).Dim(i-2), atenInt(n, ceilModeAt, 0) != 0)
	}
	setSpatial(n, spatial)
}

// atenUpsampleShape takes the sizes from the second argument, or else the scale factors from the last.
func atenUpsampleShape(n *shape.Node, rank int) {
	n.Out(0).SetType(n.In(0).Type())
	dims := n.In(0).OfRank(rank + 2)
	spatial := n.FreshDims(rank)
	if n.Has(1) && !n.In(1).Dim(0).Is(0) {
		spatial = infer.SizesOf(n, n.In(1), rank)
	} else if scales, known := n.In(n.NumInputs() - 1).Fact().Floats(); known && len(scales) == rank {
		for i, scale := range scales {
			spatial[i] = scaledDown(dims[2+i], scale)
		}
	}
	n.Out(0).Set(append(dims[:2], spatial...)...)
}

// scaledDown is d times scale in double precision, rounded down. For a symbolic dim that is known only if
// the product is exact.
func scaledDown(d sym.Expr, scale float64) sym.Expr {
	const denominator = 1 << 10
	if size, ok := d.Const(); ok && math.Abs(float64(size)*scale) < 1<<53 {
		return sym.Int(int64(float64(size) * scale))
	}
	if numerator := scale * denominator; numerator == math.Trunc(numerator) && numerator > 0 && scale < denominator {
		return d.MulInt(int64(numerator)).DivInt(denominator)
	}
	return sym.Unknown()
}
