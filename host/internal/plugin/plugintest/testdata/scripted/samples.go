package main

import (
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// samples are the rules that a script can ask for by name.
func samples() []sdk.Rule {
	return slices.Concat(rewriteSamples(), loweringSamples(), valueSamples())
}

func rewriteSamples() []sdk.Rule {
	var asked atomic.Int64
	x, y, w := pattern.Any(), pattern.Any(), pattern.Constant()
	// unary is a rule for a node with one input.
	unary := func(name, op string, build func(b *lower.Builder, x lower.Value) lower.Value) sdk.Rule {
		return sdk.Simplify(name, pattern.Op(op, x), func(b *lower.Builder, m lower.Match) lower.Value { return build(b, m.Value(x)) })
	}
	emit := func(op string) func(*lower.Builder, lower.Value) lower.Value {
		return func(b *lower.Builder, x lower.Value) lower.Value { return b.Op(op, x) }
	}
	// report declines with the facts of the values that the variables matched.
	report := func(name string, p *pattern.Pattern, variables ...*pattern.Pattern) sdk.Rule {
		return sdk.Simplify(name, p, func(b *lower.Builder, m lower.Match) lower.Value {
			var facts []string
			for _, variable := range variables {
				if facts = append(facts, "None"); !m.Value(variable).IsNone() {
					facts[len(facts)-1] = m.Value(variable).Fact().String()
				}
			}
			b.Decline("%s", strings.Join(facts, " "))
			return lower.Value{}
		})
	}
	neg, bound, split := pattern.Op("Neg", x), pattern.OrAbsent(y), pattern.Op("Split", x, pattern.Rest)
	cache, computed := pattern.Op("Neg", x).Result(), pattern.Computed()
	return []sdk.Rule{
		report("commutative", pattern.Op("Add", x, y), x, y),
		report("ordered", pattern.Op("Sub", neg, y), x, y),
		report("any_order", pattern.Op("Sum", neg, pattern.Rest).Commutative(), x),
		report("either", pattern.Either(pattern.Op("Abs", x), pattern.Op("Exp", y)), x, y),
		report("optional", pattern.Op("Abs", pattern.Optional(neg)), neg, x),
		report("or_absent", pattern.Op("Clip", x, bound), y),
		report("same_bounds", pattern.Op("Clip", x, bound, bound), y),
		report("second_output", pattern.Op("Abs", split.Output(1)), x),
		report("shared", pattern.Op("Abs", neg.Shared()), x),
		report("unshared", pattern.Op("Abs", neg), x),
		report("repeated", pattern.Op("Mul", x, pattern.Op("Sigmoid", x)), x),
		report("constants", pattern.Op("Clip", computed, 0.1, pattern.Scalar()), computed),
		report("through", pattern.Op("Abs", pattern.Through("Exp|Add", 2, neg)), x),
		report("not_read_by", neg.NotReadBy("Abs|Exp"), x),
		sdk.Simplify("traced", pattern.Op("Abs", x).Traced("Neg|Exp"), func(b *lower.Builder, m lower.Match) lower.Value {
			first := m.Value(x)
			for m.Producer(first) != nil {
				first = m.Producer(first).Input(0)
			}
			if m.Replaceable(m.Value(x)) {
				m.Replace(m.Value(x), b.Op("Softplus", first))
			} else if m.Wanted(m.Value(x)) {
				b.Decline("it is read too early")
			}
			return b.Op("Softsign", first)
		}),
		sdk.Simplify("further_result", pattern.Op("Abs", cache), func(b *lower.Builder, m lower.Match) []lower.Value {
			if !m.Wanted(m.Value(cache)) {
				return []lower.Value{b.Op("Softsign", m.Value(x)), {}}
			}
			return []lower.Value{b.Op("Softsign", m.Value(x)), b.Op("Softplus", m.Value(x))}
		}),

		unary("relu_as_softsign", "Relu", emit("Softsign")),
		unary("relu_as_softplus", "Relu", emit("Softplus")),
		unary("softsign_as_relu", "Softsign", emit("Relu")),
		unary("doubling", "Relu", func(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Relu", b.Op("Relu", b.Neg(x))) }),
		unary("counting", "Relu", func(b *lower.Builder, x lower.Value) lower.Value {
			return b.Op("Elu", x, lower.Attrs{"alpha": float64(asked.Add(1))})
		}),
		unary("other_type", "Relu", func(b *lower.Builder, x lower.Value) lower.Value { return b.Cast(x, dtype.Float64) }),
		unary("other_dims", "Relu", func(b *lower.Builder, x lower.Value) lower.Value { return b.Transpose(x, 1, 0) }),
		unary("no_value", "Relu", func(*lower.Builder, lower.Value) lower.Value { return lower.Value{} }),
		unary("panicking", "Relu", func(*lower.Builder, lower.Value) lower.Value { panic("told to panic") }),
		unary("crashing", "Relu", func(*lower.Builder, lower.Value) lower.Value { os.Exit(3); return lower.Value{} }),
		unary("misspelt", "Relu", func(b *lower.Builder, x lower.Value) lower.Value {
			return b.Emit(lower.Node{Op: "Softmax", Inputs: []lower.Value{x}, Outputs: 1, Attrs: lower.Attrs{"dim": 1}})[0]
		}),
		unary("guarded", "Relu", func(b *lower.Builder, x lower.Value) lower.Value {
			b.Guard(lower.NotEqual(x.Dim(0), sym.Int(1)))
			return x
		}),
		unary("inattentive", "Elu", emit("Softsign")),
		unary("unfoldable", "Relu", func(b *lower.Builder, x lower.Value) lower.Value { return b.Fold(b.Neg(x)) }),
		sdk.Simplify("circular", pattern.Op("Relu", x), func(b *lower.Builder, m lower.Match) lower.Value { return b.Neg(m.Root().Result()) }),
		sdk.Simplify("reciprocal", pattern.Op("Div", x, w), func(b *lower.Builder, m lower.Match) lower.Value {
			b.Require(b.Greater(b.Op("ReduceMin", b.Op("Abs", m.Value(w))), 0))
			return b.Mul(m.Value(x), b.FoldAs(b.Div(1, m.Value(w)), m.Value(w), "inverse"))
		}),
		sdk.Simplify("first_branch", pattern.Op("If", x), func(b *lower.Builder, m lower.Match) []lower.Value {
			return b.Branch(m.Root(), "then_branch")
		}),
		sdk.Fuse("gate", pattern.Op("Mul", x, pattern.Op("Sigmoid", x)), func(b *lower.Builder, m lower.Match) lower.Value {
			return b.Op("com.acme::Gate", m.Value(x))
		}),
		sdk.Shape("com.acme::Gate", shape.LikeInput).Pure(),
		sdk.Shape("com.acme::Noise", shape.LikeInput),
	}
}

func loweringSamples() []sdk.Rule {
	unary := func(op string, build func(b *lower.Builder, x lower.Value) lower.Value) sdk.Rule {
		return sdk.Lower(op, func(b *lower.Builder, c lower.Call) lower.Value { return build(b, c.Tensor("x")) }).Schema("(Tensor x) -> Tensor")
	}
	calling := func(op string) func(*lower.Builder, lower.Value) lower.Value {
		return func(b *lower.Builder, x lower.Value) lower.Value { return b.Call(op, x) }
	}
	var asked atomic.Int64
	return []sdk.Rule{
		unary("test::counted", func(b *lower.Builder, x lower.Value) lower.Value {
			return b.Op("Elu", x, lower.Attrs{"alpha": float64(asked.Add(1))})
		}),
		unary("test::batched", func(b *lower.Builder, x lower.Value) lower.Value {
			b.Guard(lower.NotEqual(x.Dim(0), sym.Int(1)))
			return b.Neg(x)
		}),
		unary("test::outer", calling("test::batched")),
		unary("test::ping", calling("test::pong")),
		unary("test::pong", calling("test::ping")),
		unary("test::relies_on_late", calling("test::late")),
		unary("test::late", func(b *lower.Builder, x lower.Value) lower.Value { return b.Op("HardSwish", x) }),
		unary("test::invalid", func(b *lower.Builder, x lower.Value) lower.Value { b.Fail("it is upside down"); return x }),
		unary("test::panicking", func(*lower.Builder, lower.Value) lower.Value { panic("told to panic") }),
		sdk.Lower("aten::relu", func(b *lower.Builder, c lower.Call) lower.Value { return b.Neg(b.Call("aten::relu", c.Tensor("self"))) }),
	}
}

func valueSamples() []sdk.Rule {
	valued := func(op string, value func(n *shape.Node, x *shape.Value) *shape.Value) sdk.Rule {
		return sdk.Shape(op, func(n *shape.Node) {
			n.Out(0).Like(n.In(0)).SetValue(func() *shape.Value { return value(n, n.In(0).Value()) })
		}).Pure()
	}
	return []sdk.Rule{
		valued("com.acme::Square", func(_ *shape.Node, x *shape.Value) *shape.Value { return x.Map(element.Mul, x) }),
		valued("com.acme::Reverse", func(n *shape.Node, _ *shape.Value) *shape.Value {
			t := n.In(0).Data()
			floats, _ := t.Floats()
			slices.Reverse(floats)
			return shape.Literal(onnx.FloatTensor(t.Type(), t.GetDims(), floats))
		}),
		valued("com.acme::Misfit", func(_ *shape.Node, x *shape.Value) *shape.Value { return x.Slice(0, 1, x.Count(), 1) }),
		valued("com.acme::Panicking", func(*shape.Node, *shape.Value) *shape.Value { panic("told to panic") }),
	}
}
