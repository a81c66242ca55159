package simplify

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/pattern"
)

var (
	neutralNumber = pattern.Either(
		pattern.Op("Mul|And", unchanged, 1), pattern.Op("Div|Pow", unchanged, 1),
		pattern.Op("Add|Or|Xor", unchanged, zero), pattern.Op("Sub", unchanged, zero),
	)
	zero = pattern.Number(0)

	filled    = pattern.Op("ConstantOfShape", pattern.Any()).Shared()
	innerRelu = pattern.Op("Relu", operand).Shared()
)

var noOpRewrites = []sdk.Rule{
	sdk.Simplify("identity", pattern.Op("Identity", operand), keep(operand)).Since(1).
		Example("Relu(Identity(x: f32[B]))"),
	sdk.Simplify("idle_dropout", pattern.Op("Dropout", operand, pattern.Rest), skipIdleDropout).Since(broadcastingOpset).
		Example("Dropout(x: f32[B], ratio=0.1)"),
	sdk.Simplify("single_operand", pattern.Op("Concat|Sum|Mean|Min|Max", operand), keep(operand)).Since(1).
		Example("Sum(x: f32[B])"),
	sdk.Simplify("single_part", pattern.Op("Split", unchanged, pattern.Rest), skipSinglePart).Since(1).
		Example("Split(x: f32[B,3], axis=1, split=[3])"),
	sdk.Simplify("same_dims", pattern.Op("Reshape|Flatten|Squeeze|Unsqueeze|Expand|Tile", unchanged, pattern.Rest), keep(unchanged)).Since(1).
		Example("Flatten(x: f32[B,3])"),
	sdk.Simplify("whole_slice", pattern.Op("Slice", unchanged, pattern.Rest), skipWholeSlice).Since(1).
		Example("Slice(x: f32[B,3], starts=[0], ends=[9], axes=[1])"),
	sdk.Simplify("same_order", pattern.Op("Transpose", unchanged), skipSameOrder).Since(1).
		Example("Transpose(x: f32[1,B,1])"),
	sdk.Simplify("no_padding", pattern.Op("Pad", unchanged, pattern.Rest), skipNoPadding).Since(2).
		Example("Pad(x: f32[B], pads=[0,0])"),
	sdk.Simplify("neutral_number", neutralNumber, skipNeutralNumber).Since(broadcastingOpset).
		Example("Mul(f32[]=1, x: f32[B])"),
	sdk.Simplify("filled_operand", pattern.Op("Add|Mul|Min|Max", unchanged, filled), broadcastFill).Since(12).
		Example("Min(x: i64[B,S], ConstantOfShape(i64[2]=[B,S], value=i64[1]=15))"),
	sdk.Simplify("constant_choice", pattern.Either(pattern.Op("Where", 1, unchanged, operand), pattern.Op("Where", 0, operand, unchanged)), keep(unchanged)).
		Example("Where(bool[]=False, x: f32[B], y: f32[B])"),
	sdk.Simplify("double_negation", pattern.Op("Not", pattern.Op("Not", operand).Shared()), keep(operand)).Since(1).
		Example("Not(Not(x: bool[B]))"),
	sdk.Simplify("repeated_relu", pattern.Op("Relu", innerRelu), keep(innerRelu)).Since(broadcastingOpset).
		Example("Relu(Relu(x: f32[B]))"),
}

// broadcastFill gives an operator the one number, in place of a tensor that is filled with it.
func broadcastFill(b *lower.Builder, m lower.Match) lower.Value {
	fill, node := m.Node(filled).Attr("value").GetT(), m.Root().Copy()
	raw, ok := fill.Raw()
	if count, _ := fill.Count(); !ok || count != 1 || fill.Type() != m.Value(unchanged).Type() {
		b.Decline("it is not filled with one number")
	}
	node.Inputs[slices.Index(node.Inputs, m.Value(filled))] = b.Tensor(&onnx.TensorProto{DataType: fill.DataType, RawData: raw})
	return b.Emit(node)[0]
}

func skipIdleDropout(b *lower.Builder, m lower.Match) []lower.Value {
	n := m.Root()
	n.Ignore("ratio", "seed")
	if training := n.Input(2); !training.IsNone() && !training.Is(0) {
		b.Decline("it may be training")
	}
	if len(n.Outputs()) > 1 {
		b.Decline("its mask is read")
	}
	return []lower.Value{n.Input(0)}
}

func skipSinglePart(b *lower.Builder, m lower.Match) lower.Value {
	if len(m.Root().Outputs()) > 1 {
		b.Decline("it has other parts")
	}
	return keep(unchanged)(b, m)
}

func skipWholeSlice(b *lower.Builder, m lower.Match) lower.Value {
	if slices.ContainsFunc(m.Root().Ints("steps"), func(step int) bool { return step < 0 }) {
		b.Decline("it reverses an axis")
	}
	return keep(unchanged)(b, m)
}

func skipSameOrder(b *lower.Builder, m lower.Match) lower.Value {
	x := m.Value(unchanged)
	if !movesNoElement(x, m.Root().Ints("perm")) {
		b.Decline("it moves elements")
	}
	return x
}

// movesNoElement reports whether a Transpose of x keeps the order of the axes that are longer than 1.
func movesNoElement(x lower.Value, perm []int) bool {
	return slices.IsSorted(slices.DeleteFunc(slices.Clone(perm), func(axis int) bool { return x.Dim(axis).Is(1) }))
}

func skipNoPadding(b *lower.Builder, m lower.Match) lower.Value {
	if slices.ContainsFunc(m.Root().Ints("pads"), func(pad int) bool { return pad != 0 }) {
		b.Decline("it shifts an axis")
	}
	return keep(unchanged)(b, m)
}

func skipNeutralNumber(b *lower.Builder, m lower.Match) lower.Value {
	if z := m.Value(zero); !z.IsNone() && z.Type().IsFloat() {
		// -0.0 + 0.0 is 0.0, so only a zero of the right sign changes nothing.
		zeros, _ := z.Fact().Floats()
		if slices.ContainsFunc(zeros, func(x float64) bool { return math.Signbit(x) != (m.Root().Op() == "Add") }) {
			b.Decline("it changes the sign of a zero")
		}
	}
	return m.Value(unchanged)
}
