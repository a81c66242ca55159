package simplify

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// builder makes graphs as lowering leaves them.
type builder struct{ graph.Graph }

// typed reads a fact such as "f32 B 2*S ?u".
func typed(text string) *fact.Fact {
	fields := strings.Fields(text)
	t, _ := dtype.Parse(fields[0])
	var dims []sym.Expr
	for _, field := range fields[1:] {
		dims = append(dims, sym.Parse(field, nil))
	}
	return fact.Tensor(t, dims...)
}

func (b *builder) input(text string) *graph.Value {
	v := &graph.Value{Name: "in" + strconv.Itoa(len(b.Inputs)), Fact: typed(text)}
	b.Inputs = append(b.Inputs, v)
	return v
}

func constant(name string, t *weights.Tensor) *graph.Value {
	f, _ := t.Fact()
	return &graph.Value{Name: name, Fact: f, Data: t}
}

func ints(values ...int64) *graph.Value {
	return constant("", weights.FromInts(dtype.Int64, []int64{int64(len(values))}, values))
}

// weight refers to an empty file, so that a pass which reads it fails.
func weight(name, text string) *graph.Value {
	f := typed(text)
	dims, _ := sym.Consts(f.Dims)
	empty, _ := os.Open(os.DevNull)
	return constant(name, weights.FromFile(empty, 0, f.Type, dims, nil))
}

// op adds a node. Its arguments are values, attributes and subgraphs.
func (b *builder) op(op, result string, args ...any) *graph.Value {
	n := &graph.Node{Op: op, Outputs: []*graph.Value{{Fact: typed(result)}}}
	if domain, name, ok := strings.Cut(op, "::"); ok {
		n.Domain, n.Op = domain, name
	}
	for _, arg := range args {
		switch arg := arg.(type) {
		case *graph.Value:
			n.Inputs = append(n.Inputs, arg)
		case *onnx.AttributeProto:
			n.Attrs = append(n.Attrs, arg)
		case graph.Subgraph:
			n.Subgraphs = append(n.Subgraphs, arg)
		}
	}
	b.Nodes = append(b.Nodes, n)
	return n.Outputs[0]
}

func (b *builder) sizes(f *fact.Fact) *graph.Value {
	v := b.op(graph.HostDomain+"::"+graph.SizesOp, "i64")
	v.Fact = f
	return v
}

func (b *builder) model(opset int, outputs ...*graph.Value) *graph.Model {
	for i, v := range outputs {
		out := b.op("Identity", "f32", v)
		out.Name, out.Fact = "out"+strconv.Itoa(i), v.Fact
		b.Outputs = append(b.Outputs, out)
	}
	return &graph.Model{Graph: &b.Graph, Opsets: map[string]int{"": opset}}
}

// simplified runs the passes and checks that the result is well formed.
func (b *builder) simplified(t *testing.T, s *registry.Session, opset int, outputs ...*graph.Value) *graph.Graph {
	t.Helper()
	if _, err := Run(t.Context(), s, b.model(opset, outputs...), Options{Strict: true}); err != nil {
		t.Fatal(err)
	}
	checkScopes(t, &b.Graph, map[*graph.Value]bool{}, map[string]*graph.Value{})
	return &b.Graph
}

func checkScopes(t *testing.T, g *graph.Graph, visible map[*graph.Value]bool, names map[string]*graph.Value) {
	t.Helper()
	name := func(v *graph.Value) {
		if other := names[v.Name]; v.Name == "" || other != nil && other != v || v.Fact.Any(sym.Expr.HasFresh) {
			t.Fatalf("the value %q (%s) is unnamed, has a namesake or holds a fresh symbol", v.Name, v.Fact)
		}
		names[v.Name] = v
	}
	for _, v := range g.Inputs {
		name(v)
		visible[v] = true
	}
	own := map[*graph.Value]bool{}
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			if name(v); v.Data == nil && !visible[v] {
				t.Fatalf("%s reads %s, which is not in scope", n.Name, v.Name)
			}
		}
		for _, sub := range n.Subgraphs {
			checkScopes(t, sub.Graph, visible, names)
		}
		for _, v := range n.Outputs {
			name(v)
			visible[v], own[v] = true, true
		}
	}
	for v := range own {
		delete(visible, v)
	}
	for _, v := range g.Outputs {
		if !own[v] {
			t.Fatalf("the output %s is repeated or comes from outside its graph", v.Name)
		}
		delete(own, v)
	}
}

// listing gives the operators in order, each with the weights that it reads.
func listing(g *graph.Graph) string {
	var words []string
	for n := range g.All() {
		word := n.Op
		for _, v := range n.Inputs {
			if v.Data != nil && !strings.HasPrefix(v.Name, "constant") {
				word += ":" + v.Name
			}
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
