package lower

import "github.com/opdock/opdock/sdk/dtype"

// ResultType returns the type that PyTorch computes these values in, as torch.result_type does:
// a scalar tensor or a number widens the result only if it is of a higher kind (bool, integer, float, complex).
// Values that are None are passed over.
func ResultType(values ...Value) dtype.Type {
	var first dtype.Type
	mixed := false
	for _, v := range values {
		if !v.IsNone() {
			if first == dtype.Unknown {
				first = promotedAs(v)
			}
			mixed = mixed || promotedAs(v) != first
		}
	}
	if !mixed {
		return first // no need to ask for ranks
	}
	var tensors, scalars, numbers dtype.Type
	for _, v := range values {
		switch {
		case v.IsNone():
		case v.number:
			numbers = join(numbers, promotedAs(v))
		case v.Rank() == 0:
			scalars = join(scalars, v.Type())
		default:
			tensors = join(tensors, v.Type())
		}
	}
	return outrank(tensors, outrank(scalars, numbers))
}

// promotedAs returns the type that v brings to promotion. A Python float brings the default float type.
func promotedAs(v Value) dtype.Type {
	if v.number && v.Type().IsFloat() {
		return dtype.Float32
	}
	if v.number && v.Type().IsComplex() {
		return dtype.Complex64
	}
	return v.Type()
}

func join(a, b dtype.Type) dtype.Type {
	if a == dtype.Unknown {
		return b
	}
	return dtype.Promote(a, b)
}

// outrank returns the strong type, unless the weak one is of a higher kind.
func outrank(strong, weak dtype.Type) dtype.Type {
	if weak.IsComplex() && strong.IsFloat() {
		return strong.Complex()
	}
	if kindOf(weak) > kindOf(strong) {
		return join(strong, weak)
	}
	return strong
}

func kindOf(t dtype.Type) int {
	switch {
	case t == dtype.Unknown:
		return 0
	case t == dtype.Bool:
		return 1
	case t.IsInt():
		return 2
	case t.IsComplex():
		return 4
	default:
		return 3
	}
}

// Promote returns x and y as tensors of their ResultType.
func (b *Builder) Promote(x, y Value) (Value, Value) {
	t := ResultType(x, y)
	return b.Const(t, x), b.Const(t, y)
}

// FloatType returns t if it is a floating-point or complex type and otherwise float32, as the result of sqrt or true division has.
func FloatType(t dtype.Type) dtype.Type {
	if t.IsFloat() || t.IsComplex() {
		return t
	}
	return dtype.Float32
}

// ComputeType returns the type in which PyTorch does the arithmetic of one operator on t: float32 for the half types.
func ComputeType(t dtype.Type) dtype.Type {
	if t.IsFloat() && t.Bits() < 32 {
		return dtype.Float32
	}
	return t
}
