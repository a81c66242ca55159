package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/lower"
)

var vectorNorms = slices.Concat(
	numeric.Rules(vectorNorm, "aten::norm", "aten::linalg_vector_norm", "aten::frobenius_norm"),
	numeric.Rules(matrixNorm, "aten::linalg_matrix_norm"),
	numeric.Rules(vectorOrMatrixNorm, "aten::linalg_norm"),
	numeric.Rules(sumOfPowers, "aten::linalg__powsum"),
	numeric.Rules(distanceBetween, "aten::dist"),
	numeric.Rules(renorm, "aten::renorm"),
)

// normOrder reads the order by either of its names. Without one, the norm is Euclid's.
func normOrder(c lower.Call) float64 { return floatOr(c, 2, "p", "ord") }

func vectorNorm(b *lower.Builder, c lower.Call) lower.Value {
	x := numeric.Accumulated(b, c)
	axes, keep := reducedAxes(c, x.Rank())
	return numeric.Norm(b, x, normOrder(c), axes, keep)
}

func matrixNorm(b *lower.Builder, c lower.Call) lower.Value {
	x := numeric.Accumulated(b, c)
	axes, keep := c.Axes("dim", x.Rank()), c.Bool("keepdim")
	if len(axes) == 0 {
		axes = lower.Axes(0, x.Rank())
	}
	if len(axes) != 2 {
		b.Fail("a matrix norm takes 2 axes, not %d", len(axes))
	}
	const singular = "this matrix norm needs singular values, which ONNX cannot compute"
	if c.Overload() != "default" {
		if c.String("ord") != "fro" {
			b.Decline(singular)
		}
		return numeric.Norm(b, x, 2, axes, keep)
	}
	order, summed, compared := c.Float("ord"), axes[:1], axes[1:]
	if math.IsInf(order, 0) {
		summed, compared = compared, summed
	} else if math.Abs(order) != 1 {
		b.Decline(singular)
	}
	sums := numeric.Norm(b, x, 1, summed, true)
	if order < 0 {
		return numeric.Drop(b, numeric.Min(b, sums, compared, true), axes, keep)
	}
	// The norm of a matrix without rows or columns is 0.
	return numeric.Drop(b, b.Op("Relu", numeric.Max(b, sums, compared, true)), axes, keep)
}

func vectorOrMatrixNorm(b *lower.Builder, c lower.Call) lower.Value {
	if axes, _ := reducedAxes(c, c.Tensor("self").Rank()); c.Has("ord") && len(axes) == 2 {
		return matrixNorm(b, c)
	}
	return vectorNorm(b, c)
}

func sumOfPowers(b *lower.Builder, c lower.Call) lower.Value {
	x := numeric.Accumulated(b, c)
	axes, keep := reducedAxes(c, x.Rank())
	return b.Cast(numeric.Sum(b, numeric.Pow(b, numeric.Abs(b, numeric.Widen(b, x)), normOrder(c)), axes, keep), x.Type())
}

func distanceBetween(b *lower.Builder, c lower.Call) lower.Value {
	x, y := numeric.Operands(b, c)
	return numeric.Norm(b, b.Sub(x, y), normOrder(c), lower.Axes(0, max(x.Rank(), y.Rank())), false)
}

func renorm(b *lower.Builder, c lower.Call) lower.Value {
	x, limit := c.Tensor("self"), c.Tensor("maxnorm")
	axis, wide := c.Axis("dim", x.Rank()), numeric.Widen(b, x)
	norm := numeric.Norm(b, wide, normOrder(c), slices.Delete(lower.Axes(0, x.Rank()), axis, axis+1), true)
	return b.Cast(b.Mul(wide, b.Where(b.Greater(norm, limit), b.Div(limit, b.Add(norm, 1e-7)), 1)), x.Type())
}
