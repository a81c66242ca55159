package lowering

import (
	"context"
	"errors"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// ONNX has no assertion. A check looks up index 0 of the table [1] where its condition holds, and index 1, which is
// an error, where it does not. One tensor of the model is multiplied by the result, so that no tool takes the check
// for dead code, and so that it runs before the nodes that rely on it.

// checker adds checks to a scope.
type checker struct {
	*scope
	ctx    context.Context
	origin *graph.Origin
	// axes gives the symbols that stand for one axis of one input, whatever dim it is said to have.
	axes map[string]inputAxis
}

// checkInputs makes g, whose nodes s holds, check conditions on the dims of its inputs.
func (s *scope) checkInputs(ctx context.Context, g *graph.Graph, conditions []*formula.Formula, axes map[string]inputAxis) error {
	c := &checker{scope: s, ctx: ctx, origin: &graph.Origin{Module: "guards"}, axes: axes}
	body := &graph.Graph{Nodes: s.nodes, Inputs: g.Inputs, Outputs: g.Outputs}
	s.nodes = nil
	one, err := c.check(conditions)
	if err != nil {
		return err
	}
	body.Link()
	// The input of the lowest rank is likely to be the cheapest to multiply: token ids, not a cache.
	for _, in := range slices.SortedStableFunc(slices.Values(g.Inputs), func(a, b *graph.Value) int { return len(a.Fact.Dims) - len(b.Fact.Dims) }) {
		if !in.Used() {
			continue
		}
		if gated, err := c.gate(in, one); err == nil {
			in.ReplaceWith(gated)
			s.nodes = append(s.nodes, body.Nodes...)
			return nil
		}
	}
	// No input's elements are read, so an output has to carry the checks.
	s.nodes = append(s.nodes, body.Nodes...)
	for i, out := range g.Outputs {
		if gated, err := c.gate(out, one); err == nil {
			g.Outputs[i] = gated
			break
		}
	}
	return nil
}

// check adds the nodes that fail unless all the conditions hold, and returns their result, which is 1.
func (c *checker) check(conditions []*formula.Formula) (one *graph.Value, err error) {
	table := &graph.Value{Fact: fact.Vector(sym.Int(1)), Data: weights.FromInts(dtype.Int64, []int64{1}, []int64{1})}
	for _, condition := range conditions {
		broken, err := c.compute(condition.Negated())
		if err != nil {
			return nil, errUncheckable(condition, err)
		}
		index := c.add("Cast", fact.Tensor(dtype.Int64), onnx.Attr("to", dtype.Int64), broken)
		passed := c.add("Gather", fact.Tensor(dtype.Int64), onnx.Attr("axis", 0), table, index)
		lookUp := c.nodes[len(c.nodes)-1]
		lookUp.Name, lookUp.Pinned = "guard: "+condition.Subst(plainlyNamed).String(), true
		if one != nil {
			passed = c.add("Mul", passed.Fact, nil, one, passed)
		}
		one = passed
	}
	return one, nil
}

func plainlyNamed(s sym.Symbol) (sym.Expr, bool) { return sym.VarIn("size", s.Min, s.Max), s.Fresh() }

func errUncheckable(condition *formula.Formula, cause error) error {
	if _, refused := errors.AsType[*refusal](cause); !refused {
		return cause
	}
	return diag.Errorf("the model cannot check one of the program's guards").Detailf("the guard is %s", condition).Detailf("%v", cause).
		Tryf("fix its dims with --dim, or pass --unchecked and run the model only where the guard holds")
}

// gate returns a value equal to v that is computed from the checks' result.
func (c *checker) gate(v, one *graph.Value) (*graph.Value, error) {
	one, err := c.call("aten::to.dtype", []*graph.Value{one}, tensorArgument(0), &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_TYPE, Int: int64(v.Fact.Type)})
	if err != nil {
		return nil, err
	}
	gated, err := c.call("aten::mul.Tensor", []*graph.Value{v, one}, tensorArgument(0), tensorArgument(1))
	if err == nil {
		gated.Fact = v.Fact.WithoutElements()
	}
	return gated, err
}

// placeGuards deals with the guards that the rules for one node have added, from index first on. One on a size that
// depends on data is checked here, where that size is known. The others stay, to be checked on the model's inputs.
func (s *scope) placeGuards(ctx context.Context, first int, results []*graph.Value, origin *graph.Origin) error {
	var local []*formula.Formula
	added := slices.Clone(s.guards[first:])
	s.guards = s.guards[:first]
	for _, guard := range added {
		switch truth := guard.Decide(); {
		case truth == sym.No:
			return errOtherSizes
		case truth == sym.Yes:
		case slices.ContainsFunc(guard.Symbols(), sym.Symbol.Fresh):
			local = append(local, guard)
		default:
			s.guards = append(s.guards, guard)
		}
	}
	if len(local) == 0 || s.unchecked {
		return nil
	}
	c := &checker{scope: s, ctx: ctx, origin: origin}
	one, err := c.check(local)
	if at := slices.IndexFunc(results, func(v *graph.Value) bool { return v != nil }); err == nil && at >= 0 {
		if gated, err := c.gate(results[at], one); err == nil {
			results[at] = gated
		}
	}
	return err
}

var errOtherSizes = errors.New("at the fixed sizes PyTorch would do something other than what was captured; capture the program at those sizes")
