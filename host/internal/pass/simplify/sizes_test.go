package simplify

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

func TestSizesTakeFewNodes(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	vector := func(text string) *fact.Fact { return fact.Vector(typed("i64 " + text).Dims...) }
	for _, c := range []struct {
		opset int
		sizes []string
		want  string
	}{
		{18, []string{"B S 64"}, "Shape"},
		{18, []string{"B S"}, "Shape"},
		{18, []string{"B 4 S", "S B", "B 4 S"}, "Shape Shape Concat Concat Identity"},
		{11, []string{"B 4 S", "S B"}, "Shape Gather Gather Concat Concat"},
		{18, []string{"S%7"}, "Shape Mod"},
		{18, []string{"B*S+B"}, "Shape Add Shape Mul"},
		{18, []string{"T"}, "Shape Sub Div"},
	} {
		var b builder
		b.input("f32 B S 64")
		b.input("f32 2*T+1")
		var outputs values
		for _, text := range c.sizes {
			outputs = append(outputs, b.sizes(vector(text)))
		}
		if got := listing(b.simplified(t, s, c.opset, outputs...)); got != c.want {
			t.Errorf("%q at opset %d: got %s, want %s", c.sizes, c.opset, got, c.want)
		}
	}
}

func TestAScalarAndAVectorShareTheirShape(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	var b builder
	b.input("f32 B 3")
	if got := listing(b.simplified(t, s, 18, b.sizes(fact.Scalar(sym.Var("B"))), b.sizes(fact.Vector(sym.Var("B"))))); got != "Shape Squeeze" {
		t.Errorf("got %s", got)
	}
}

func TestCostlySizesAreReadOnlyFromSoundValues(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	for allowZero, want := range []string{"Shape Shape Concat Reshape Pool Add Div", "Shape Shape Concat Reshape Pool Shape"} {
		var b builder
		y := b.op("Reshape", "f32 S B", b.input("f32 B S"), b.sizes(fact.Vector(typed("i64 S B").Dims...)), onnx.Attr("allowzero", allowZero))
		y = b.op("Pool", "f32 B (S+1)//2", y)
		if got := listing(b.simplified(t, s, 18, y, b.sizes(fact.Vector(y.Fact.Dims[1])))); got != want {
			t.Errorf("allowzero=%d: got %s, want %s", allowZero, got, want)
		}
	}
}

func randomExpr(random *rand.Rand, depth int) sym.Expr {
	if depth == 0 || random.IntN(8) == 0 {
		leaves := []sym.Expr{sym.Var("a"), sym.Var("b"), sym.Var("c"), sym.VarIn("n", sym.NegInf, sym.PosInf), sym.Int(random.Int64N(13) - 4)}
		return leaves[random.IntN(len(leaves))]
	}
	x, y := randomExpr(random, depth-1), randomExpr(random, depth-1)
	broadcast := func(x, y sym.Expr) sym.Expr { return sym.Broadcast(sym.Max(x, sym.Int(0)), sym.Max(y, sym.Int(0))) }
	steps := []func(x, y sym.Expr) sym.Expr{sym.Expr.Add, sym.Expr.Sub, sym.Expr.Mul, sym.Expr.FloorDiv, sym.Expr.Mod, sym.Min, sym.Max, broadcast}
	return steps[random.IntN(len(steps))](x, y)
}

func TestRandomSizesComputeTheirExpressions(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	compared := 0
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 2))
		opset := []int{9, 10, 11, 12, 13, 15, 18, onnx.LatestOpset}[seed%8]
		var b builder
		b.input("f32 3*c+a+1 2")
		b.input("f32 a b")
		b.input("i64").Fact = fact.Scalar(sym.VarIn("n", sym.NegInf, sym.PosInf))
		exprs := []sym.Expr{randomExpr(random, 3), randomExpr(random, 2), randomExpr(random, 1)}
		if slices.ContainsFunc(exprs, sym.Expr.IsUnknown) {
			continue
		}
		g := b.simplified(t, s, opset, b.sizes(fact.Scalar(exprs[seed%3])), b.sizes(fact.Vector(exprs...)))
		for range 8 {
			at := map[string]int64{"a": random.Int64N(9), "b": random.Int64N(9), "c": random.Int64N(9), "n": random.Int64N(19) - 9}
			eval := func(exprs []sym.Expr) (numbers []int64) {
				for _, e := range exprs {
					if n, ok := e.Eval(func(x sym.Symbol) (int64, bool) { return at[x.Name], true }); ok {
						numbers = append(numbers, n)
					}
				}
				return numbers
			}
			want := eval(exprs)
			if len(want) < len(exprs) {
				continue
			}
			got := execute(t, g, opset, eval)
			if compared++; !slices.Equal(got[g.Outputs[1]], want) || got[g.Outputs[0]][0] != want[seed%3] {
				t.Fatalf("seed %d: %v at %v: got %v and %v, want %v", seed, exprs, at, got[g.Outputs[0]], got[g.Outputs[1]], want)
			}
		}
	}
	if compared < 3000 {
		t.Errorf("only %d runs were compared", compared)
	}
}

// execute runs the nodes that compute sizes, and checks them against their schemas and ONNX Runtime's kernels.
func execute(t *testing.T, g *graph.Graph, opset int, eval func([]sym.Expr) []int64) map[*graph.Value][]int64 {
	results := map[*graph.Value][]int64{}
	for _, n := range g.Nodes {
		op := schema.ONNX("", n.Op, opset)
		var in [][]int64
		for i, v := range n.Inputs {
			kernel, listed := schema.KernelTypes("", n.Op, opset, op.Input(i).TypeVar)
			if !op.Input(i).Tensors.Has(v.Fact.Type) || listed && !kernel.Has(v.Fact.Type) {
				t.Fatalf("%s does not take %s at opset %d", n.Op, v.Fact, opset)
			}
			if results[v] == nil {
				results[v] = eval(v.Fact.Ints)
			}
			in = append(in, results[v])
		}
		for _, a := range n.Attrs {
			if op.Attr(a.GetName()) == nil {
				t.Fatalf("%s has no %s at opset %d", n.Op, a.GetName(), opset)
			}
		}
		var out []int64
		switch n.Op {
		case "Shape":
			if out = eval(n.Inputs[0].Fact.Dims); n.Attr("end") != nil {
				out = out[n.Attr("start").GetI():n.Attr("end").GetI()]
			}
		case "Gather":
			for _, i := range in[1] {
				out = append(out, in[0][i])
			}
		case "Concat":
			out = slices.Concat(in...)
		case "Identity", "Squeeze", "Reshape", "Cast":
			out = in[0]
		case "Div":
			out = []int64{in[0][0] / in[1][0]}
		case "Mod":
			out = []int64{(in[0][0]%in[1][0] + in[1][0]) % in[1][0]}
		default:
			out = []int64{compute(t, n.Op, slices.Concat(in...))}
		}
		if count, _ := n.Outputs[0].Fact.Count(); count != int64(len(out)) {
			t.Fatalf("%s gives %v, but its fact is %s", n.Op, out, n.Outputs[0].Fact)
		}
		results[n.Outputs[0]] = out
	}
	return results
}

// compute gives the result of an elementwise operator on scalars, with 0 and 1 for false and true.
func compute(t *testing.T, op string, in []int64) int64 {
	x, y := in[0], in[len(in)-1]
	truth := map[bool]int64{true: 1}
	result, known := map[string]int64{
		"Add": x + y, "Sub": x - y, "Mul": x * y, "Neg": -x, "Abs": max(x, -x), "Min": slices.Min(in), "Max": slices.Max(in),
		"Less": truth[x < y], "Greater": truth[x > y], "Equal": truth[x == y], "Not": 1 - x, "And": x & y, "Or": x | y, "Xor": x ^ y,
	}[op]
	if op == "Where" {
		return in[2-x]
	} else if !known {
		t.Fatalf("a size is computed with %s", op)
	}
	return result
}
