package complexrules

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

func reductions() []sdk.Rule {
	return slices.Concat(
		rules(onConverted(magnitude), "norm linalg_vector_norm frobenius_norm linalg_matrix_norm linalg_norm"),
		rules(distance, "dist"),
		rules(pairwiseDistance, "pairwise_distance"),
		rules(absoluteLoss, "l1_loss"),
		rules(logSumExp, "logsumexp"),
		rules(spread, "var std var_mean std_mean"),
		rules(product, "prod"),
		rules(runningProduct, "cumprod"),
	)
}

// magnitude serves the norms. Those that depend on more than magnitudes need singular values, and have no real rule either.
func magnitude(b *lower.Builder, z lower.Value) lower.Value { return cplx.Of(b, z).Abs() }

func distance(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	return b.Call("aten::linalg_vector_norm", x.Sub(y).Abs(), c.Tensor("p"))
}

func pairwiseDistance(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	return b.Call("aten::linalg_vector_norm", x.Sub(y).Add(x.Const(c.Float("eps"))).Abs(), c.Tensor("p"), []int{-1}, c.Bool("keepdim"))
}

func absoluteLoss(b *lower.Builder, c lower.Call) lower.Value {
	x, y := operands(b, c)
	gap := x.Sub(y).Abs()
	return b.Call("aten::l1_loss", gap, b.Call("aten::zeros_like", gap), c.Int("reduction"))
}

func logSumExp(b *lower.Builder, c lower.Call) lower.Value {
	z, axes, keep := first(b, c), c.Ints("dim"), c.Bool("keepdim")
	shift := func(keep bool) cplx.Tensor {
		return cplx.Of(b, b.Call("aten::nan_to_num", b.Call("aten::logsumexp", z.Re, axes, keep), 0, 0, 0))
	}
	return cplx.Of(b, b.Call("aten::sum.dim_IntList", z.Sub(shift(true)).Exp().Value(), axes, keep)).Log().Add(shift(keep)).Value()
}

// spread adds the variances of the parts.
func spread(b *lower.Builder, c lower.Call) []lower.Value {
	z, op := first(b, c), strings.Replace(operator(c), "std", "var", 1)
	re, im := b.CallN(c.Results(), op, z.Re, c.Args("self")), b.CallN(c.Results(), op, z.Im, c.Args("self"))
	results := []lower.Value{b.Add(re[0], im[0])}
	if op != operator(c) {
		results[0] = numeric.Sqrt(b, results[0])
	}
	if c.Results() > 1 {
		results = append(results, b.Complex(re[1], im[1]))
	}
	return results
}

// factors returns the tensor that a product is taken of, in the type asked for.
func factors(b *lower.Builder, c lower.Call) cplx.Tensor {
	x := c.Tensor("self")
	if !c.Type("dtype", x.Type()).IsComplex() {
		b.Decline("it gives a real type for a complex tensor")
	}
	return cplx.As(b, c.Type("dtype", x.Type()), x).Complex()
}

func multipliedAlong(b *lower.Builder, z cplx.Tensor, axis int) cplx.Tensor {
	parts := numeric.Scan(b, []lower.Value{z.Re, z.Im}, z.Re.Dims(), axis, func(earlier, later []lower.Value) []lower.Value {
		product := cplx.New(b, earlier[0], earlier[1]).Mul(cplx.New(b, later[0], later[1]))
		return []lower.Value{product.Re, product.Im}
	})
	return cplx.New(b, parts[0], parts[1])
}

func runningProduct(b *lower.Builder, c lower.Call) lower.Value {
	z := factors(b, c)
	if axis := c.Axis("dim", z.Re.Rank()); z.Re.Rank() > 0 {
		z = multipliedAlong(b, z, axis)
	}
	return z.Value()
}

// product is the last of the running products. They start from 1, which is the product of no elements.
func product(b *lower.Builder, c lower.Call) lower.Value {
	z, axis, keep := factors(b, c), 0, c.Has("keepdim") && c.Bool("keepdim")
	if c.Has("dim") {
		axis = c.Axis("dim", z.Re.Rank())
	}
	if !c.Has("dim") || z.Re.Rank() == 0 {
		z, keep = z.Reshape(z.Re.Count()), false
	}
	dims := z.Re.Dims()
	length := dims[axis]
	dims[axis] = sym.Int(1)
	ones := cplx.Of(b, b.Full(z.Re.Type(), 1, dims...))
	if !keep {
		dims = slices.Delete(dims, axis, axis+1)
	}
	return multipliedAlong(b, cplx.Concat(axis, ones, z), axis).Narrow(axis, length, 1).Reshape(dims...).Value()
}
