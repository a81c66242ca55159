package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var vision = []sdk.Rule{
	sdk.Lower("aten::col2im.default", col2im).Since(18),
	sdk.Lower("aten::affine_grid_generator.default", affineGrid).Since(20),
	sdk.Lower("torchvision::deform_conv2d", deformConv).Since(19),
}

func col2im(b *lower.Builder, c lower.Call) lower.Value {
	x, size, padding := c.Tensor("self"), c.Sizes("output_size"), c.IntsN("padding", 2)
	if layer.Empty(x) || len(size) != 2 {
		b.Decline("Col2Im takes no empty tensor, and needs both sizes")
	}
	added := lower.Axes(0, 3-x.Rank())
	attrs := lower.Attrs{"dilations": c.IntsN("dilation", 2), "strides": c.IntsN("stride", 2), "pads": slices.Concat(padding, padding)}
	return b.Squeeze(b.Op("Col2Im", b.Unsqueeze(x, added...), size, c.IntsN("kernel_size", 2), attrs), added...)
}

func affineGrid(b *lower.Builder, c lower.Call) lower.Value {
	size := c.Sizes("size")
	if len(size) < 4 || slices.ContainsFunc(size[2:], func(d sym.Expr) bool { return d.Eq(sym.Int(1)) != sym.No }) {
		b.Decline("AffineGrid differs from PyTorch along an axis of size 1")
	}
	return b.Op("AffineGrid", c.Tensor("theta"), size, lower.Attrs{"align_corners": c.Bool("align_corners")})
}

func deformConv(b *lower.Builder, c lower.Call) lower.Value {
	d := layer.ReadDeformConv(c)
	return b.Op("DeformConv", d.Input, d.Weight, d.Offset, d.Bias, d.Mask, lower.Attrs{
		"kernel_shape": d.Weight.Dims()[2:], "strides": d.Stride, "pads": slices.Concat(d.Padding, d.Padding),
		"dilations": d.Dilation, "group": d.Groups, "offset_group": d.OffsetGroups,
	})
}
