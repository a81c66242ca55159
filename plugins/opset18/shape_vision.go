package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var visionShapes = []sdk.Rule{
	sdk.Shape("AffineGrid", affineGridShape),
	sdk.Shape("CenterCropPad", centerCropPadShape),
	sdk.Shape("Col2Im", col2ImShape).Example("Col2Im(x: f32[B,12,L], i64[2]=[4,5], i64[2]=[2,2])"),
	sdk.Shape("DeformConv", deformConvShape),
	sdk.Shape("ImageDecoder", imageDecoderShape),
}

func affineGridShape(n *shape.Node) {
	theta, size := n.In(0).OfRank(3), infer.Sizes(n, n.In(1))
	if len(size) != 4 && len(size) != 5 {
		n.Invalid("%s has %d elements, but must have 4 or 5", n.In(1), len(size))
	}
	batch, coordinates := n.Same(theta[0], size[0]), n.Same(theta[1], sym.Int(int64(len(size)-2)))
	n.Out(0).Set(slices.Concat([]sym.Expr{batch}, size[2:], []sym.Expr{coordinates})...)
}

func centerCropPadShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axes := infer.AxesOrAll(n, n.Ints("axes"), len(dims))
	for i, size := range infer.SizesOf(n, n.In(1), len(axes)) {
		dims[axes[i]] = size
	}
	n.Out(0).Set(dims...)
}

func col2ImShape(n *shape.Node) {
	input, image := n.In(0).OfRank(3), infer.Sizes(n, n.In(1))
	block := sym.Product(infer.SizesOf(n, n.In(2), len(image))...)
	n.Out(0).Set(append([]sym.Expr{input[0], infer.Divided(n, input[1], block)}, image...)...)
}

func deformConvShape(n *shape.Node) {
	input, weights := infer.ConvOperands(n, 0, 1)
	dims, offsets := infer.ConvDims(n, input, weights), n.In(2).OfRank(len(input))
	offsets[1] = dims[1]
	n.Out(0).Set(n.SameDims(dims, offsets)...)
}

func imageDecoderShape(n *shape.Node) {
	channels := int64(3)
	if n.Text("pixel_format") == "Grayscale" {
		channels = 1
	}
	n.Out(0).Set(n.Fresh(), n.Fresh(), sym.Int(channels))
}
