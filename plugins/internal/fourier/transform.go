package fourier

import (
	"math"
	"math/bits"
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	// maxProduct is the longest transform that is one matrix product. A longer one is split into two, by its factors.
	maxProduct = 512
	// minOperator is the length from which ONNX Runtime's DFT is faster than products, if it is a power of 2.
	minOperator = 2048
)

// transform is a discrete Fourier transform along one axis.
type transform struct {
	axis int
	// length is that of the signal, and bins is how many of the results are kept.
	length, bins sym.Expr
	inverse      bool
	// toReal takes half of a symmetric spectrum, and keeps only the real part of the result.
	toReal     bool
	scaling    int
	byOperator bool
}

func isLongPowerOfTwo(n int64) bool { return n >= minOperator && bits.OnesCount64(uint64(n)) == 1 }

// suitsOperator reports whether DFT is faster than products, whose cost is the square of a length that cannot be split.
func (t transform) suitsOperator() bool {
	n, known := t.length.Const()
	if !known {
		return t.length.LessEq(sym.Int(2*maxProduct)) != sym.Yes
	}
	return isLongPowerOfTwo(n) || longestProduct(n) > 2*maxProduct
}

// factor returns the largest divisor of a length up to its square root, or 1 if the length is not to be split.
func factor(n int64) int64 {
	if n <= maxProduct {
		return 1
	}
	divisor := int64(math.Sqrt(float64(n)))
	for n%divisor != 0 {
		divisor--
	}
	return divisor
}

func longestProduct(n int64) int64 {
	if f := factor(n); f > 1 {
		return max(longestProduct(f), longestProduct(n/f))
	}
	return n
}

func (t transform) apply(b *lower.Builder, z cplx.Tensor) cplx.Tensor {
	if t.length.Less(sym.Int(1)) == sym.Yes {
		b.Fail("a Fourier transform needs at least one point")
	}
	if t.toReal {
		z = resized(b, z, t.axis, halfSpectrum(t.length))
	}
	dims := z.Re.Dims()
	n, known := t.length.Const()
	switch {
	case sym.Product(dims...).Is(0):
		dims[t.axis] = t.bins
		return cplx.Of(b, b.Full(z.Re.Type(), 0, dims...))
	case !t.byOperator && (!known || factor(n) == 1):
		return t.byProduct(b, z)
	}
	if weights := t.weights(b, z.Re.Type(), dims[t.axis]); !weights.IsNone() {
		z = z.Scale(numeric.Along(b, weights, t.axis, len(dims)))
	}
	z = resized(b, z, t.axis, t.length).MoveAxis(t.axis, -1)
	others := slices.Delete(dims, t.axis, t.axis+1)
	rows := z.Reshape(sym.Product(others...), t.length)
	if t.byOperator {
		rows = t.ofRowsByOperator(b, rows)
	} else {
		rows = t.ofRowsByFactors(b, rows, factor(n), n/factor(n))
	}
	return resized(b, rows, 1, t.bins).Reshape(append(others, t.bins)...).MoveAxis(-1, t.axis)
}

// weights returns the factor for each of so many inputs, or None if all are 1. In half of a symmetric spectrum,
// a frequency also stands for its mirror image, unless it is its own.
func (t transform) weights(b *lower.Builder, typ dtype.Type, count sym.Expr) (weights lower.Value) {
	if t.toReal {
		position := b.Iota(count)
		weights = b.Where(b.Or(b.Equal(position, 0), b.Equal(b.Mul(position, 2), t.length)), b.Const(typ, 1), 2)
	} else if t.scaling != unscaled {
		weights = b.Floats(typ, 1)
	}
	switch length := b.Const(typ, t.length); t.scaling {
	case overRootOfLength:
		return b.Div(weights, numeric.Sqrt(b, length))
	case overLength:
		return b.Div(weights, length)
	default:
		return weights
	}
}

// byProduct multiplies by the matrix of the transform: from the right for the last axis, and from the left for the one before.
func (t transform) byProduct(b *lower.Builder, z cplx.Tensor) cplx.Tensor {
	typ, rank, given := z.Re.Type(), z.Re.Rank(), z.Re.Dim(t.axis)
	matrix := t.roots(b, typ, given, t.bins)
	if weights := t.weights(b, typ, given); !weights.IsNone() {
		// The host folds this into a stored matrix.
		matrix = matrix.Scale(b.Unsqueeze(weights, 1))
	}
	if t.axis == rank-2 {
		return matrix.Transpose(1, 0).MatMul(z)
	}
	return z.MoveAxis(t.axis, -1).MatMul(matrix).MoveAxis(-1, t.axis)
}

// roots returns the matrix whose element (j, k) is the transform's root of unity to the power j*k.
// It is stored if it is small, and otherwise computed when the model runs.
func (t transform) roots(b *lower.Builder, typ dtype.Type, rows, columns sym.Expr) cplx.Tensor {
	sign := -1.0
	if t.inverse {
		sign = 1
	}
	if sizes, known := sym.Consts([]sym.Expr{rows, columns, t.length}); known && sizes[0]*sizes[1] <= 4*maxProduct*maxProduct {
		re, im := powers(sizes[0], sizes[1], sizes[2], sign, 1)
		return cplx.New(b, b.Tensor(onnx.FloatTensor(typ, sizes[:2], re)), b.Tensor(onnx.FloatTensor(typ, sizes[:2], im)))
	}
	// Whole turns come off as integers, since a large angle has few digits left for the rest.
	power := b.Mul(b.Unsqueeze(b.Iota(rows), 1), b.Iota(columns))
	power = b.Sub(power, b.Mul(b.Div(power, t.length), t.length))
	angle := b.Mul(b.Cast(b.Iota(t.length), typ), b.Div(sign*2*math.Pi, b.Const(typ, t.length)))
	return cplx.New(b, b.Gather(numeric.Cos(b, angle), 0, power), b.Gather(b.Op("Sin", angle), 0, power))
}

// powers returns the parts of a matrix whose element (j, k) is scale * exp(sign * 2πi * j*k/n). They are exact at the quarters.
func powers(rows, columns, n int64, sign, scale float64) (re, im []float64) {
	roots := make([]complex128, min(n, rows*columns))
	for k := range roots {
		sin, cos := math.Sincos(sign * 2 * math.Pi * float64(k) / float64(n))
		if 4*int64(k)%n == 0 {
			sin, cos = math.Round(sin), math.Round(cos)
		}
		roots[k] = complex(scale*cos, scale*sin)
	}
	re, im = make([]float64, 0, rows*columns), make([]float64, 0, rows*columns)
	for j := range rows {
		for k := range columns {
			re, im = append(re, real(roots[j*k%n])), append(im, imag(roots[j*k%n]))
		}
	}
	return re, im
}

// ofRowsByFactors is one step of Cooley and Tukey's method, for rows whose length is outer*inner.
func (t transform) ofRowsByFactors(b *lower.Builder, rows cplx.Tensor, outer, inner int64) cplx.Tensor {
	count, sizes := rows.Re.Dim(0), sym.Ints(outer, inner)
	along := func(axis int, z cplx.Tensor) cplx.Tensor {
		return transform{axis: axis, length: sizes[axis-1], bins: sizes[axis-1], inverse: t.inverse}.apply(b, z)
	}
	z := along(1, rows.Reshape(count, sizes[0], sizes[1])).Mul(t.roots(b, rows.Re.Type(), sizes[0], sizes[1]))
	return along(2, z).Transpose(0, 2, 1).Reshape(count, t.length)
}

// ofRowsByOperator uses the forward DFT, which does not scale. The inverse is the same between two conjugations.
func (t transform) ofRowsByOperator(b *lower.Builder, rows cplx.Tensor) cplx.Tensor {
	typ, signal := rows.Re.Type(), b.Unsqueeze(rows.Re, 2)
	if t.inverse {
		rows = rows.Conj()
	}
	if !rows.IsReal() {
		signal = rows.Pairs()
	}
	// At any other length, ONNX Runtime's float32 kernel loses up to five digits.
	if n, known := t.length.Const(); !known || !isLongPowerOfTwo(n) {
		signal = b.Cast(signal, dtype.Float64)
	}
	spectrum := b.Op("DFT", signal, lower.Attrs{"axis": 1})
	z := cplx.FromPairs(b, b.Cast(b.Declare(spectrum, signal.Type(), rows.Re.Dim(0), t.length, sym.Int(2)), typ))
	if t.inverse {
		return z.Conj()
	}
	return z
}
