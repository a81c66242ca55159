package fusion

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// mean matches a mean, or a sum that is scaled by a number.
type mean struct{ direct, sum, scaled, either *pattern.Pattern }

func meanOf(p *pattern.Pattern) mean {
	m := mean{direct: pattern.Op("ReduceMean", p, pattern.Rest), sum: pattern.Op("ReduceSum", p, pattern.Rest)}
	m.scaled = pattern.Either(pattern.Op("Div", m.sum, pattern.Scalar()), pattern.Op("Mul", m.sum, pattern.Scalar()))
	m.either = pattern.Either(m.direct, m.scaled)
	return m
}

// firstAxis returns the first of the last axes of x that the mean is over, or -1 if the match has no such mean.
func (a mean) firstAxis(b *lower.Builder, m lower.Match, x lower.Value) int {
	n := m.Node(a.direct)
	if n == nil {
		if n = m.Node(a.sum); n == nil {
			return -1
		}
	}
	axes := n.Ints("axes")
	for i, axis := range axes {
		axes[i] = lower.Axis(axis, x.Rank())
	}
	first := max(x.Rank()-len(axes), 0)
	if slices.Sort(axes); len(axes) == 0 || n.Int("keepdims") == 0 || !slices.Equal(axes, lower.Axes(first, x.Rank())) {
		b.Decline("a mean is not over the last axes")
	}
	n.Ignore("noop_with_empty_axes")
	count, fixed := sym.Product(x.Dims()[first:]...).Const()
	if !fixed || count == 0 {
		b.Decline("the normalised axes have no fixed size")
	}
	if quotient := m.Value(a.scaled); !quotient.IsNone() {
		by, want := m.Producer(quotient), float64(count)
		if by.Op() == "Mul" {
			want = 1 / want
		}
		if number, _ := by.Input(1 - slices.Index(by.Inputs(), n.Result())).Const(); number != x.Type().Round(want) {
			b.Decline("a sum is not divided by its count")
		}
	}
	return first
}

func squareOf(p *pattern.Pattern) *pattern.Pattern {
	return pattern.Either(pattern.Op("Pow", p, 2), pattern.Op("Mul", p, p))
}

// NormPattern matches a layer norm or an RMS norm without its weight and bias.
type NormPattern struct {
	Root *pattern.Pattern

	x, centered, epsilon, earlyWeight *pattern.Pattern
	// inverse is one over the deviation.
	deviation, inverse             *pattern.Pattern
	average, variance, meanSquares mean
}

// NormOf returns the pattern for a norm of what x matches.
func NormOf(x *pattern.Pattern) *NormPattern {
	p := &NormPattern{x: x, epsilon: pattern.Scalar(), earlyWeight: pattern.Constant(), average: meanOf(x), meanSquares: meanOf(squareOf(x))}
	p.centered = pattern.Op("Sub", x, p.average.either)
	numerator := pattern.Either(p.centered, x)
	p.variance = meanOf(squareOf(numerator))
	moments := pattern.Op("Sub", p.meanSquares.either, squareOf(p.average.either))
	padded := pattern.Op("Add", pattern.Either(p.variance.either, moments, pattern.Op("Max", moments, 0), pattern.Op("Relu", moments)), p.epsilon)
	p.deviation = pattern.Either(pattern.Op("Sqrt", padded), pattern.Op("Pow", padded, 0.5))
	p.inverse = pattern.Either(pattern.Op("Reciprocal", p.deviation), pattern.Op("Div", 1, p.deviation), pattern.Op("Pow", padded, -0.5))
	dividend := pattern.Either(numerator, pattern.Op("Mul", numerator, p.earlyWeight))
	p.Root = pattern.Either(pattern.Op("Div", dividend, p.deviation), pattern.Op("Mul", p.inverse, dividend))
	return p
}

// Norm is what a NormPattern has matched.
type Norm struct {
	// Weight is None unless it was applied before the division.
	Input, Weight lower.Value
	// Centered tells a layer norm from an RMS norm.
	Centered bool
	// Axis is the first of the normalised axes.
	Axis    int
	Epsilon float64
}

// Read declines a match that is no norm over the last axes.
func (p *NormPattern) Read(b *lower.Builder, m lower.Match) Norm {
	n := Norm{Input: m.Value(p.x), Centered: m.Node(p.centered) != nil}
	needFusedType(b, n.Input)
	axes := slices.DeleteFunc([]int{
		p.average.firstAxis(b, m, n.Input), p.variance.firstAxis(b, m, n.Input), p.meanSquares.firstAxis(b, m, n.Input),
	}, func(axis int) bool { return axis < 0 })
	if n.Axis = axes[0]; slices.Max(axes) != slices.Min(axes) || n.Centered != (len(axes) == 2) {
		b.Decline("its means do not belong together")
	}
	var known bool
	if n.Epsilon, known = m.Value(p.epsilon).Const(); !known || n.Epsilon < 0 {
		b.Decline("its epsilon is negative")
	}
	if w := m.Value(p.earlyWeight); !w.IsNone() {
		n.Weight = AsParameter(b, m, w, n.Input, n.Axis)
	}
	return n
}

// AsParameter returns a weight or a bias with the dims of the axes of x from the given one on. It declines any other.
func AsParameter(b *lower.Builder, m lower.Match, v, x lower.Value, axis int) lower.Value {
	dims := x.Dims()[axis:]
	if extra := v.Rank() - len(dims); extra < 0 || v.Rank() > x.Rank() || !sym.EqualAll(v.Dims(), slices.Concat(sym.Ones(extra), dims)) {
		b.Decline("it has not one element for each of the normalised ones")
	} else if extra > 0 && m.IsConstant(v) {
		return b.FoldAs(b.Reshape(v, dims...), v, "")
	}
	return b.Reshape(v, dims...)
}

// emit returns the standard operator. The bias may be None.
func (n Norm) emit(b *lower.Builder, bias lower.Value) lower.Value {
	op, x, weight := "RMSNormalization", n.Input, n.Weight
	if n.Centered {
		op = "LayerNormalization"
	}
	if weight.IsNone() {
		weight = b.Fold(b.Full(x.Type(), 1, x.Dims()[n.Axis:]...))
	}
	// Counted from the end, since some parsers take only -1.
	return b.Op(op, x, weight, bias, lower.Attrs{"axis": n.Axis - x.Rank(), "epsilon": n.Epsilon})
}

var anyNorm = NormOf(pattern.Computed().LikeRoot())

func fuseNorm(b *lower.Builder, m lower.Match) lower.Value {
	return anyNorm.Read(b, m).emit(b, lower.Value{})
}

// Keras writes a layer norm as x * k + (bias - mean * k), where k is the weight over the deviation.
var (
	factor = pattern.Either(pattern.Op("Mul", anyNorm.inverse, anyNorm.earlyWeight), pattern.Op("Div", anyNorm.earlyWeight, anyNorm.deviation))
	shift  = pattern.Constant()

	distributed = pattern.Op("Add", pattern.Op("Mul", anyNorm.x, factor), pattern.Op("Sub", shift, pattern.Op("Mul", anyNorm.average.either, factor)))
)

func fuseDistributed(b *lower.Builder, m lower.Match) lower.Value {
	n := anyNorm.Read(b, m)
	return n.emit(b, AsParameter(b, m, m.Value(shift), n.Input, n.Axis))
}

var (
	operand, ones = pattern.Any(), pattern.Constant()
	unscaled      = pattern.Op("LayerNormalization|RMSNormalization", pattern.Any(), ones)
	unshifted     = pattern.Op("LayerNormalization", pattern.Any(), pattern.Any())
)

// withParameter returns a norm that has the match's other operand as its input at an index.
func withParameter(b *lower.Builder, m lower.Match, norm *lower.MatchedNode, at int) lower.Value {
	node, x := norm.Copy(), norm.Input(0)
	if node.Outputs > 1 || m.Value(operand).Type() != x.Type() || norm.Input(1).Type() != x.Type() {
		b.Decline("the norm has further outputs, or another type")
	}
	if m.Value(operand) == norm.Result() {
		b.Decline("the norm would be computed twice")
	}
	node.Inputs = append(node.Inputs[:at], AsParameter(b, m, m.Value(operand), x, lower.Axis(norm.Int("axis"), x.Rank())))
	return b.Emit(node)[0]
}

func absorbWeight(b *lower.Builder, m lower.Match) lower.Value {
	y, old := withParameter(b, m, m.Node(unscaled), 1), m.Value(ones)
	needZeros(b, b.Sub(b.Cast(old, dtype.Float32), 1), old.Rank())
	return y
}

func absorbBias(b *lower.Builder, m lower.Match) lower.Value {
	return withParameter(b, m, m.Node(unshifted), 2)
}
