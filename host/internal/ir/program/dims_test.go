package program

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

func TestNew(t *testing.T) {
	a, b, c := sym.VarIn("a", 2, sym.PosInf), sym.VarIn("b", 2, 64), sym.VarIn("c", 2, sym.PosInf)
	compare := func(x sym.Expr, op string, y sym.Expr) []*formula.Formula {
		return []*formula.Formula{formula.Apply(op, formula.Int(x), formula.Int(y))}
	}
	even := []*formula.Formula{formula.Apply("==", formula.Apply("%", formula.Int(a), formula.Int(sym.Int(2))), formula.Int(sym.Int(0)))}
	fixed := func(name string, size int64) Naming { return Naming{Fixed: map[string]int64{name: size}} }
	sizes := slices.Values([]*formula.Formula{formula.Int(a.DivInt(2))})
	for _, row := range []struct {
		y      sym.Expr // x is [a,b] at 4x6, and y is [c] at 4 unless this is set
		guards []*formula.Formula
		naming Naming
		want   string
	}{
		{want: "x f32[x_0,x_1] y f32[y_0] [x_1 <= 64] map[x_0:4 x_1:6 y_0:4]"},
		{guards: compare(c, "==", a), want: "y f32[x_0]"},
		{guards: compare(a, ">", sym.Int(3)), want: "[x_0 >= 4 x_1 <= 64]"},
		{guards: compare(a, "==", sym.Int(4)), want: "x f32[4,x_1]"},
		{guards: compare(a, "<", b), want: "[x_1 <= 64 x_0 < x_1]"},
		{guards: compare(a.DivInt(2), "!=", sym.Int(1)), naming: fixed("x_0", 2), want: "x f32[2,x_1] y f32[y_0] [x_1 <= 64] map[]"},
		{guards: compare(b.DivInt(2), "!=", sym.Int(1)), want: "[x_1 <= 64 x_1//2 != 1]"}, // no tensor has that size
		{guards: compare(a.DivInt(2), ">", sym.Int(1)), want: "[x_0 >= 4 x_1 <= 64]"},
		{guards: compare(a.AddInt(3).DivInt(4), "==", sym.Int(1)), want: "[x_0 >= 1 x_0 <= 4 x_1 <= 64]"},
		{guards: append(compare(a.Add(c), "<=", b.AddInt(2)), compare(b.AddInt(1), "<", a.Add(c))...), want: "[x_1 <= 64 x_1+2 == x_0+y_0]"},
		{guards: append(compare(a, "<=", b), compare(a.MulInt(3), "<", b.MulInt(3))...), want: "[x_1 <= 64 x_1 >= x_0+1]"},
		{guards: append(compare(a, "!=", b), compare(a, "<", b)...), want: "[x_1 <= 64 x_0 < x_1]"},
		{y: sym.VarIn("c", 4, sym.PosInf), guards: compare(c, ">=", a.MulInt(2)), want: "[x_1 <= 64 y_0 >= 2*x_0]"},
		{y: sym.VarIn("c", 2, 8), guards: compare(a.Add(c), "<=", sym.Int(10)), want: "[x_1 <= 64 x_0+y_0 <= 10]"},
		{naming: Naming{Guards: []string{"inputs[1].shape[0] >= 2 and inputs[0].shape[1] != 1"}}, want: "[x_1 <= 64 y_0 >= 2 x_1 != 1]"},
		{naming: Naming{Guards: []string{"inputs[2].shape[0] >= 2"}}, want: "cannot read the guard"},
		{y: a.MulInt(2).AddInt(1), want: "y f32[2*x_0+1]"},
		{y: c.MulInt(2).AddInt(1), want: "y f32[y_0] [x_1 <= 64 y_0 % 2 == 1] map[x_0:4 x_1:6 y_0:9]"},
		{y: c.MulInt(2).AddInt(1), naming: fixed("y_0", 7), want: "y f32[7]"},
		{y: c.MulInt(2).AddInt(1), naming: fixed("y_0", 8), want: "condition y_0 % 2 == 1"},

		{naming: Naming{Inputs: []string{"my input"}}, want: "my input f32[my_input_0,my_input_1] y"},
		{naming: Naming{Inputs: []string{"y"}}, want: "y f32[y_0,y_1] y_1 f32[y_1_0]"},
		{naming: Naming{Inputs: []string{"", "z"}}, want: "x f32[x_0,x_1] z f32[z_0]"},
		{naming: Naming{Inputs: []string{"p", "q", "r"}}, want: "its inputs are: x, y"},
		{naming: Naming{Inputs: []string{"p"}, Outputs: []string{"p"}}, want: "given twice"},
		{naming: Naming{Outputs: []string{"x"}}, want: "already the name of an input"},
		{naming: Naming{Dims: map[string]string{"x_0": "x_1", "x_1": "x_0"}}, want: "x f32[x_1,x_0] y f32[y_0] [x_0 <= 64] map[x_0:6 x_1:4 y_0:4]"},
		{naming: Naming{Dims: map[string]string{"x_0": "n", "y_0": "n"}}, want: "x f32[n,x_1] y f32[n]"},
		{naming: Naming{Dims: map[string]string{"x_0": "n", "x_1": "n"}}, want: "recorded at sizes 4 and 6"},
		{naming: Naming{Dims: map[string]string{"x_0": "y_0"}}, want: "another dim has that name"},
		{naming: Naming{Dims: map[string]string{"x_0": "a+b"}}, want: "cannot name a dim"},
		{naming: Naming{Dims: map[string]string{"seq": "s"}}, want: "its dims are: x_0, x_1, y_0"},

		{naming: fixed("batch", 1), want: "x f32[1,x_1] y f32[1] [x_1 <= 64] map[]"},
		{naming: Naming{Fixed: map[string]int64{"batch": 3, "y_0": 5}}, want: "x f32[3,x_1] y f32[5] [x_1 <= 64] map[x_1:6]"},
		{naming: Naming{Dims: map[string]string{"x_1": "batch"}, Fixed: map[string]int64{"batch": 3}}, want: "x f32[x_0,3]"},
		{naming: fixed("x_1", 65), want: "condition x_1 <= 64"},
		{naming: fixed("x_1", -1), want: "condition x_1 >= 0"},
		{guards: slices.Concat(even, compare(a.FloorDiv(a.DivInt(2)), "==", sym.Int(2))), want: "[x_1 <= 64 x_0 % 2 == 0]"},
		{guards: even, naming: fixed("x_0", 3), want: "condition x_0 % 2 == 0"},
		{guards: compare(a, "<", b), naming: fixed("x_0", 10), want: "[x_1 >= 11 x_1 <= 64] map[]"},
	} {
		if row.y.Is(0) {
			row.y = c
		}
		inputs := []*Value{{Name: "x", Recorded: fact.Tensor(dtype.Float32, a, b)}, {Name: "y", Recorded: fact.Tensor(dtype.Float32, row.y)}}
		p, _, err := New(Signature{Inputs: inputs, Examples: map[string]int64{"a": 4, "b": 6, "c": 4}, Guards: row.guards, Sizes: sizes}, row.naming)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintln(inputs[0].Name, inputs[0].Recorded, inputs[1].Name, inputs[1].Recorded, p.Guards.Conditions(), p.Examples)
		}
		if !strings.Contains(got, row.want) {
			t.Errorf("%+v: got %s, want %s", row.naming, got, row.want)
		}
	}
}

func TestOutputNames(t *testing.T) {
	x := &Value{Name: "x"}
	for want, wanted := range map[string][]string{
		"[output_0 x_1 x_updated] <nil>":           nil,
		"[a x_1 b] <nil>":                          {"a", "", "b"},
		"[x_updated x_1 x_updated_1] <nil>":        {"x_updated"},
		"[a b c] error: 4 output names are given,": {"a", "b", "c", "d"},
	} {
		p := &Program{Graph: &Graph{Inputs: []*Value{x}}}
		p.SetOutputs([]*Value{x, x}, []string{"", "x"}, Naming{Outputs: wanted})
		if err := p.AddUpdate(x, x); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintln(p.Graph.OutputNames, p.CheckOutputNames()); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
