package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var conversion = []sdk.Rule{
	sdk.Lower("aten::to", convertTo).Complex(),
	sdk.Lower("aten::_to_copy", convertTo).Complex(),
	sdk.Lower("aten::type_as", convertTo).Complex(),
	sdk.Lower("prims::convert_element_type", convertTo).Complex(),
	sdk.Lower("aten::view.dtype", reinterpret),
	sdk.Lower("aten::view_copy.dtype", reinterpret),
	sdk.Lower("aten::copy.default", copyInto),
	sdk.Lower("aten::clone", sameElements).Complex(),
	sdk.Lower("aten::contiguous", sameElements).Complex(),
	sdk.Lower("aten::alias", sameElements).Complex(),
	sdk.Lower("aten::alias_copy", sameElements).Complex(),
	sdk.Lower("aten::detach", sameElements).Complex(),
	sdk.Lower("aten::detach_copy", sameElements).Complex(),
	sdk.Lower("aten::data", sameElements).Complex(),
	sdk.Lower("aten::pin_memory", sameElements).Complex(),
	sdk.Lower("aten::to_dense", convertTo).Complex(),
	sdk.Lower("aten::lift", sameElements).Complex(),
	sdk.Lower("aten::lift_fresh", sameElements).Complex(),
	sdk.Lower("aten::lift_fresh_copy", sameElements).Complex(),
	sdk.Lower("aten::resolve_conj", sameElements).Complex(),
	sdk.Lower("aten::resolve_neg", sameElements).Complex(),
	sdk.Lower("prims::clone", sameElements).Complex(),
	sdk.Lower("prims::view_of", sameElements).Complex(),
}

func convertTo(b *lower.Builder, c lower.Call) lower.Value {
	c.IgnorePlacement()
	c.Ignore("copy", "masked_grad")
	x := c.Tensor(c.Arg(0))
	if c.Has("other") {
		return b.Const(c.Tensor("other").Type(), x)
	}
	return b.Const(c.Type("dtype", x.Type()), x)
}

func reinterpret(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	from, to := x.Type(), c.Type("dtype", x.Type())
	if from != to && (!from.IsInt() || !to.IsInt() || from.Bits() != to.Bits()) {
		b.Decline("it reads the bits of %s as %s", from, to)
	}
	return b.Cast(x, to)
}

func copyInto(b *lower.Builder, c lower.Call) lower.Value {
	c.IgnorePlacement()
	x := c.Tensor("self")
	return assigned(b, c.Tensor("src"), x.Type(), x.Dims())
}

// assigned returns what a tensor of this type and these dims holds after src is assigned to it.
func assigned(b *lower.Builder, src lower.Value, t dtype.Type, dims []sym.Expr) lower.Value {
	// An assignment also takes a source with more axes, if those in front are 1.
	return b.Expand(b.Squeeze(b.Const(t, src), lower.Axes(0, src.Rank()-len(dims))...), dims...)
}

func sameElements(_ *lower.Builder, c lower.Call) lower.Value {
	c.IgnorePlacement()
	return c.Tensor(c.Arg(0))
}
