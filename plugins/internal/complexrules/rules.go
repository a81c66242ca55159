// Package complexrules lowers the operators that make complex tensors, and the complex calls of those that have real rules.
// Where it can, it calls the real operator on the parts. Otherwise it uses the arithmetic of package cplx.
package complexrules

import (
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Rules returns the rules of this package.
func Rules() []sdk.Rule {
	return slices.Concat(construction(), linear(), products(), pointwise(), reductions())
}

// rules makes a rule for the complex calls of each operator in a list with spaces. They are in aten unless they say otherwise.
func rules[R lower.Value | []lower.Value](build func(*lower.Builder, lower.Call) R, ops string) (made []sdk.Rule) {
	for op := range strings.FieldsSeq(ops) {
		if !strings.Contains(op, "::") {
			op = "aten::" + op
		}
		made = append(made, sdk.Lower(op, build).OnlyComplex())
	}
	return made
}

func operator(c lower.Call) string { return c.Name() + "." + c.Overload() }

func construction() []sdk.Rule {
	return slices.Concat(
		[]sdk.Rule{
			sdk.Lower("aten::complex", fromParts).Example("aten::complex(real: f32[B,3], imag: f32[3])"),
			sdk.Lower("aten::polar", fromPolar),
			sdk.Lower("aten::view_as_complex", fromPairs),
			sdk.Lower("aten::view_as_complex_copy", fromPairs),
			sdk.Lower("aten::_neg_view", negated).Complex(),
			sdk.Lower("aten::_neg_view_copy", negated).Complex(),
			sdk.View("aten::view_as_complex", func(b *lower.Builder, _ lower.Call, z lower.Value) lower.Value { return cplx.Of(b, z).Pairs() }).Complex(),
			sdk.View("aten::view_as_real", func(b *lower.Builder, _ lower.Call, pairs lower.Value) lower.Value {
				return cplx.FromPairs(b, pairs).Value()
			}).Complex(),
			sdk.View("aten::real", backFromPart).Complex(),
			sdk.View("aten::imag", backFromPart).Complex(),
			sdk.View("prims::real", backFromPart).Complex(),
			sdk.View("prims::imag", backFromPart).Complex(),
			sdk.View("aten::_neg_view", func(b *lower.Builder, _ lower.Call, z lower.Value) lower.Value { return cplx.Of(b, z).Neg().Value() }).Complex(),
		},
		rules(func(b *lower.Builder, c lower.Call) lower.Value { return first(b, c).Pairs() }, "view_as_real view_as_real_copy"),
		rules(func(b *lower.Builder, c lower.Call) lower.Value { return first(b, c).Re }, "real prims::real"),
		rules(func(b *lower.Builder, c lower.Call) lower.Value { return first(b, c).Im }, "imag prims::imag"),
		rules(withoutImaginaryPart, "ones ones_like new_ones eye arange"),
		rules(logspace, "logspace"),
		rules(randomParts(math.Sqrt2/2), "randn randn_like"),
		rules(randomParts(1), "rand rand_like"),
	)
}

// first returns a call's first argument.
func first(b *lower.Builder, c lower.Call) cplx.Tensor { return cplx.Of(b, c.Tensor(c.Arg(0))) }

func negated(b *lower.Builder, c lower.Call) lower.Value { return first(b, c).Neg().Value() }

func fromParts(b *lower.Builder, c lower.Call) lower.Value {
	re, im := c.Tensor("real"), c.Tensor("imag")
	dims := b.BroadcastDims(re, im)
	return b.Complex(b.Expand(re, dims...), b.Expand(im, dims...))
}

func fromPolar(b *lower.Builder, c lower.Call) lower.Value {
	return cplx.Polar(b, c.Tensor("abs"), c.Tensor("angle")).Value()
}

func fromPairs(b *lower.Builder, c lower.Call) lower.Value {
	return cplx.FromPairs(b, c.Tensor("self")).Value()
}

func backFromPart(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	z := first(b, c)
	if strings.HasSuffix(c.Name(), "::real") {
		z.Re = updated
	} else {
		z.Im = updated
	}
	return z.Value()
}

// realFactory calls a factory for a tensor like the one asked for, but real. It also returns the type asked for.
func realFactory(b *lower.Builder, c lower.Call) (lower.Value, dtype.Type) {
	args, t := c.Args(), dtype.Unknown
	if c.Has("self") {
		args["self"], t = first(b, c).Re, c.Tensor("self").Type()
	}
	t = c.Type("dtype", t)
	args["dtype"] = t.Real()
	return b.Call(operator(c), args), t
}

func withoutImaginaryPart(b *lower.Builder, c lower.Call) lower.Value {
	return b.Cast(realFactory(b, c))
}

func logspace(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::pow.Scalar", c.Tensor("base"), b.Call("aten::linspace."+c.Overload(), c.Args("base")))
}

func randomParts(scale float64) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		re, t := realFactory(b, c)
		if !t.IsComplex() {
			return re
		}
		im, _ := realFactory(b, c)
		return cplx.New(b, re, im).Scale(scale).Value()
	}
}
