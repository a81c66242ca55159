// Package cplx does arithmetic on complex tensors, each held as its real and its imaginary part.
// It has no rules. Those of packages complexrules, fourier and linalg are written with it.
package cplx

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Tensor is a complex tensor or, if Im is None, a real one. Its methods spend no node on a part that is absent.
type Tensor struct {
	b      *lower.Builder
	Re, Im lower.Value
}

// New returns the tensor with these parts.
func New(b *lower.Builder, re, im lower.Value) Tensor { return Tensor{b, re, im} }

// Of returns a real or complex value as it is.
func Of(b *lower.Builder, v lower.Value) Tensor {
	re, im := b.Parts(v)
	return Tensor{b, re, im}
}

// As returns a tensor or a number with the precision of type t. A real one stays real.
func As(b *lower.Builder, t dtype.Type, v lower.Value) Tensor { return Of(b, v).Cast(t) }

// Cast returns z with the precision of type t.
func (z Tensor) Cast(t dtype.Type) Tensor {
	return z.Map(func(part lower.Value) lower.Value { return z.b.Const(t.Real(), part) })
}

// FromPairs returns the complex tensor whose parts lie along the last axis of a real one.
func FromPairs(b *lower.Builder, pairs lower.Value) Tensor {
	last := pairs.Rank() - 1
	return Tensor{b, b.Gather(pairs, last, 0), b.Gather(pairs, last, 1)}
}

// Pairs is the inverse of FromPairs.
func (z Tensor) Pairs() lower.Value {
	last := z.Re.Rank()
	return z.b.Concat(last, z.b.Unsqueeze(z.Re, last), z.b.Unsqueeze(z.Complex().Im, last))
}

// IsReal reports whether z has no imaginary part.
func (z Tensor) IsReal() bool { return z.Im.IsNone() }

// Value returns z as a rule's result or a call's argument.
func (z Tensor) Value() lower.Value {
	if z.IsReal() {
		return z.Re
	}
	return z.b.Complex(z.Re, z.Im)
}

// Complex returns z with an imaginary part, of zeros if it has none.
func (z Tensor) Complex() Tensor {
	if z.IsReal() {
		z.Im = z.b.Full(z.Re.Type(), 0, z.Re.Dims()...)
	}
	return z
}

// Map applies a function to each part. That applies it to z if the function is linear over the reals.
func (z Tensor) Map(f func(lower.Value) lower.Value) Tensor {
	if z.Re = f(z.Re); !z.IsReal() {
		z.Im = f(z.Im)
	}
	return z
}

// zip is Map for a function of several tensors.
func zip(f func(parts ...lower.Value) lower.Value, tensors ...Tensor) Tensor {
	var res, ims []lower.Value
	anyComplex := slices.ContainsFunc(tensors, func(z Tensor) bool { return !z.IsReal() })
	for _, z := range tensors {
		if res = append(res, z.Re); anyComplex {
			ims = append(ims, z.Complex().Im)
		}
	}
	result := Tensor{b: tensors[0].b, Re: f(res...)}
	if anyComplex {
		result.Im = f(ims...)
	}
	return result
}

// Concat joins tensors along an axis.
func Concat(axis int, tensors ...Tensor) Tensor {
	return zip(func(parts ...lower.Value) lower.Value { return tensors[0].b.Concat(axis, parts...) }, tensors...)
}

// Where returns z where a condition holds, and w elsewhere.
func Where(condition lower.Value, z, w Tensor) Tensor {
	return zip(func(parts ...lower.Value) lower.Value { return z.b.Where(condition, parts[0], parts[1]) }, z, w)
}

// Const returns a real number with the precision of z.
func (z Tensor) Const(x float64) Tensor { return Tensor{b: z.b, Re: z.b.Const(z.Re.Type(), x)} }

// Narrow takes length positions from start along one axis.
func (z Tensor) Narrow(axis int, start, length any) Tensor {
	return z.Map(func(part lower.Value) lower.Value { return z.b.Narrow(part, axis, start, length) })
}

// Reshape returns z with these dims.
func (z Tensor) Reshape(dims ...sym.Expr) Tensor {
	return z.Map(func(part lower.Value) lower.Value { return z.b.Reshape(part, dims...) })
}

// Transpose returns z with axis perm[i] as its axis i.
func (z Tensor) Transpose(perm ...int) Tensor {
	return z.Map(func(part lower.Value) lower.Value { return z.b.Transpose(part, perm...) })
}

// MoveAxis moves one axis to another position.
func (z Tensor) MoveAxis(from, to int) Tensor {
	return z.Map(func(part lower.Value) lower.Value { return z.b.MoveAxis(part, from, to) })
}

// Sum adds the elements along an axis, which stays.
func (z Tensor) Sum(axis int) Tensor {
	return z.Map(func(part lower.Value) lower.Value { return z.b.Reduce("ReduceSum", part, []int{axis}, true) })
}

// Neg returns -z.
func (z Tensor) Neg() Tensor { return z.Map(z.b.Neg) }

// Conj returns the conjugate.
func (z Tensor) Conj() Tensor {
	if !z.IsReal() {
		z.Im = z.b.Neg(z.Im)
	}
	return z
}

// TimesI returns z times the imaginary unit.
func (z Tensor) TimesI() Tensor { return Tensor{z.b, z.b.Neg(z.Complex().Im), z.Re} }

// OverI returns z over the imaginary unit.
func (z Tensor) OverI() Tensor { return Tensor{z.b, z.Complex().Im, z.b.Neg(z.Re)} }

// Scale returns z times a real operand.
func (z Tensor) Scale(factor any) Tensor {
	return z.Map(func(part lower.Value) lower.Value { return z.b.Mul(part, factor) })
}

// Add returns z + w.
func (z Tensor) Add(w Tensor) Tensor { return z.sum("Add", w) }

// Sub returns z - w.
func (z Tensor) Sub(w Tensor) Tensor { return z.sum("Sub", w) }

func (z Tensor) sum(op string, w Tensor) Tensor {
	b := z.b
	result := Tensor{b: b, Re: b.Op(op, z.Re, w.Re)}
	switch {
	case z.IsReal() && w.IsReal():
	case w.IsReal():
		result.Im = b.Expand(z.Im, b.BroadcastDims(z.Im, w.Re)...)
	case z.IsReal() && op == "Add":
		result.Im = b.Expand(w.Im, b.BroadcastDims(z.Re, w.Im)...)
	case z.IsReal():
		result.Im = b.Expand(b.Op(op, 0, w.Im), b.BroadcastDims(z.Re, w.Im)...)
	default:
		result.Im = b.Op(op, z.Im, w.Im)
	}
	return result
}

// Mul returns z * w.
func (z Tensor) Mul(w Tensor) Tensor {
	return z.Product(w, func(x, y lower.Value) lower.Value { return z.b.Mul(x, y) })
}

// MatMul returns the matrix product.
func (z Tensor) MatMul(w Tensor) Tensor {
	return z.Product(w, func(x, y lower.Value) lower.Value { return z.b.Op("MatMul", x, y) })
}

// Product extends a product of real tensors, which is linear in each, to z and w.
func (z Tensor) Product(w Tensor, times func(x, y lower.Value) lower.Value) Tensor {
	switch {
	case w.IsReal():
		return z.Map(func(part lower.Value) lower.Value { return times(part, w.Re) })
	case z.IsReal():
		return w.Map(func(part lower.Value) lower.Value { return times(z.Re, part) })
	}
	return Tensor{z.b, z.b.Sub(times(z.Re, w.Re), times(z.Im, w.Im)), z.b.Add(times(z.Re, w.Im), times(z.Im, w.Re))}
}

// Div returns z / w. As in PyTorch, a divisor of 0 divides each part by 0.
func (z Tensor) Div(w Tensor) Tensor {
	b := z.b
	if !w.IsReal() {
		// The squares of the divisor's own parts could leave the type's range.
		size := w.largestPart()
		zero := b.Equal(size, 0)
		unit := Tensor{b, b.Where(zero, 1, b.Div(w.Re, size)), b.Where(zero, 0, b.Div(w.Im, size))}
		z, w = z.Mul(unit.Conj()), Tensor{b: b, Re: b.Mul(unit.AbsSquared(), size)}
	}
	return z.Map(func(part lower.Value) lower.Value { return b.Div(part, w.Re) })
}

func (z Tensor) largestPart() lower.Value {
	return z.b.Max(numeric.Abs(z.b, z.Re), numeric.Abs(z.b, z.Im))
}

// AbsSquared returns the square of the magnitude.
func (z Tensor) AbsSquared() lower.Value {
	if z.IsReal() {
		return numeric.Square(z.b, z.Re)
	}
	return z.b.Add(numeric.Square(z.b, z.Re), numeric.Square(z.b, z.Im))
}

// Abs returns the magnitude. Unless the target is plain, it is right where its square is out of range.
func (z Tensor) Abs() lower.Value {
	b := z.b
	switch {
	case z.IsReal():
		return numeric.Abs(b, z.Re)
	case b.Plain():
		return numeric.Sqrt(b, z.AbsSquared())
	}
	_, largest := z.Re.Type().Limits()
	size := b.Clip(z.largestPart(), 8/largest, largest)
	return b.Mul(numeric.Sqrt(b, z.Div(Tensor{b: b, Re: size}).AbsSquared()), size)
}

// Angle returns the argument, from -π to π.
func (z Tensor) Angle() lower.Value { return numeric.Atan2(z.b, z.Complex().Im, z.Re) }

// IsZero tells which elements are 0.
func (z Tensor) IsZero() lower.Value {
	if z.IsReal() {
		return z.b.Equal(z.Re, 0)
	}
	return z.b.And(z.b.Equal(z.Re, 0), z.b.Equal(z.Im, 0))
}

// Sign returns z over its magnitude, and 0 for 0.
func (z Tensor) Sign() Tensor {
	size := z.Abs()
	return z.Div(Tensor{b: z.b, Re: z.b.Where(z.b.Equal(size, 0), 1, size)})
}
