package main

import (
	"math/bits"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var packingShapes = []sdk.Rule{
	sdk.Shape("DequantizePacked", dequantizePackedShape),
	sdk.Shape("Pack", packShape),
	sdk.Shape("Unpack", unpackShape),
}

func dequantizePackedShape(n *shape.Node) {
	n.Out(0).SetType(n.TypeOr("output_dtype", dtype.Float32)).Set(sym.Ints(n.Ints("shape")...)...)
}

func packShape(n *shape.Node) {
	word := n.TypeOr("output_type", dtype.Uint8)
	out := n.Out(0).SetType(word)
	dims := n.In(0).Dims()
	axis := n.Axis("axis", len(dims))
	codes, width := packedGroup(n)
	dims[axis] = dims[axis].CeilDiv(sym.Int(codes)).MulInt(width).CeilDiv(sym.Int(int64(word.Bits())))
	out.Set(dims...)
}

// packedGroup returns how many codes are packed together, and in how many bits.
func packedGroup(n *shape.Node) (codes, width int64) {
	if n.HasAttr("bits") {
		return 1, n.Positive("bits")
	}
	radix, codes := n.Positive("radix"), n.Positive("group_size")
	count, ok := sym.Int(radix).Pow(sym.Int(codes)).Const()
	if !ok || radix < 2 {
		n.Invalid("radix %d must be at least 2, and its power %d must fit in an int64", radix, codes)
	}
	return codes, int64(bits.Len64(uint64(count - 1)))
}

func unpackShape(n *shape.Node) {
	dims := n.In(0).Dims()
	dims[n.Axis("axis", len(dims))] = infer.Size(n, n.In(1))
	n.Out(0).Set(dims...)
}
