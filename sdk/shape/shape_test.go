package shape_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// node adds one with one output.
func node(q *wire.InferQuestion, op string, inputs []int32, attrs ...*onnx.AttributeProto) *wire.InferQuestion {
	form, _ := proto.Marshal(&wire.Form{Opset: 18, Inputs: int32(len(inputs)), Outputs: 1, Node: &onnx.NodeProto{OpType: &op, Attribute: attrs}})
	at := slices.IndexFunc(q.Forms, func(other []byte) bool { return bytes.Equal(other, form) })
	if at < 0 {
		at, q.Forms = len(q.Forms), append(q.Forms, form)
	}
	q.Nodes, q.Places, q.Inputs = append(q.Nodes, int32(at)), append(q.Places, int32(len(q.Nodes))), append(q.Inputs, inputs...)
	return q
}

// question asks about one node. A nil input is absent.
func question(op string, inputs []*fact.Fact, attrs ...*onnx.AttributeProto) *wire.InferQuestion {
	var numbers []int32
	for i, f := range inputs {
		if f == nil {
			i = -1
		}
		numbers = append(numbers, int32(i))
	}
	return node(&wire.InferQuestion{Facts: wire.EncodeFacts(inputs), Fresh: "?"}, op, numbers, attrs...)
}

func answer(q *wire.InferQuestion, rule shape.Func) *wire.InferAnswer {
	return shape.Answer(q, func(int32) shape.Func { return rule }, `{"width": 5}`, new(wire.Decoder))
}

// outcome spells the last node's first output with its elements, or the failure.
func outcome(t *testing.T, q *wire.InferQuestion, rule shape.Func) string {
	t.Helper()
	a := answer(q, rule)
	if f := a.GetFailure(); f != nil {
		return strings.TrimPrefix(f.GetKind().String(), "FAILURE_KIND_") + ": " + f.GetMessage()
	}
	f, err := new(wire.Decoder).Fact(slices.Concat(q.Facts, a.Facts)[a.Outputs[len(q.Nodes)-1]])
	if err != nil {
		t.Fatal(err)
	}
	if f.Any(sym.Expr.IsUnknown) {
		t.Errorf("%s holds an unknown integer", f)
	}
	if len(f.Ints) > 0 {
		return f.String() + "=" + fact.FormatDims(f.Ints)
	}
	return f.String()
}

func TestRules(t *testing.T) {
	a, b, three, four := sym.Var("a"), sym.Var("b"), sym.Int(3), sym.Int(4)
	f32 := func(dims ...sym.Expr) *fact.Fact { return fact.Tensor(dtype.Float32, dims...) }
	of := func(inputs ...*fact.Fact) []*fact.Fact { return inputs }
	broadcast := func(n *shape.Node) { n.Out(0).Set(n.Broadcast(n.In(0).Dims(), n.In(1).Dims())...) }
	same := func(n *shape.Node) { n.Out(0).Set(n.SameDims(n.In(0).Dims(), n.In(1).OfRank(n.In(0).Rank()))...) }
	axis := func(n *shape.Node) { n.Out(0).Set(n.In(0).Dims()[n.Axis("axis", n.In(0).Rank())]) }
	merging := question("Add", of(f32(a), f32(b)))
	merging.MergeDims = true

	for name, c := range map[string]struct {
		q    *wire.InferQuestion
		rule shape.Func
		want string
	}{
		"type without rank":   {question("Less", of(fact.Unranked(dtype.Float32), f32())), broadcast, "bool[...]"},
		"type without schema": {question("Mine", of(f32(a))), shape.LikeInput, "f32[a]"},
		"broadcast":           {question("Add", of(f32(a, three), f32(four, sym.Int(1)))), broadcast, "f32[4,3]"},
		"merged dims":         {merging, broadcast, "f32[a]"},
		"no broadcast":        {question("Add", of(f32(three), f32(four))), broadcast, "INVALID: shapes [3] and [4] do not broadcast"},
		"better dims":         {question("Add", of(f32(sym.Var("?1"), a), f32(b, four))), same, "f32[b,4]"},
		"conflict":            {question("Add", of(f32(a), f32(a.AddInt(1)))), same, "INVALID: shapes [a] and"},
		"wrong rank":          {question("Add", of(f32(a), f32())), same, "INVALID: input 1 (B) is f32[], but must have rank 1"},
		"missing input":       {question("Add", of(f32(a), nil)), shape.LikeInput, "INVALID: input 1 (B) is missing"},
		"mixed types":         {question("Add", of(f32(), fact.Scalar(a))), broadcast, "INVALID: input 0 (A) is f32 and input 1 (B) is i64"},
		"default attribute":   {question("Softmax", of(f32(a, b))), axis, "f32[b]"},
		"bad axis":            {question("Softmax", of(f32(a)), onnx.Attr("axis", 1)), axis, "INVALID: axis 1 is out of range for rank 1"},
		"bad attribute":       {question("Softmax", of(f32(a)), onnx.Attr("axis", "0")), axis, `INVALID: attribute "axis" is of type STRING`},
		"no rule":             {question("Relu", of(f32())), nil, "BUG: the question names rule 0"},
		"panic":               {question("Relu", of(f32())), func(n *shape.Node) { _ = n.In(0).Dims()[1] }, "BUG: panic"},
		"unknown dim":         {question("Relu", of(f32())), func(n *shape.Node) { n.Out(0).Set(a, sym.Unknown()) }, "f32[a,?]"},
		"negative dim":        {question("Relu", of(f32())), func(n *shape.Node) { n.Out(0).Set(sym.Int(-2)) }, "INVALID: the output would be f32[-2]"},
		"wrapped elements": {question("Mine", nil), func(n *shape.Node) {
			n.Out(0).SetType(dtype.Int8).Set(three).SetInts(sym.Int(200), a, sym.Min(a, four))
		}, "i8[3]=[-56,?,min("},
		"try": {question("Relu", of(fact.Unranked(dtype.Float32))), func(n *shape.Node) {
			n.Try(func() { n.Out(0).Set(n.In(0).Dims()...) })
			n.Out(0).Set(a)
		}, "f32[a]"},
		"settings": {question("Relu", of(f32())), func(n *shape.Node) {
			var settings struct{ Width int64 }
			n.Settings(&settings)
			n.Out(0).Set(sym.Int(settings.Width))
		}, "f32[5]"},
	} {
		if got := outcome(t, c.q, c.rule); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestWalkStopsToAskAndGoesOn(t *testing.T) {
	q := question("Mine", []*fact.Fact{fact.Scalar(sym.Int(2))}, onnx.Attr("body", new(onnx.GraphProto)))
	node(q, "Next", []int32{1})
	rule := func(n *shape.Node) {
		if n.HasAttr("body") {
			n.Try(func() { n.Out(0).SetFact(n.Subgraph("body", n.In(0).Fact())[0]) })
		} else {
			shape.LikeInput(n)
		}
	}
	if a := answer(q, rule); a.GetAsks().GetAttribute() != "body" || len(a.GetAsks().GetInputs()) != 1 || a.GetNodes() != 0 {
		t.Fatalf("the first answer is %v", a)
	}
	q.Subgraphs = []*wire.Facts{{Facts: wire.EncodeFacts([]*fact.Fact{fact.Tensor(dtype.Bool, sym.Var("a"))})}}
	if got := outcome(t, q, rule); got != "bool[a]" {
		t.Errorf("the second answer is %s", got)
	}
}

func TestEqualNodesGetEqualFactsButSymbolsOfTheirOwn(t *testing.T) {
	q := &wire.InferQuestion{Facts: wire.EncodeFacts([]*fact.Fact{fact.Scalar(sym.Int(1)), fact.Scalar(sym.Int(2))}), Fresh: "?"}
	for range 2 {
		for _, inputs := range [][]int32{{0}, {1}, {0, -1}, {0, 0}, {0, 0, 0, 0, 0, 0}, {0, 0, 0, 0, 0, 1}} {
			node(q, "Mine", inputs)
		}
		node(q, "Vary", nil)
	}
	a := answer(q, func(n *shape.Node) {
		sum := sym.Int(0)
		for i := range n.NumInputs() {
			if n.Has(i) {
				sum = sum.Add(n.In(i).Scalar())
			}
		}
		if n.Op() == "Vary" {
			sum = n.Fresh()
		}
		n.Out(0).SetFact(fact.Scalar(sum))
	})
	facts, err := new(wire.Decoder).Facts(slices.Concat(q.Facts, a.Facts))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, at := range a.Outputs {
		got = append(got, facts[at].Ints[0].String())
	}
	if want := "1 2 1 2 6 7 ?6..0 1 2 1 2 6 7 ?13..0"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

// The host remembers an answer under the facts as it decoded them. So the next node must be told no more
// and no less when it is in the same region.
func TestTheNextNodeSeesWhatTheHostDoes(t *testing.T) {
	for name, first := range map[string]shape.Func{
		"elements alone": func(n *shape.Node) { n.Out(0).SetInts(sym.Int(3)); n.Out(0).SetNoZeros(true) },
		"bare sequence":  func(n *shape.Node) { n.Out(0).SetFact(&fact.Fact{Kind: fact.KindSequence, NoZeros: true}) },
	} {
		var seen *fact.Fact
		a := answer(node(question("First", nil), "Next", []int32{0}), func(n *shape.Node) {
			if n.Op() == "First" {
				first(n)
			} else {
				seen = n.In(0).Fact()
			}
		})
		decoded, err := new(wire.Decoder).Fact(a.Facts[a.Outputs[0]])
		if err != nil || !seen.Equal(decoded) {
			t.Errorf("%s: the node saw %#v, and the host %#v (error %v)", name, seen, decoded, err)
		}
	}
}
