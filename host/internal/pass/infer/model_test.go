package infer

import (
	"fmt"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

func constant(values ...int64) *graph.Value {
	return &graph.Value{Data: weights.FromInts(dtype.Int64, []int64{int64(len(values))}, values)}
}

func (l list) model(inputs ...*graph.Value) *graph.Model {
	return &graph.Model{Graph: &graph.Graph{Inputs: inputs, Nodes: l}, Opsets: map[string]int{"": 20, "x": 1}}
}

func TestAModelIsInferredAnewAfterAnEdit(t *testing.T) {
	var l list
	x := &graph.Value{Name: "x", Declared: fact.Tensor(dtype.Float32, sym.Unknown(), sym.Var("2*S"))}
	y := l.add("Reshape", x, constant(0, 2, -1))
	s := session(t)
	check := func(o Options, want string) {
		t.Helper()
		report, err := Model(t.Context(), s, l.model(x), o)
		plugintest.Check(t, err)
		if got := fmt.Sprint(report.Inputs.Type(x), y.Fact); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	check(Options{Dims: map[string]int64{"S": 3}}, "f32[x_dim0,6] f32[x_dim0,2,3]")
	l[0].Inputs[1] = constant(-1)
	check(Options{}, "f32[x_dim0,2*S] f32[2*S*x_dim0]")
}

func TestProvenFactsTakeOnlyTheTypeFromADeclaration(t *testing.T) {
	var l list
	x := &graph.Value{Declared: input(3).Fact}
	custom := l.add("x::Unruled", x)
	custom.Declared = fact.Tensor(dtype.Int32, sym.Var("B"), sym.Int(7))
	y, s := l.add("Neg", custom), session(t)
	for proven, want := range map[bool]string{false: "i32[B,7]", true: "i32[...]"} {
		_, err := Model(t.Context(), s, l.model(x), Options{Proven: proven})
		plugintest.Check(t, err)
		if got := y.Fact.String(); got != want {
			t.Errorf("with Proven %t, got %s, want %s", proven, got, want)
		}
	}
}

// [B,S,8] reshaped to [B*S,-1] is [B,0] where S is 0, since the 0 copies B.
func TestProvenFactsHoldForEmptyTensors(t *testing.T) {
	var l list
	x := &graph.Value{Declared: fact.Tensor(dtype.Float32, sym.Var("B"), sym.Var("S"), sym.Int(8))}
	dims := l.add("Shape", x)
	rows := l.add("Mul", l.add("Gather", dims, constant(0)), l.add("Gather", dims, constant(1)))
	result := l.add("Shape", l.add("Reshape", x, l.add("Concat", rows, constant(-1))))
	_, err := Model(t.Context(), session(t), l.model(x), Options{Proven: true})
	plugintest.Check(t, err)
	for s, want := range map[int64]string{0: "[2 0]", 1: "[2 8]", 5: "[10 8]"} {
		var got []int64
		for _, e := range result.Fact.Ints {
			size, _ := e.Eval(func(of sym.Symbol) (int64, bool) { return map[string]int64{"B": 2, "S": s}[of.Name], true })
			got = append(got, size)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("at S=%d, %v gives %v, want %s", s, result.Fact.Ints, got, want)
		}
	}
}
