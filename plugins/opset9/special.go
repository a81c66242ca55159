package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/plugins/internal/special"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

var specialFunctions = slices.Concat(
	numeric.Rules(numeric.OfFloat(special.Erf), "aten::erf", "aten::special_erf", "prims::erf"),
	numeric.Rules(numeric.Formula(special.Erfc), "aten::erfc", "aten::special_erfc", "prims::erfc"),
	numeric.Rules(numeric.Formula(special.Erfcx), "aten::special_erfcx", "prims::erfcx"),
	numeric.Rules(numeric.Formula(special.Erfinv), "aten::erfinv", "aten::special_erfinv", "prims::erf_inv"),
	numeric.Rules(numeric.Formula(special.Ndtr), "aten::special_ndtr"),
	numeric.Rules(numeric.Formula(special.LogNdtr), "aten::special_log_ndtr"),
	numeric.Rules(numeric.Formula(special.Ndtri), "aten::special_ndtri", "prims::ndtri"),

	numeric.Rules(numeric.Formula(special.LogGamma), "aten::lgamma", "aten::special_gammaln", "prims::lgamma"),
	numeric.Rules(numeric.Formula(special.Digamma), "aten::digamma", "aten::special_digamma", "aten::special_psi", "prims::digamma"),
	numeric.Rules(polygamma, "aten::polygamma", "aten::special_polygamma"),
	numeric.Rules(multivariateLogGamma, "aten::mvlgamma", "aten::special_multigammaln"),
	numeric.Rules(numeric.BinaryFormula(special.Zeta), "aten::special_zeta", "prims::zeta"),

	numeric.Rules(numeric.Formula(special.Order(0).I), "aten::i0", "aten::special_i0", "aten::special_modified_bessel_i0", "prims::bessel_i0"),
	numeric.Rules(numeric.Formula(special.Order(1).I), "aten::special_i1", "aten::special_modified_bessel_i1", "prims::bessel_i1"),
	numeric.Rules(numeric.Formula(special.Order(0).ScaledI), "aten::special_i0e", "prims::bessel_i0e"),
	numeric.Rules(numeric.Formula(special.Order(1).ScaledI), "aten::special_i1e", "prims::bessel_i1e"),
	numeric.Rules(numeric.Formula(special.Order(0).K), "aten::special_modified_bessel_k0"),
	numeric.Rules(numeric.Formula(special.Order(1).K), "aten::special_modified_bessel_k1"),
	numeric.Rules(numeric.Formula(special.Order(0).ScaledK), "aten::special_scaled_modified_bessel_k0"),
	numeric.Rules(numeric.Formula(special.Order(1).ScaledK), "aten::special_scaled_modified_bessel_k1"),
	numeric.Rules(numeric.Formula(special.Order(0).J), "aten::special_bessel_j0", "prims::bessel_j0"),
	numeric.Rules(numeric.Formula(special.Order(1).J), "aten::special_bessel_j1", "prims::bessel_j1"),
	numeric.Rules(numeric.Formula(special.Order(0).Y), "aten::special_bessel_y0"),
	numeric.Rules(numeric.Formula(special.Order(1).Y), "aten::special_bessel_y1"),
	numeric.Rules(numeric.Formula(special.SphericalJ0), "aten::special_spherical_bessel_j0", "prims::spherical_bessel_j0"),

	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(1, 0, false)), "aten::special_chebyshev_polynomial_t"),
	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(2, 0, false)), "aten::special_chebyshev_polynomial_u"),
	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(2, -1, false)), "aten::special_chebyshev_polynomial_v"),
	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(2, 1, false)), "aten::special_chebyshev_polynomial_w"),
	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(1, 0, true)), "aten::special_shifted_chebyshev_polynomial_t"),
	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(2, 0, true)), "aten::special_shifted_chebyshev_polynomial_u"),
	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(2, -1, true)), "aten::special_shifted_chebyshev_polynomial_v"),
	numeric.Rules(numeric.BinaryFormula(special.Chebyshev(2, 1, true)), "aten::special_shifted_chebyshev_polynomial_w"),
	numeric.Rules(numeric.BinaryFormula(special.Hermite(2)), "aten::special_hermite_polynomial_h"),
	numeric.Rules(numeric.BinaryFormula(special.Hermite(1)), "aten::special_hermite_polynomial_he"),
	numeric.Rules(numeric.BinaryFormula(special.Laguerre), "aten::special_laguerre_polynomial_l"),
	numeric.Rules(numeric.BinaryFormula(special.Legendre), "aten::special_legendre_polynomial_p"),

	numeric.Rules(numeric.Formula(entropyTerm), "aten::special_entr"),
	numeric.Rules(numeric.BinaryFormula(timesLogarithm(numeric.Log)), "aten::xlogy", "aten::special_xlogy"),
	numeric.Rules(numeric.BinaryFormula(timesLogarithm(numeric.Log1p)), "aten::special_xlog1py"),
	numeric.Rules(numeric.OfPromoted(nextAfter), "aten::nextafter", "prims::nextafter"),
)

func polygamma(b *lower.Builder, c lower.Call) lower.Value {
	x, n := c.Tensor("self"), c.Int("n")
	t, wide := lower.FloatType(x.Type()), b.Cast(x, dtype.Float64)
	if n == 0 {
		return b.Cast(special.Digamma(b, wide), t)
	}
	factor := math.Gamma(float64(n+1)) * float64(n%2*2-1)
	y := b.Mul(special.Zeta(b, b.Const(dtype.Float64, n+1), wide), factor)
	if n == 1 { // PyTorch has a formula of its own for this one
		y = b.Where(b.Equal(wide, math.Inf(1)), 0, b.Where(b.Equal(wide, math.Inf(-1)), math.NaN(), y))
	}
	return b.Cast(y, t)
}

func multivariateLogGamma(b *lower.Builder, c lower.Call) lower.Value {
	x, p := numeric.FloatOperand(b, c), c.Int("p")
	wide, rank := numeric.Widen(b, x), x.Rank()
	terms := special.LogGamma(b, b.Sub(b.Unsqueeze(wide, rank), b.Mul(b.Cast(b.Iota(p), wide.Type()), 0.5)))
	return b.Cast(b.Add(numeric.Sum(b, terms, []int{rank}, false), float64(p*(p-1))/4*math.Log(math.Pi)), x.Type())
}

func entropyTerm(b *lower.Builder, x lower.Value) lower.Value {
	return b.Where(b.Less(x, 0), math.Inf(-1), b.Where(b.Equal(x, 0), 0, b.Neg(b.Mul(x, numeric.Log(b, x)))))
}

// timesLogarithm returns x log(y), which is 0 wherever x is and y is not NaN.
func timesLogarithm(log numeric.Unary) numeric.Binary {
	return func(b *lower.Builder, x, y lower.Value) lower.Value {
		return b.Where(b.And(b.Equal(x, 0), b.Not(numeric.IsNaN(b, y))), 0, b.Mul(x, log(b, y)))
	}
}

// nextAfter takes, in float64, a step of more than half the gap to the neighbour and less than one and a half, and rounds.
func nextAfter(b *lower.Builder, x, toward lower.Value) lower.Value {
	t := x.Type()
	if t != dtype.Float32 && t != dtype.Float16 {
		b.Decline("nextafter of %s is not supported", t)
	}
	_, largest := t.Limits()
	beyond := math.Ldexp(1, math.Ilogb(largest)+1) // stands for infinity
	from, to := b.Clip(b.Cast(x, dtype.Float64), -beyond, beyond), b.Clip(b.Cast(toward, dtype.Float64), -beyond, beyond)
	step := b.Max(b.Mul(numeric.Abs(b, from), 0.625*t.Epsilon()), 4/beyond*t.Epsilon())
	return b.Cast(b.Add(from, b.Mul(b.Op("Sign", b.Sub(to, from)), step)), t)
}
