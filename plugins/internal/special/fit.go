// Package special builds the special functions that ONNX lacks from the operators of opset 9, for float32 and
// float64 tensors. There are no tables of coefficients: a rule fits its series, to the precision of the type at hand.
package special

import (
	"math"

	"github.com/opdock/opdock/sdk/lower"
)

// fitPoints bounds the length of a series.
const fitPoints = 96

// fit returns f(t) for t in [-1, 1], where f is smooth, as a Chebyshev series that ends where t's type sees no more.
func fit(b *lower.Builder, t lower.Value, f func(float64) float64) lower.Value {
	weights, largest := make([]float64, fitPoints), 0.0
	for i := range fitPoints {
		y := f(math.Cos(math.Pi * float64(2*i+1) / (2 * fitPoints)))
		largest = max(largest, math.Abs(y))
		for k := range weights {
			weights[k] += y * math.Cos(math.Pi*float64(k*(2*i+1)%(4*fitPoints))/(2*fitPoints)) * 2 / fitPoints
		}
	}
	negligible, last := largest*max(t.Type().Epsilon()/4, 2e-15), fitPoints-1
	for last > 2 && math.Abs(weights[last]) < negligible {
		last--
	}
	// Clenshaw's recurrence.
	twice := b.Mul(t, 2)
	sum, previous := b.Add(b.Mul(twice, weights[last]), weights[last-1]), b.Const(t.Type(), weights[last])
	for k := last - 2; k > 0; k-- {
		sum, previous = b.Add(b.Sub(b.Mul(twice, sum), previous), weights[k]), sum
	}
	return b.Add(b.Sub(b.Mul(t, sum), previous), weights[0]/2)
}

// fitUpTo is fit for x from 0 to limit. Past that the result means nothing.
func fitUpTo(b *lower.Builder, x lower.Value, limit float64, f func(float64) float64) lower.Value {
	return fit(b, b.Sub(b.Mul(x, 2/limit), 1), func(t float64) float64 { return f((t + 1) * limit / 2) })
}

// fitFrom is fit for x from start to infinity. Half of the points lie within scale of the start.
func fitFrom(b *lower.Builder, x lower.Value, start, scale float64, f func(float64) float64) lower.Value {
	t := b.Sub(1, b.Div(2*scale, b.Add(x, scale-start)))
	return fit(b, t, func(t float64) float64 { return f(start + scale*(1+t)/(1-t)) })
}
