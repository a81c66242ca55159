package lower

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Graph is a PyTorch graph that a higher-order operator was given. See Builder.Inline.
type Graph struct {
	handle  int64
	results int
}

// Inline applies a PyTorch graph to its operands, and returns its results.
func (b *Builder) Inline(g Graph, operands ...Value) []Value {
	return b.emit(&wire.Step{Kind: &wire.Step_Inline{Inline: g.handle}}, operands, g.results)
}

// Subgraph is an ONNX graph that a rule has built, for use in the Attrs of one node.
type Subgraph struct {
	index   int64
	outputs int
}

// Subgraph builds a graph whose inputs have these facts. They must hold every time that it runs,
// so give sym.Unknown for a dim that changes. body returns the outputs. It may read any value built
// before it, and what it builds is not to be used after it.
func (b *Builder) Subgraph(inputs []*fact.Fact, body func(inputs []Value) []Value) Subgraph {
	params := b.emit(&wire.Step{Kind: &wire.Step_Open{Open: &wire.Open{}}}, nil, len(inputs))
	for i, f := range inputs {
		b.declare(params[i], f.Map(func(e sym.Expr) sym.Expr {
			if e.IsUnknown() {
				return sym.Var(b.freshName())
			}
			return e
		}))
	}
	outputs := body(params)
	b.emit(&wire.Step{Kind: &wire.Step_Close{Close: &wire.Close{}}}, outputs, 0)
	b.graphs++
	return Subgraph{b.graphs - 1, len(outputs)}
}

// If returns what one of two branches builds, by a bool tensor with one element.
func (b *Builder) If(condition Value, then, otherwise func() []Value) []Value {
	thenGraph := b.Subgraph(nil, func([]Value) []Value { return then() })
	elseGraph := b.Subgraph(nil, func([]Value) []Value { return otherwise() })
	return b.OpN(thenGraph.outputs, "If", condition, Attrs{"then_branch": thenGraph, "else_branch": elseGraph})
}

// Iteration is what one run of a loop's body gives.
type Iteration struct {
	// More is a bool scalar that tells whether to go on. None means yes.
	More Value
	// Carried has the next values of those carried, with the same types and dims.
	Carried []Value
	// Stacked has values to collect from every iteration along a new first axis.
	Stacked []Value
}

// Loop runs body at most trips times (an integer operand, or nil for no limit) and while the condition
// holds (a bool operand for the first iteration). body gets the iteration's number as an int64 scalar.
// Loop returns the final carried values, then the stacked ones.
func (b *Builder) Loop(trips, condition any, carried []Value, body func(i Value, carried []Value) Iteration) []Value {
	inputs := []*fact.Fact{fact.Tensor(dtype.Int64), fact.Tensor(dtype.Bool)}
	args := []any{nil, b.Const(dtype.Bool, condition)}
	if trips != nil {
		args[0] = b.Const(dtype.Int64, trips)
	}
	for _, v := range carried {
		inputs, args = append(inputs, fact.Tensor(v.Type(), v.Dims()...)), append(args, v)
	}
	graph := b.Subgraph(inputs, func(params []Value) []Value {
		next := body(params[0], slices.Clone(params[2:]))
		if next.More.IsNone() {
			next.More = params[1]
		}
		return slices.Concat([]Value{next.More}, next.Carried, next.Stacked)
	})
	results := b.OpN(graph.outputs-1, "Loop", append(args, Attrs{"body": graph})...)
	for i, f := range inputs[2:] {
		b.declare(results[i], f)
	}
	return results
}
