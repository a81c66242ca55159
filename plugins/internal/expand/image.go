package expand

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var images = []sdk.Rule{
	One("Resize", ResizeByTables),
	One("Resize", resizeAsTorch),
	One("Upsample", resizeAsTorch),
	One("DepthToSpace", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		in, out, block := imageDims(b, n.Input(0)), n.Result().Dims(), size(n.Int("blocksize"))
		if n.String("mode") == "CRD" {
			return b.Reshape(b.Transpose(b.Reshape(n.Input(0), in[0], out[1], block, block, in[2], in[3]), 0, 1, 4, 2, 5, 3), out...)
		}
		return b.Reshape(b.Transpose(b.Reshape(n.Input(0), in[0], block, block, out[1], in[2], in[3]), 0, 3, 4, 1, 5, 2), out...)
	}),
	One("SpaceToDepth", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		in, out, block := imageDims(b, n.Input(0)), n.Result().Dims(), size(n.Int("blocksize"))
		blocks := b.Reshape(n.Input(0), in[0], in[1], out[2], block, out[3], block)
		if n.String("mode") == "CRD" {
			return b.Reshape(b.Transpose(blocks, 0, 1, 3, 5, 2, 4), out...)
		}
		return b.Reshape(b.Transpose(blocks, 0, 3, 5, 1, 2, 4), out...)
	}),
	One("GridSample", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		mode := slices.Index([]string{"linear", "nearest", "cubic"}, strings.TrimPrefix(n.String("mode"), "bi"))
		padding := slices.Index([]string{"zeros", "border", "reflection"}, n.String("padding_mode"))
		if mode == 2 && padding != 0 {
			b.Decline("a cubic GridSample is expanded only with zeros for padding")
		}
		needFloat(b, n.Input(0))
		return b.Call("aten::grid_sampler", n.Input(0), b.Cast(n.Input(1), n.Input(0).Type()), mode, padding, n.Int("align_corners") != 0)
	}),
	One("AffineGrid", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		dims, corners := sizesIn(b, n.Input(1), "sizes"), n.Int("align_corners") != 0
		if corners && slices.ContainsFunc(dims[min(2, len(dims)):], mayBeOne) {
			b.Decline("an axis of one position has no corners to align")
		}
		return b.Call("aten::affine_grid_generator", n.Input(0), dims, corners)
	}),
	One("Col2Im", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		list := func(name string, otherwise ...int) []int {
			if given := n.Ints(name); len(given) > 0 {
				return given
			}
			return otherwise
		}
		image, pads := sizesIn(b, n.Input(1), "sizes"), list("pads", 0, 0, 0, 0)
		if len(image) != 2 || len(pads) != 4 || !slices.Equal(pads[:2], pads[2:]) {
			b.Decline("Col2Im is expanded only for two axes with even padding")
		}
		return b.Call("aten::col2im", n.Input(0), image, n.Ints("block_shape"), list("dilations", 1, 1), pads[:2], list("strides", 1, 1))
	}),
}

func imageDims(b *lower.Builder, x lower.Value) []sym.Expr {
	if x.Rank() != 4 {
		b.Fail("its input has rank %d, and not 4", x.Rank())
	}
	return x.Dims()
}
