package lowering

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// walk lowers a PyTorch graph that reads inputs, and returns its outputs. It goes on past a node
// that cannot be lowered, with the recorded facts, so that the error lists all the problems.
func (s *scope) walk(ctx context.Context, g *program.Graph, inputs []*graph.Value) ([]*graph.Value, error) {
	s.forecasts.Go(func() { s.forecast(ctx, g) })

	lowered := make(map[*program.Value]*graph.Value, len(g.Nodes))
	for i, in := range g.Inputs {
		lowered[in] = inputs[i]
	}
	lookUp := func(list []*program.Value) []*graph.Value {
		found := make([]*graph.Value, len(list))
		for i, v := range list {
			if found[i] = lowered[v]; found[i] == nil && v != nil && v.Data != nil {
				found[i] = &graph.Value{Name: v.Name, Fact: v.Recorded, Data: v.Data}
				if isComplex(found[i]) {
					found[i] = s.complexWeight(v)
				}
				lowered[v] = found[i]
			}
		}
		return found
	}

	var found problems
	for _, n := range g.Nodes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		results, err := s.lowerNode(ctx, n, lookUp(n.Inputs))
		if inside, ok := errors.AsType[problems](err); ok {
			found, results = append(found, inside...), s.standIns(n)
		} else if err != nil {
			return nil, err
		}
		for i, out := range n.Outputs {
			if out != nil {
				lowered[out] = results[i]
			}
		}
	}
	if len(found) > 0 {
		return nil, found
	}
	return lookUp(g.Outputs), nil
}

func (s *scope) request(n *program.Node, inputs []*fact.Fact) *request {
	r := &request{opset: s.opset, call: n.Call, inputs: inputs, graphs: n.Graphs, writeBack: n.WriteBack, view: n.View}
	if rules, _ := s.eligible(r); slices.ContainsFunc(rules, (*registry.Rule).GetStrided) {
		r.layouts = n.Layouts()
	}
	return r
}

// lowerNode adds the nodes for n. What is wrong with n itself comes back as problems.
func (s *scope) lowerNode(ctx context.Context, n *program.Node, inputs []*graph.Value) ([]*graph.Value, error) {
	r := s.request(n, factsOf(inputs))
	if slices.Contains(inputs, nil) {
		// An earlier problem left an input without facts, so all that can be told is whether a rule exists.
		if rules, err := s.eligible(r); err != nil || len(rules) > 0 {
			return make([]*graph.Value, len(n.Outputs)), err
		}
		return nil, problems{{node: n, cause: &refusal{}}}
	}
	f, err := s.fragment(ctx, r)
	s.audit.record(f, err)
	switch cause := err.(type) {
	case nil:
	case *refusal:
		return nil, problems{{node: n, cause: cause, lowest: s.lowestOpset(ctx, r)}}
	case *fault:
		return nil, problems{{node: n, cause: cause}}
	default:
		return nil, err
	}
	guards := len(s.guards)
	results, err := s.splice(f, inputs, n.Origin)
	for i := 0; err == nil && i < len(results); i++ {
		if _, unused := slices.BinarySearch(n.Call.GetUnused(), int32(i)); !unused {
			results[i], err = s.accept(results[i], n.Outputs[i], n.Origin)
		}
	}
	if err != nil {
		return nil, problems{{node: n, cause: &fault{rule: f.rule, cause: err.Error()}}}
	}
	if err := s.placeGuards(ctx, guards, results, n.Origin); errors.Is(err, errOtherSizes) {
		return nil, problems{{node: n, cause: &fault{rule: f.rule, cause: err.Error(), invalid: true}}}
	} else if err != nil {
		return nil, err
	}
	return results, nil
}

// lowestOpset returns the first later opset at which a refused request succeeds, or 0.
func (s *scope) lowestOpset(ctx context.Context, refused *request) int {
	for opset := refused.opset + 1; opset <= onnx.LatestOpset && len(refused.graphs) == 0; opset++ {
		r := *refused
		r.opset = opset
		if _, err := s.fragment(ctx, &r); err == nil {
			return opset
		}
	}
	return 0
}

// standIns returns values with the recorded facts of a node that could not be lowered.
func (s *scope) standIns(n *program.Node) []*graph.Value {
	values := make([]*graph.Value, len(n.Outputs))
	for i, out := range n.Outputs {
		if out != nil && out.Recorded != nil && out.Recorded.Ranked {
			values[i] = &graph.Value{Fact: s.named(out.Recorded)}
		}
	}
	return values
}

// accept checks a result against what PyTorch recorded, and gives it what later rules rely on:
// a type, a rank and, for an integer, a symbol.
func (s *scope) accept(result *graph.Value, out *program.Value, origin *graph.Origin) (*graph.Value, error) {
	if result == nil {
		return nil, errors.New("it leaves a result undefined that the program reads")
	}
	if recorded := out.Recorded; recorded != nil {
		if !result.Fact.Ranked || result.Fact.Type == dtype.Unknown {
			result.Fact = s.named(result.Fact.Fill(recorded, nil))
		}
		if !s.agree(result.Fact, recorded) {
			return nil, fmt.Errorf("its result is %s where PyTorch recorded %s", result.Fact, recorded)
		}
	}
	if !out.Number || result.Fact.Type != dtype.Int64 || len(result.Fact.Ints) > 0 {
		return result, nil
	}
	low := int64(sym.NegInf)
	if out.Recorded != nil && len(out.Recorded.Ints) == 1 {
		if recorded, _ := out.Recorded.Ints[0].Bounds(); recorded >= 0 {
			low = 0 // the program checks this, and rules need it to tell a size from an offset
		}
	}
	size := &graph.Value{Fact: fact.Scalar(sym.VarIn(s.fresh(), low, sym.PosInf))}
	s.nodes = append(s.nodes, &graph.Node{Op: "Identity", Inputs: []*graph.Value{result}, Outputs: []*graph.Value{size}, Origin: origin})
	return size, nil
}

// agree compares our fact with a recorded one at the example sizes.
func (s *scope) agree(ours, recorded *fact.Fact) bool {
	if recorded.Type != dtype.Unknown && ours.Type != recorded.Type || recorded.Ranked && len(ours.Dims) != len(recorded.Dims) {
		return false
	}
	example := func(symbol sym.Symbol) (int64, bool) {
		size, ok := s.examples[symbol.Name]
		return size, ok
	}
	same := func(a, b sym.Expr) bool {
		x, knownX := a.Eval(example)
		y, knownY := b.Eval(example)
		return !knownX || !knownY || x == y
	}
	return s.examples == nil || !recorded.Ranked || slices.EqualFunc(ours.Dims, recorded.Dims, same) &&
		(len(ours.Ints) != len(recorded.Ints) || slices.EqualFunc(ours.Ints, recorded.Ints, same))
}
