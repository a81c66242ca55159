// Package expand holds the rules that replace an ONNX node which the target cannot run. The first writes the same
// operator for another opset. The others express it by other operators, through a lowering rule where there is one.
package expand

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// Rules returns those for the standard operators. Of several for one operator, the better comes first.
func Rules() []sdk.Rule {
	return slices.Concat(
		[]sdk.Rule{respellRule()}, ranks, []sdk.Rule{narrowRule()}, windows,
		arithmetic, quantizers, logic, activations, norms, losses, reductions, movement, indexing, images, fourier, products, recurrent, attention,
	)
}

// One makes a rule that gives only the first output, and declines a node whose others are read.
func One(op string, build func(*lower.Builder, *lower.MatchedNode) lower.Value) sdk.Rule {
	return Many(op, func(b *lower.Builder, n *lower.MatchedNode) []lower.Value { return []lower.Value{build(b, n)} })
}

// Many makes a rule that gives any number of outputs, and declines a node where one that it leaves out is read.
func Many(op string, build func(*lower.Builder, *lower.MatchedNode) []lower.Value) sdk.Rule {
	return sdk.Expand(op, func(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
		results := make([]lower.Value, len(n.Outputs()))
		copy(results, build(b, n))
		for i, result := range results {
			if n.Wanted(i) && result.IsNone() {
				b.Decline("its output %d cannot be computed by other operators", i)
			}
		}
		return results
	})
}

func unary(op string, f numeric.Unary) sdk.Rule {
	return One(op, func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return f(b, n.Input(0)) })
}

func binary(op string, f numeric.Binary) sdk.Rule {
	return One(op, func(b *lower.Builder, n *lower.MatchedNode) lower.Value { return f(b, n.Input(0), n.Input(1)) })
}

// asTorch makes the rule for an operator that a PyTorch operator computes from the same inputs.
func asTorch(op, torch string) sdk.Rule {
	return One(op, func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return b.Call(torch, operands(n.Inputs())...)
	})
}

func operands(values []lower.Value) (args []any) {
	for _, v := range values {
		args = append(args, v)
	}
	return args
}

// Without declines a node that has any of these inputs.
func Without(b *lower.Builder, n *lower.MatchedNode, inputs ...int) {
	for _, i := range inputs {
		if !n.Input(i).IsNone() {
			b.Decline("it is not expanded with its input %d", i)
		}
	}
}

// Unset declines a node in which any of these integer attributes is not 0.
func Unset(b *lower.Builder, n *lower.MatchedNode, names ...string) {
	for _, name := range names {
		if n.Int(name) != 0 {
			b.Decline("it is not expanded with %s set", name)
		}
	}
}

// Plus returns x + y, or x if y is None.
func Plus(b *lower.Builder, x, y lower.Value) lower.Value {
	if y.IsNone() {
		return x
	}
	return b.Add(x, y)
}

func needFloat(b *lower.Builder, x lower.Value) {
	if !x.Type().IsFloat() {
		b.Decline("this replacement does not hold for %s", x.Type())
	}
}

// isOfOpset reports whether the node is spelled as the target opset has its operator.
func isOfOpset(b *lower.Builder, n *lower.MatchedNode) bool {
	return schema.ONNX("", n.Op(), n.Version()) == schema.ONNX("", n.Op(), b.Opset())
}

func axisOf(n *lower.MatchedNode) int {
	return lower.Axis(n.Int("axis"), n.Input(0).Rank())
}

// axesOf returns the axes of the first input that a node names, or all of them.
func axesOf(n *lower.MatchedNode) []int {
	axes, rank := n.Ints("axes"), n.Input(0).Rank()
	if len(axes) == 0 {
		return lower.Axes(0, rank)
	}
	for i, axis := range axes {
		axes[i] = lower.Axis(axis, rank)
	}
	return axes
}

// sizesIn returns the elements of a short integer list. Those that depend on data get fresh symbols.
func sizesIn(b *lower.Builder, v lower.Value, what string) []sym.Expr {
	elements, known := v.Fact().Elements()
	if known && !slices.ContainsFunc(elements, sym.Expr.IsUnknown) {
		return slices.Clone(elements)
	}
	count := number(b, v.Count(), "number of "+what)
	if v.Rank() != 1 || count > fact.MaxInts {
		b.Decline("its %s must be a short list", what)
	}
	elements = make([]sym.Expr, count)
	picked := make([]lower.Value, count)
	for i := range count {
		picked[i] = b.Gather(v, 0, i)
	}
	for i := range count {
		elements[i] = b.SizeOf(picked[i])
	}
	return elements
}

// number returns a size, and declines unless it is fixed.
func number(b *lower.Builder, size sym.Expr, what string) int {
	n, fixed := size.Const()
	if !fixed {
		b.Decline("its %s must be fixed", what)
	}
	return int(n)
}

func size(n int) sym.Expr { return sym.Int(int64(n)) }

func isAbsent(v lower.Value) bool { return v.IsNone() || v.Fact().Ranked && v.Count().Is(0) }
