package lower

import (
	"math"

	"github.com/opdock/opdock/sdk/dtype"
)

// Add returns x + y.
func (b *Builder) Add(x, y any) Value { return b.Op("Add", x, y) }

// Sub returns x - y.
func (b *Builder) Sub(x, y any) Value { return b.Op("Sub", x, y) }

// Mul returns x * y.
func (b *Builder) Mul(x, y any) Value { return b.Op("Mul", x, y) }

// Div returns x / y, which for integers rounds toward zero.
func (b *Builder) Div(x, y any) Value { return b.Op("Div", x, y) }

// Neg returns -x.
func (b *Builder) Neg(x Value) Value { return b.Op("Neg", x) }

// Not returns the negation of a bool tensor.
func (b *Builder) Not(x Value) Value { return b.Op("Not", x) }

// And returns the conjunction of two bool operands.
func (b *Builder) And(x, y any) Value { return b.Op("And", x, y) }

// Or returns the disjunction of two bool operands.
func (b *Builder) Or(x, y any) Value { return b.Op("Or", x, y) }

// Less returns x < y.
func (b *Builder) Less(x, y any) Value { return b.Op("Less", x, y) }

// Greater returns x > y.
func (b *Builder) Greater(x, y any) Value { return b.Op("Greater", x, y) }

// LessEq returns x <= y.
func (b *Builder) LessEq(x, y any) Value { return b.orEqual("Less", "Greater", x, y) }

// GreaterEq returns x >= y.
func (b *Builder) GreaterEq(x, y any) Value { return b.orEqual("Greater", "Less", x, y) }

func (b *Builder) orEqual(op, opposite string, x, y any) Value {
	p, q := b.pair(x, y)
	switch {
	case b.Has(op + "OrEqual"):
		return b.Op(op+"OrEqual", p, q)
	case p.Type().IsFloat():
		return b.Or(b.Op(op, p, q), b.Equal(p, q))
	default:
		return b.Not(b.Op(opposite, p, q))
	}
}

// Equal returns x == y.
func (b *Builder) Equal(x, y any) Value {
	p, q := b.pair(x, y)
	if b.Opset() >= 11 || !p.Type().IsFloat() {
		return b.Op("Equal", p, q)
	}
	// Equal takes no floats yet. Neither is less than the other also holds for NaN.
	unequal := b.Or(b.Less(p, q), b.Greater(p, q))
	for _, v := range []Value{p, q} {
		if !isOrderedConstant(v) {
			unequal = b.Or(unequal, b.Op("IsNaN", v))
		}
	}
	return b.Not(unequal)
}

// Where returns x where condition is true, and y elsewhere.
func (b *Builder) Where(condition Value, x, y any) Value {
	p, q := b.pair(x, y)
	if p.Type() == dtype.Bool && !b.gives("Where", dtype.Bool) {
		return b.Or(b.And(condition, p), b.And(b.Not(condition), q))
	}
	return b.Op("Where", condition, p, q)
}

// Min returns the lesser of x and y, or NaN if either is.
func (b *Builder) Min(x, y any) Value { return b.extreme("Min", "Less", x, y) }

// Max returns the greater of x and y, or NaN if either is.
func (b *Builder) Max(x, y any) Value { return b.extreme("Max", "Greater", x, y) }

func (b *Builder) extreme(op, compare string, x, y any) Value {
	p, q := b.pair(x, y)
	if !p.Type().IsFloat() && b.Opset() < 12 {
		return b.Where(b.Op(compare, p, q), p, q)
	}
	return b.Op(op, p, q)
}

// Clip returns x limited to the scalars low and high, either of which may be nil. Where they cross, high wins.
func (b *Builder) Clip(x Value, low, high any) Value {
	lo, hi := b.operand(low), b.operand(high)
	// Clip's absent bound is the largest finite value, which would clip an infinity.
	if isOrderedConstant(lo) && isOrderedConstant(hi) && (x.Type().IsFloat() || b.Opset() >= 12) &&
		(b.Opset() >= 11 || x.Type() != dtype.Float64) && (b.Supports("Clip", x.Type()) || x.Type().Bits() < 64) {
		lo, hi = b.Const(x.Type(), lo), b.Const(x.Type(), hi)
		least, _ := lo.Const()
		if most, _ := hi.Const(); least <= most {
			return b.Op("Clip", x, Attrs{"min": lo, "max": hi})
		}
	}
	if !lo.IsNone() {
		x = b.Max(x, lo)
	}
	if !hi.IsNone() {
		x = b.Min(x, hi)
	}
	return x
}

// isOrderedConstant reports whether v is a scalar that the rule made or was given as a literal, and not NaN.
func isOrderedConstant(v Value) bool {
	if _, ok := constTensor(v); !ok || v.Rank() != 0 {
		return false
	}
	x, ok := v.Const()
	return ok && !math.IsNaN(x)
}

// pair returns two operands as tensors. A number takes the type of the other operand.
func (b *Builder) pair(x, y any) (Value, Value) {
	p, q := b.operand(x), b.operand(y)
	switch {
	case p.IsNumber() && q.IsNumber():
		return b.Promote(p, q)
	case p.IsNumber():
		return b.Const(q.Type(), p), q
	case q.IsNumber():
		return p, b.Const(p.Type(), q)
	default:
		return p, q
	}
}

// Reduce applies an ONNX reduction, such as "ReduceSum", along axes. With no axes it reduces
// each element alone, so it can be given the axes of a scalar.
func (b *Builder) Reduce(op string, x Value, axes []int, keepDims bool) Value {
	if len(axes) == 0 {
		x, axes, keepDims = b.Unsqueeze(x, 0), []int{0}, false
	}
	if axes = b.axes(x, axes); op == "ReduceMean" && b.Opset() >= 11 && len(axes) == 1 && axes[0] == x.Rank()-1 {
		axes[0] = -1 // the spelling that tools which fuse norms look for
	}
	return b.Op(op, x, Attrs{"axes": axes, "keepdims": keepDims})
}
