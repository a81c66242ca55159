package main

import (
	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var vision = []sdk.Rule{
	sdk.Lower("torchvision::roi_pool", roiPool),
	sdk.Lower("torchvision::roi_align", roiAlign),
	sdk.Lower("torchvision::deform_conv2d", deformConv),
}

func roiPool(b *lower.Builder, c lower.Call) []lower.Value {
	if c.Wanted(1) {
		b.Decline("MaxRoiPool does not give the positions of its maxima")
	}
	layer.NeedKernel(b, "MaxRoiPool")
	attrs := lower.Attrs{"pooled_shape": []int{c.Int("pooled_height"), c.Int("pooled_width")}, "spatial_scale": c.Float("spatial_scale")}
	return []lower.Value{b.Op("MaxRoiPool", c.Tensor("input"), c.Tensor("rois"), attrs), {}}
}

// roiAlign averages a grid of points in each bin. The points have dims [rois, bins down, points down, bins across, points across].
func roiAlign(b *lower.Builder, c lower.Call) lower.Value {
	x, rois, ratio := c.Tensor("input"), c.Tensor("rois"), c.Int("sampling_ratio")
	t, bins := lower.ComputeType(x.Type()), []sym.Expr{c.Size("pooled_height"), c.Size("pooled_width")}
	images, corners := layer.Regions(b, rois)
	corners = b.Mul(b.Cast(corners, t), c.Float("spatial_scale"))
	if c.Bool("aligned") {
		corners = b.Sub(corners, 0.5)
	}
	taps, count := make([][]sampleTap, 2), b.Const(t, 1)
	for i, size := range x.Dims()[2:] {
		corner := func(column int) lower.Value { return b.Unsqueeze(b.Gather(corners, 1, column), 1, 2) }
		start := corner(1 - i)
		length := b.Sub(corner(3-i), start)
		if !c.Bool("aligned") {
			length = b.Max(length, 1)
		}
		bin := b.Div(length, bins[i])
		points, most := b.Const(t, ratio), sym.Int(int64(ratio))
		if ratio <= 0 {
			points = b.Op("Ceil", bin)
			most = longest(b, b.Reshape(points, rois.Dim(0)))
		}
		point, divisor := b.Cast(b.Iota(most), t), b.Max(points, 1)
		at := b.Add(start, b.Mul(b.Unsqueeze(b.Cast(b.Iota(bins[i]), t), 1), bin))
		at = b.Add(at, b.Div(b.Mul(b.Add(point, 0.5), bin), divisor))
		// A point up to one element outside reads the edge. Those beyond, and those that only larger regions have, read zeros.
		used := b.And(b.Less(point, points), b.Not(b.Or(b.Less(at, -1), b.Greater(at, size))))
		at = b.Where(used, b.Min(b.Max(at, 0), size.AddInt(-1)), -2)
		taps[i], count = linearTaps(b, b.Unsqueeze(at, 3-2*i, 4-2*i)), b.Mul(count, divisor)
	}
	y := b.Reduce("ReduceSum", samplePoints(b, b.Cast(x, t), b.Unsqueeze(images, 1, 2, 3, 4), 5, taps), []int{2, 4}, false)
	if ratio <= 0 {
		count = b.Unsqueeze(count, 3)
	}
	return b.Declare(b.Cast(b.Transpose(b.Div(y, count), 0, 3, 1, 2), x.Type()), x.Type(), rois.Dim(0), x.Dim(1), bins[0], bins[1])
}

// deformConv samples what each kernel element sees, which leaves a convolution of 1x1.
// The points have dims [batch * offset groups, kernel height, kernel width, height, width].
func deformConv(b *lower.Builder, c lower.Call) lower.Value {
	d := layer.ReadDeformConv(c)
	t, groups := lower.ComputeType(d.Input.Type()), sym.Int(int64(d.OffsetGroups))
	images, kernel, out := d.Input.Dim(0).Mul(groups), d.Weight.Dims()[2:], d.Offset.Dims()[2:]
	offsets := b.Reshape(b.Cast(d.Offset, t), images, kernel[0], kernel[1], sym.Int(2), out[0], out[1])
	taps := make([][]sampleTap, 2)
	for i := range taps {
		inKernel := b.Reshape(b.Mul(b.Iota(kernel[i]), d.Dilation[i]), beforeOnes(kernel[i], 3-i)...)
		window := b.Reshape(b.Sub(b.Mul(b.Iota(out[i]), d.Stride[i]), d.Padding[i]), beforeOnes(out[i], 1-i)...)
		taps[i] = linearTaps(b, b.Add(b.Cast(b.Add(inKernel, window), t), b.Gather(offsets, 3, i)))
	}
	x := b.Reshape(b.Cast(d.Input, t), images, d.Input.Dim(1).FloorDiv(groups), d.Input.Dim(2), d.Input.Dim(3))
	seen := samplePoints(b, x, b.Unsqueeze(b.Iota(images), 1, 2, 3, 4), 5, taps)
	if !d.Mask.IsNone() {
		seen = b.Mul(seen, b.Reshape(b.Cast(d.Mask, t), images, kernel[0], kernel[1], out[0], out[1], sym.Int(1)))
	}
	area := sym.Product(kernel...)
	seen = b.Reshape(b.Cast(b.Transpose(seen, 0, 5, 1, 2, 3, 4), d.Input.Type()), d.Input.Dim(0), d.Input.Dim(1).Mul(area), out[0], out[1])
	weight := b.Reshape(d.Weight, d.Weight.Dim(0), d.Weight.Dim(1).Mul(area), sym.Int(1), sym.Int(1))
	return b.Call("aten::conv2d", seen, weight, d.Bias, lower.Named{"groups": d.Groups})
}
