package simplify

import (
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// reshaping is the operators that change only dims.
const reshaping = "Reshape|Flatten|Squeeze|Unsqueeze"

var (
	innerReshape  = pattern.Op(reshaping, operand, pattern.Rest).Shared()
	computedShape = pattern.Computed()
)

var reshapeRewrites = []sdk.Rule{
	sdk.Simplify("reshape_undone", pattern.Op(reshaping, pattern.Op(reshaping, unchanged, pattern.Rest).Shared(), pattern.Rest), skipUndoneReshape).Since(5).
		Example("Squeeze(Unsqueeze(x: f32[B,3], axes=[0]), axes=[0])"),
	sdk.Simplify("reshape_twice", pattern.Op("Reshape", innerReshape, pattern.Any()), skipFirstReshape).Since(5).
		Example("Reshape(Flatten(x: f32[B,2,3]), shape=[0,3,2])"),
	sdk.Simplify("reshape_chain", pattern.Op(reshaping, innerReshape, pattern.Rest), joinReshapes).Since(5).
		Example("Unsqueeze(Unsqueeze(x: f32[B,S], axes=[2]), axes=[0])"),
	sdk.Simplify("constant_reshape", pattern.Op("Reshape", operand, computedShape), reshapeByConstant).Since(5).
		Example("Reshape(x: f32[B,6], i64[3]=[B,2,3])"),
	sdk.Simplify("constant_expand", pattern.Op("Expand", operand, computedShape), expandByConstant).Since(8).
		Example("Expand(x: f32[B,1], i64[2]=[B,4])"),
}

// needExactDims declines if a node is a Reshape that may give an empty tensor other dims than its fact has.
// What the nodes do is then told by their results' dims, so it reads their attributes.
func needExactDims(b *lower.Builder, nodes ...*lower.MatchedNode) {
	for _, n := range nodes {
		if n.Copy(); n.Op() == "Reshape" && n.Int("allowzero") == 0 && shape.MayMisreadZero(n.Input(1).Fact(), n.Result().Fact()) {
			b.Decline("a size of 0 would be read as the input's dim")
		}
	}
}

func skipUndoneReshape(b *lower.Builder, m lower.Match) lower.Value {
	needExactDims(b, m.Nodes()...)
	return m.Value(unchanged)
}

// skipFirstReshape gives a Reshape the input of the node before it, if it copies no dim that differs there.
func skipFirstReshape(b *lower.Builder, m lower.Match) lower.Value {
	x, reshape := m.Value(operand), m.Root().Copy()
	needExactDims(b, m.Nodes()...)
	target, _ := reshape.Inputs[1].Fact().Elements()
	for i, size := range target {
		if m.Root().Int("allowzero") == 0 && size.Is(0) && (i >= x.Rank() || !x.Dim(i).Equal(reshape.Inputs[0].Dim(i))) {
			b.Decline("it copies a dim that the first node changes")
		}
	}
	reshape.Inputs[0] = x
	return b.Emit(reshape)[0]
}

// joinReshapes makes one node of two that change only dims.
func joinReshapes(b *lower.Builder, m lower.Match) lower.Value {
	x, inner, outer := m.Value(operand), m.Node(innerReshape), m.Root()
	needExactDims(b, inner, outer)
	if inner.Op() == "Unsqueeze" && outer.Op() == "Unsqueeze" {
		rank := outer.Result().Rank()
		added := allFromFront(outer.Ints("axes"), rank)
		kept := slices.DeleteFunc(lower.Axes(0, rank), func(axis int) bool { return slices.Contains(added, axis) })
		for _, axis := range allFromFront(inner.Ints("axes"), len(kept)) {
			added = append(added, kept[axis])
		}
		return b.Unsqueeze(x, added...)
	}
	if b.MaxRank() > 0 && inner.Result().Rank() > b.MaxRank() { // worth a computed target
		return b.Reshape(x, outer.Result().Dims()...)
	}
	return reshapedByConstant(b, x, outer.Result().Dims())
}

func reshapeByConstant(b *lower.Builder, m lower.Match) lower.Value {
	m.Root().Ignore("allowzero")
	return reshapedByConstant(b, m.Value(operand), m.Root().Result().Dims())
}

// reshapedByConstant gives x these dims by a constant target, if one can say them so that they hold for empty
// tensors too. It has 0 for a dim that x has on the same axis, and -1 for one other.
func reshapedByConstant(b *lower.Builder, x lower.Value, dims []sym.Expr) lower.Value {
	target := make([]int, len(dims))
	var open, uncopied []int
	mayCopyZero := false
	for i, d := range dims {
		size, number := d.Const()
		switch {
		case number && size == 0:
			b.Decline("it is empty")
		case number:
			target[i] = int(size)
			continue
		case x.Fact().Ranked && i < x.Rank() && d.Equal(x.Dim(i)):
			mayCopyZero = mayCopyZero || d.Greater(sym.Int(0)) != sym.Yes
		default:
			uncopied = append(uncopied, i)
		}
		open = append(open, i)
	}
	switch {
	case len(open) == 1:
		target[open[0]] = -1
	case len(uncopied) == 1 && !mayCopyZero:
		target[uncopied[0]] = -1
	case len(uncopied) > 0:
		b.Decline("no constant target gives these dims")
	}
	return b.Emit(lower.Node{Op: "Reshape", Inputs: []lower.Value{x, b.Ints(target...)}, Outputs: 1})[0]
}

// expandByConstant writes 1 for each dim that stays as it is, if the others are numbers.
func expandByConstant(b *lower.Builder, m lower.Match) lower.Value {
	x, dims := m.Value(operand), m.Root().Result().Dims()
	for i, d := range x.Dims() {
		if at := len(dims) - x.Rank() + i; d.Equal(dims[at]) {
			dims[at] = sym.Int(1)
		}
	}
	if _, numbers := sym.Consts(dims); !numbers {
		b.Decline("it expands to a dynamic size")
	}
	return b.Emit(lower.Node{Op: "Expand", Inputs: []lower.Value{x, b.Sizes(dims...)}, Outputs: 1})[0]
}
