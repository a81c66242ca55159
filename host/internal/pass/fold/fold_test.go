package fold

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/wire"
)

// node applies an operator to count floats that repeat 1, 2, 3.
func node(t *testing.T, op string, count int64) *graph.Node {
	t.Helper()
	data := weights.FromFloats(dtype.Float32, []int64{3}, []float64{1, 2, 3}).Broadcast([]int64{count / 3, 3}).Reshape([]int64{count})
	f, err := data.Fact()
	plugintest.Check(t, err)
	return &graph.Node{Domain: "com.acme", Op: op, Inputs: []*graph.Value{{Data: data, Fact: f}}, Outputs: []*graph.Value{{Fact: &fact.Fact{}}}}
}

func TestAPluginGivesTheValueOfItsOperator(t *testing.T) {
	const weight = 3 << 20
	samples := []string{"com.acme::Square", "com.acme::Reverse", "com.acme::Misfit", "com.acme::Panicking", "com.acme::Noise"}
	s := registrytest.Session(t, registrytest.Setup{Samples: samples})
	for _, c := range []struct {
		op    string
		count int64
		want  string
	}{
		{"Square", 3, "[1 4 9]"},
		{"Square", weight, "[1 4 9]"},
		{"Reverse", 3, "[3 2 1]"},
		{"Reverse", 300, "[3 2 1]"},
		{"Reverse", weight, "stays"}, // a weight does not cross
		{"Misfit", 3, "stays"},
		{"Noise", 3, "stays"},
		{"Panicking", 3, "rule for com.acme::Panicking of plugin sample is at fault"},
	} {
		e, n, got := New(s, map[string]int{"com.acme": 1}), node(t, c.op, c.count), "stays"
		plugintest.Check(t, e.Prepare(t.Context(), []*graph.Node{n}))
		if results, err := e.Evaluate(t.Context(), n); err != nil {
			got = err.Error()
		} else if results != nil {
			f, _ := results[0].Slice(0, c.count-3, 3, 1).Fact()
			floats, _ := f.Floats()
			got = fmt.Sprint(floats)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s of %d: got %s, want %s", c.op, c.count, got, c.want)
		}
	}
}

// The kernels check no bounds, so whatever a plugin sends is either refused or safe to read.
func TestRandomRecipes(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 2)), map[wire.KernelKind]int{}
	numbers := func(most int, from, to int64) (values []int64) {
		for range random.IntN(most + 1) {
			values = append(values, from+random.Int64N(to-from+1))
		}
		return values
	}
	functions := []element.Func{element.Add, element.Same, element.Div, element.Select, element.Given, element.Exp, element.BitNot, "other"}
	types := []dtype.Type{dtype.Float32, dtype.Float32, dtype.Int64, dtype.Bool, dtype.String}
	for range 100 {
		n := node(t, "Any", 3)
		kernels := []*wire.Kernel{
			{Kind: wire.KernelKind_KERNEL_KIND_INPUT, Type: int32(dtype.Float32), Dims: []int64{3}, Ints: []int64{0}},
			{Kind: wire.KernelKind_KERNEL_KIND_LITERAL, Type: int32(dtype.Int8), Data: []byte{byte(random.IntN(9) - 4)}},
		}
		for range 1500 {
			k := &wire.Kernel{
				Kind: wire.KernelKind(random.IntN(13)), Type: int32(types[random.IntN(len(types))]), Name: string(functions[random.IntN(len(functions))]),
				Dims: numbers(2, 0, 3), Ints: numbers(3, -1, 2), Data: make([]byte, 8*random.IntN(3)),
			}
			for _, operand := range numbers(3, 0, int64(len(kernels))) {
				k.Operands = append(k.Operands, int32(operand))
			}
			if len(k.Operands) > 0 && int(k.Operands[0]) < len(kernels) && random.IntN(4) > 0 {
				k.Type = kernels[k.Operands[0]].Type
			}
			recipe := &wire.Recipe{Kernels: append(slices.Clip(kernels), k), Results: []int32{int32(len(kernels))}}
			results, _, err := New(nil, nil).apply(recipe, n)
			if plugintest.Check(t, err); results != nil {
				_, err := results[0].Bytes()
				plugintest.Check(t, err)
				if accepted[k.Kind]++; len(kernels) < 12 {
					kernels = recipe.Kernels
				}
			}
		}
	}
	if len(accepted) != 10 { // all but an attribute
		t.Errorf("the kinds that ran are %v", accepted)
	}
}
