package lowering

import (
	"context"
	"errors"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// ONNX has no arithmetic on complex numbers. A complex tensor keeps its type and dims in its fact, and is the result of a
// graph.ComplexOp node on two real tensors. Rules get those back through graph.PartsOp, and the two nodes cancel.

var errComplexNode = errors.New("it gives a complex tensor to an ONNX node or subgraph, which take only its parts")

func isComplex(v *graph.Value) bool { return v != nil && v.Fact != nil && v.Fact.Type.IsComplex() }

// isComplex reports whether one of the call's tensors, numbers or types is.
func (r *request) isComplex() bool {
	return slices.ContainsFunc(r.inputs, func(f *fact.Fact) bool { return f != nil && f.Type.IsComplex() }) ||
		slices.ContainsFunc(r.call.GetArguments(), isComplexArgument)
}

func isComplexArgument(a *wire.Argument) bool {
	return a.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_COMPLEX || slices.ContainsFunc(a.GetItems(), isComplexArgument) ||
		a.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_TYPE && dtype.Type(a.GetInt()).IsComplex()
}

// takes reports whether a rule is for a call's kind of numbers.
func takes(rule *registry.Rule, complexCall bool) bool {
	return rule.GetNumbers() == wire.Numbers_NUMBERS_BOTH || (rule.GetNumbers() == wire.Numbers_NUMBERS_COMPLEX) == complexCall
}

func (s *scope) addComplex(parts []*graph.Value) ([]*graph.Value, error) {
	if len(parts) != 2 {
		return nil, errors.New("a complex tensor is made of two parts")
	}
	re, im := parts[0].Fact, parts[1].Fact
	if re.Type != re.Type.Complex().Real() || im.Type != re.Type || !re.Ranked || !im.Ranked ||
		!slices.EqualFunc(re.Dims, im.Dims, func(a, b sym.Expr) bool { return a.Eq(b) != sym.No }) {
		return nil, errors.New("it makes a complex tensor of " + re.String() + " and " + im.String())
	}
	z := &graph.Value{Fact: fact.Tensor(re.Type.Complex(), re.Dims...)}
	s.nodes = append(s.nodes, &graph.Node{Domain: graph.HostDomain, Op: graph.ComplexOp, Inputs: parts, Outputs: []*graph.Value{z}})
	return []*graph.Value{z}, nil
}

func (s *scope) addParts(inputs []*graph.Value) ([]*graph.Value, error) {
	if len(inputs) != 1 || !isComplex(inputs[0]) {
		return nil, errors.New("it takes the parts of what is not a complex tensor")
	}
	part := fact.Tensor(inputs[0].Fact.Type.Real(), inputs[0].Fact.Dims...)
	parts := []*graph.Value{{Fact: part}, {Fact: part}}
	s.nodes = append(s.nodes, &graph.Node{Domain: graph.HostDomain, Op: graph.PartsOp, Inputs: inputs, Outputs: parts})
	return parts, nil
}

// pairsFact is the fact of a value at the model's interface, where a complex tensor has a last axis of 2.
func pairsFact(f *fact.Fact) *fact.Fact {
	if !f.Type.IsComplex() {
		return f
	}
	return fact.Tensor(f.Type.Real(), append(slices.Clone(f.Dims), sym.Int(2))...)
}

// viewAs lowers aten::view_as_complex or aten::view_as_real of one value.
func (s *scope) viewAs(ctx context.Context, op string, v *graph.Value, name string) (*graph.Value, error) {
	c := &checker{scope: s, ctx: ctx, origin: &graph.Origin{Node: name}}
	return c.call(op, []*graph.Value{v}, tensorArgument(0))
}

// complexWeight joins two strided views of a weight's elements.
func (s *scope) complexWeight(w *program.Value) *graph.Value {
	pairs, parts := w.Data.Pairs(), make([]*graph.Value, 2)
	for i, name := range []string{".real", ".imag"} {
		data := pairs.Slice(len(w.Data.Dims()), int64(i), 1, 1).Reshape(w.Data.Dims())
		parts[i] = &graph.Value{Name: w.Name + name, Fact: fact.Tensor(data.Type(), w.Recorded.Dims...), Data: data}
	}
	z, _ := s.addComplex(parts) // they are alike
	return z[0]
}

// cancelComplex removes the graph.ComplexOp and graph.PartsOp nodes of a graph that has no complex input or output.
func cancelComplex(g *graph.Graph) {
	parts, same := map[*graph.Value][]*graph.Value{}, map[*graph.Value]*graph.Value{}
	resolve := func(values []*graph.Value) {
		for i, v := range values {
			if part := same[v]; part != nil {
				values[i] = part
			}
		}
	}
	var cancel func(g *graph.Graph)
	cancel = func(g *graph.Graph) {
		kept := g.Nodes[:0]
		for _, n := range g.Nodes {
			resolve(n.Inputs)
			for _, sub := range n.Subgraphs {
				cancel(sub.Graph)
			}
			switch {
			case n.IsHost(graph.ComplexOp):
				parts[n.Outputs[0]] = n.Inputs
			case n.IsHost(graph.PartsOp):
				for i, part := range parts[n.Inputs[0]] {
					same[n.Outputs[i]] = part
				}
			default:
				kept = append(kept, n)
			}
		}
		g.Nodes = kept
		resolve(g.Outputs)
	}
	cancel(g)
}
