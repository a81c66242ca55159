package store

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

// blocksSince is the first opset whose DequantizeLinear has blocks and four bits.
const blocksSince = 21

var (
	gains, matrix = pattern.Constant(), pattern.Constant()
	turned        = pattern.Op("Transpose", matrix).Shared()

	// scaled is an input whose channels have known gains.
	scaled = pattern.Either(
		pattern.Op("Mul", pattern.Computed(), gains).Shared(),
		pattern.Op("LayerNormalization|RMSNormalization|SimplifiedLayerNormalization", pattern.Any(), gains, pattern.Rest).Shared(),
		pattern.Op("com.microsoft::SkipLayerNormalization|com.microsoft::SkipSimplifiedLayerNormalization", pattern.Any(), pattern.Any(), gains, pattern.Rest).Shared(),
	)
	factor = pattern.Either(scaled, moved(scaled), moved(moved(scaled)), pattern.Any())

	// Products matches a product with a constant matrix. ReadProduct reads the match.
	Products = pattern.Op("MatMul|Gemm", factor, widening(pattern.Either(matrix, turned)), pattern.Rest)
)

// moved matches what p does, after a node that mostly leaves the last axis as it is.
func moved(p *pattern.Pattern) *pattern.Pattern {
	return pattern.Op("Cast|Gather|GatherElements|Reshape|Slice|Squeeze|Unsqueeze", p, pattern.Rest).Shared()
}

// Product is a MatMul or a Gemm whose second factor is a large weight.
type Product struct {
	Input, Weight lower.Value
	// Inner is the axis of the weight that is summed over.
	Inner int
	// Gains, unless None, is what the channels of the input have been multiplied by.
	Gains lower.Value
	// Tied is set if the node reads the weight through a Transpose.
	Tied bool
}

// ReadProduct reads a match of Products, and leaves a weight that is not fit for integers.
func ReadProduct(b *lower.Builder, m lower.Match) Product {
	for _, n := range m.Nodes() {
		n.Copy() // all but the root stay as they are
	}
	root := m.Root()
	p := Product{Input: root.Input(0), Weight: m.Value(matrix), Inner: root.Int("transB"), Tied: m.Node(turned) != nil}
	if !IsLarge(m, p.Weight) || p.Weight.Rank() != 2 || !isWide(p.Weight.Dims()...) || p.Inner != 0 && p.Inner != 1 ||
		!widens(p.Weight.Type(), p.Input.Type()) {
		Leave(b)
	}
	if p.Tied {
		if p.Inner = 1 - p.Inner; !slices.Equal(m.Node(turned).Ints("perm"), []int{1, 0}) {
			Leave(b)
		}
	}
	length := p.Weight.Dim(p.Inner)
	if g := m.Value(gains); !g.IsNone() && root.Int("transA") == 0 && g.Type().IsFloat() && g.Rank() > 0 && g.Dim(-1).Equal(length) && g.Count().Equal(length) {
		p.Gains = g
	}
	return p
}

// blockedProduct stores a matrix in four bits. Runtimes join the DequantizeLinear with the product.
func blockedProduct(b *lower.Builder, m lower.Match) lower.Value {
	p := ReadProduct(b, m)
	if p.Tied {
		Leave(b) // until it is a Gemm
	}
	levels, scales, zeros := inBlocks(b, p.Weight, p.Weight, p.Gains, p.Inner)
	node := m.Root().Copy()
	node.Inputs[1] = b.Cast(dequantizeBlocks(b, levels, scales, zeros, p.Inner), p.Input.Type())
	return b.Emit(node)[0]
}

// inBlocks returns the stored inputs of a DequantizeLinear that gives a matrix, named after a weight.
func inBlocks(b *lower.Builder, matrix, weight, gains lower.Value, axis int) (levels, scales, zeros lower.Value) {
	q := b.Quantize(matrix, gains, lower.Grid{Bits: 4, Axis: axis, Block: Block, Levels: dtype.Int8, Scales: dtype.Float32})
	if length := Size(matrix.Dim(axis)); length%Block != 0 {
		q.Levels = b.Narrow(q.Levels, axis, 0, length)
	}
	return b.Pack(q.Levels, dtype.Int4, weight, ""), b.Pack(q.Scales, dtype.Float32, weight, "scales"), b.Pack(q.Zeros, dtype.Int4, weight, "zero_points")
}

func dequantizeBlocks(b *lower.Builder, levels, scales, zeros lower.Value, axis int) lower.Value {
	return b.Emit(lower.Node{
		Op: "DequantizeLinear", Inputs: []lower.Value{levels, scales, zeros}, Outputs: 1, Attrs: lower.Attrs{"axis": axis, "block_size": Block},
	})[0]
}

func needBlocks(b *lower.Builder) {
	if b.Opset() < blocksSince {
		b.Decline("DequantizeLinear takes four bits from opset %d, and --target onnxruntime has them at any", blocksSince)
	}
}
