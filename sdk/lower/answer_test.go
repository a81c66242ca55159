package lower

import (
	"slices"
	"testing"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// ask runs a rule on one input as the host does, and returns the steps that it sends. All values have the input's fact.
func ask(t *testing.T, input *fact.Fact, build func(b *Builder, m Match, x Value) Value) (steps []*wire.Step) {
	t.Helper()
	rule := Rule{Rewrite: func(b *Builder, m Match) []Value { return []Value{build(b, m, b.inputs[0])} }}
	q := &wire.LowerQuestion{Opset: 18, Inputs: [][]byte{wire.EncodeFact(input)}, Match: &wire.Match{Constants: []int32{0}, Unread: []int32{0}}}
	for {
		answer := Answer(rule, q, "", &wire.Decoder{})
		if failure := answer.GetFailure(); failure != nil {
			t.Fatal(failure.GetMessage())
		}
		for _, step := range answer.GetLower().GetSteps() {
			q.Built = append(q.Built, slices.Repeat(q.GetInputs(), int(step.GetOutputs()))...)
			steps = append(steps, step)
		}
		if q.Steps = int32(len(steps)); !answer.GetLower().GetAsks() {
			return steps
		}
	}
}

func TestAClaimOutlastsARoundTrip(t *testing.T) {
	const many = fact.MaxInts + 1
	for op, build := range map[string]func(b *Builder, y Value) Value{
		"Gate":  func(b *Builder, y Value) Value { return b.Declare(b.Op("com.acme::Gate", y), y.Type(), y.Dims()...) },
		"Split": func(b *Builder, y Value) Value { return b.Split(y, 0, sym.Ones(many)...)[0] },
	} {
		steps := ask(t, fact.Tensor(dtype.Float32, sym.Int(many)), func(b *Builder, _ Match, x Value) Value { return build(b, b.Neg(x)) })
		if last := steps[len(steps)-1]; last.GetNode().GetOpType() != op || len(last.GetDeclared()) == 0 {
			t.Errorf("%s reaches the host without its declared facts", op)
		}
	}
}

func TestAConstantOfTheRuleIsNoValueOfTheMatch(t *testing.T) {
	ask(t, fact.Tensor(dtype.Float32), func(b *Builder, m Match, x Value) Value {
		for _, own := range []Value{b.Ints(1), b.Size(sym.Var("B")), b.Complex(x, x)} {
			if m.IsConstant(own) || !m.Wanted(own) {
				t.Errorf("%s is taken for the match's first value", own.Fact())
			}
		}
		return x
	})
}

func TestConstantsKeepTheirElements(t *testing.T) {
	typed := &onnx.TensorProto{DataType: new(int32(dtype.Float32)), FloatData: []float32{3}}
	steps := ask(t, fact.Tensor(dtype.Float32), func(b *Builder, _ Match, _ Value) Value {
		return b.Full(dtype.Float32, b.Tensor(typed), sym.Int(2))
	})
	if got, _ := steps[len(steps)-1].GetNode().Attr("value").GetT().Floats(); !slices.Equal(got, []float64{3}) {
		t.Errorf("Full fills with %v, want 3", got)
	}

	large := onnx.FloatTensor(dtype.Uint64, nil, []float64{1 << 63})
	if cast, ok := castConstant(large, dtype.Float64); ok {
		t.Errorf("a uint64 past the range of int64 is cast to %v", fact.OfTensor(cast).Reals)
	}
	nibbles := &onnx.TensorProto{DataType: new(int32(dtype.Int4)), Dims: []int64{2}, RawData: []byte{0x21}}
	if cast, ok := castConstant(nibbles, dtype.Int32); ok {
		t.Errorf("two elements of int4 are cast to %d bytes", len(cast.GetRawData()))
	}
}
