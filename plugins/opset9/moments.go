package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var secondMoments = slices.Concat(
	numeric.Rules(spreadAndMean(false), "aten::var", "aten::var_mean"),
	numeric.Rules(spreadAndMean(true), "aten::std", "aten::std_mean"),
	numeric.Rules(primitiveVariance, "prims::var"),
	numeric.Rules(covariance, "aten::cov"),
	numeric.Rules(correlation, "aten::corrcoef"),
)

// varianceCorrection reads how many degrees of freedom the mean takes, by either of its names.
func varianceCorrection(c lower.Call) float64 { return floatOr(c, 1, "correction", "unbiased") }

// varianceAlong returns the variance, and the mean with its axes kept.
func varianceAlong(b *lower.Builder, x lower.Value, correction float64, axes []int, keep bool) (variance, mean lower.Value) {
	count := numeric.Count(x, axes)
	mean = numeric.Mean(b, x, count, axes, true)
	squares := numeric.Square(b, b.Sub(x, mean))
	if correction == 0 {
		return numeric.Mean(b, squares, count, axes, keep), mean
	}
	var freedom any
	if n, known := count.Const(); known {
		freedom = max(float64(n)-correction, 0)
	} else {
		freedom = b.Op("Relu", b.Sub(b.Const(x.Type(), count), correction))
	}
	return b.Div(numeric.Sum(b, squares, axes, keep), freedom), mean
}

// spreadAndMean returns the rule for the variance or its root, and the mean if the operator gives it too.
func spreadAndMean(root bool) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		x := c.Tensor("self")
		axes, keep := reducedAxes(c, x.Rank())
		spread, mean := varianceAlong(b, numeric.Widen(b, x), varianceCorrection(c), axes, keep)
		if root {
			spread = numeric.Sqrt(b, spread)
		}
		results := []lower.Value{b.Cast(spread, x.Type())}
		if c.Results() > 1 {
			results = append(results, b.Cast(numeric.Drop(b, mean, axes, keep), x.Type()))
		}
		return results
	}
}

func primitiveVariance(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("inp")
	variance, _ := varianceAlong(b, numeric.Widen(b, x), varianceCorrection(c), c.Axes("dims", x.Rank()), false)
	return b.Cast(variance, c.Type("output_dtype", x.Type()))
}

// observationRows returns "self" as a matrix of floats with a row for each variable.
func observationRows(b *lower.Builder, c lower.Call) lower.Value {
	x := numeric.Widen(b, numeric.FloatOperand(b, c))
	if x.Rank() < 2 {
		return b.Reshape(x, sym.Int(1), x.Count())
	}
	return x
}

// betweenVariables gives a square matrix the result's type. For one variable it is a scalar.
func betweenVariables(b *lower.Builder, c lower.Call, matrix, rows lower.Value) lower.Value {
	if rows.Dim(0).Is(1) {
		matrix = b.Squeeze(matrix, 0, 1)
	}
	return b.Cast(matrix, lower.FloatType(c.Tensor("self").Type()))
}

func productsOfRows(b *lower.Builder, x, y lower.Value) lower.Value {
	return b.Call("aten::mm", x, b.Transpose(y, 1, 0))
}

func covariance(b *lower.Builder, c lower.Call) lower.Value {
	x := observationRows(b, c)
	t := x.Type()
	sum := func(v lower.Value) lower.Value { return numeric.Sum(b, v, []int{1}, true) }
	weights := b.Full(t, 1, sym.Int(1), x.Dim(1))
	for _, name := range []string{"fweights", "aweights"} {
		if c.Has(name) {
			weights = b.Mul(weights, b.Cast(c.Tensor(name), t))
		}
	}
	total, correction := sum(weights), b.Const(t, c.Tensor("correction"))
	if c.Has("aweights") {
		correction = b.Mul(correction, b.Div(sum(b.Mul(weights, b.Cast(c.Tensor("aweights"), t))), total))
	}
	centred := b.Sub(x, b.Div(sum(b.Mul(x, weights)), total))
	return betweenVariables(b, c, b.Div(productsOfRows(b, centred, b.Mul(centred, weights)), b.Op("Relu", b.Sub(total, correction))), x)
}

func correlation(b *lower.Builder, c lower.Call) lower.Value {
	x := observationRows(b, c)
	centred := b.Sub(x, meanAlong(b, x, []int{1}, true))
	lengths := numeric.Norm(b, centred, 2, []int{1}, true)
	cosines := b.Div(b.Div(productsOfRows(b, centred, centred), lengths), b.Transpose(lengths, 1, 0))
	return betweenVariables(b, c, b.Clip(cosines, -1, 1), x)
}
