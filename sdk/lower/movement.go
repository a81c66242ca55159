package lower

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// Reshape returns x with these dims, one of which may be -1. A dim that is 0 when the model runs means 0.
func (b *Builder) Reshape(x Value, dims ...sym.Expr) Value {
	dims = slices.Clone(dims)
	if at := slices.IndexFunc(dims, func(d sym.Expr) bool { return d.Is(-1) }); at >= 0 {
		dims[at] = sym.Int(1)
		rest, exact := x.Count().ExactDiv(sym.Product(dims...))
		if !exact {
			rest = x.Count().FloorDiv(sym.Product(dims...))
		}
		dims[at] = rest
	}
	switch {
	case x.dimsAtHand() && sym.EqualAll(x.dims(), dims):
		return x
	case slices.ContainsFunc(dims, func(d sym.Expr) bool { return d.Is(0) }):
		return b.Full(x.Type(), 0, dims...)
	}
	shape, allowZero := b.spellShape(x, dims)
	return b.Declare(b.Op("Reshape", x, shape, Attrs{"allowzero": allowZero}), x.Type(), dims...)
}

// spellShape returns the cheapest shape input that gives x these dims, also when some are empty.
func (b *Builder) spellShape(x Value, dims []sym.Expr) (shape []sym.Expr, allowZero bool) {
	var open []int
	for i, d := range dims {
		if _, ok := d.Const(); !ok {
			open = append(open, i)
		}
	}
	shape = slices.Clone(dims)
	if len(open) == 1 {
		shape[open[0]] = sym.Int(-1)
	}
	if len(open) <= 1 {
		return shape, false
	}
	from, copied := x.dims(), 0
	for _, i := range open {
		if i < len(from) && from[i].Equal(dims[i]) {
			shape[i] = sym.Int(0)
			copied++
		} else {
			// A 0 here would copy a dim of x. This is the dim itself, or -1 when it is 0.
			shape[i] = dims[i].Add(sym.Min(dims[i], sym.Int(1))).AddInt(-1)
		}
	}
	if copied < len(open) && b.Opset() >= 14 {
		return dims, true
	}
	return shape, false
}

// Expand broadcasts x to these dims.
func (b *Builder) Expand(x Value, dims ...sym.Expr) Value {
	from := x.dims()
	if sym.EqualAll(from, dims) {
		return x
	}
	if len(dims) < len(from) {
		b.Fail("cannot expand rank %d to rank %d", len(from), len(dims))
	}
	// A 1 keeps a dim, which often makes the shape a constant.
	shape := slices.Clone(dims)
	for i, d := range from {
		if at := len(dims) - len(from) + i; d.Equal(dims[at]) {
			shape[at] = sym.Int(1)
		}
	}
	return b.Declare(b.Op("Expand", x, shape), x.Type(), dims...)
}

// BroadcastDims returns the dims that these values broadcast to.
func (b *Builder) BroadcastDims(values ...Value) []sym.Expr {
	var dims []sym.Expr
	for _, v := range values {
		if dims = sym.BroadcastAll(dims, v.dims()); slices.ContainsFunc(dims, sym.Expr.IsUnknown) {
			b.Fail("%s does not broadcast with the other tensors", v.Fact())
		}
	}
	return dims
}

// Transpose returns x with axis perm[i] as its axis i.
func (b *Builder) Transpose(x Value, perm ...int) Value {
	perm = slices.Clone(perm)
	for i, axis := range perm {
		perm[i] = normalAxis(axis, len(perm), len(perm))
	}
	if slices.IsSorted(perm) {
		return x
	}
	return b.Op("Transpose", x, Attrs{"perm": perm})
}

// MoveAxis returns x with one axis moved to another position, and the others in order.
func (b *Builder) MoveAxis(x Value, from, to int) Value {
	rank := x.Rank()
	from, to = normalAxis(from, rank, rank), normalAxis(to, rank, rank)
	return b.Transpose(x, slices.Insert(slices.Delete(Axes(0, rank), from, from+1), to, from)...)
}

// Axes returns from, from+1, ..., to-1.
func Axes(from, to int) []int {
	axes := make([]int, 0, max(to-from, 0))
	for axis := from; axis < to; axis++ {
		axes = append(axes, axis)
	}
	return axes
}

// Unsqueeze inserts dims of 1 so that they are these axes of the result.
func (b *Builder) Unsqueeze(x Value, axes ...int) Value {
	if len(axes) == 0 {
		return x
	}
	axes = slices.Clone(axes)
	for i, axis := range axes {
		if axis < 0 {
			axes[i] = normalAxis(axis, x.Rank()+len(axes), x.Rank())
		}
	}
	slices.Sort(axes)
	return b.Op("Unsqueeze", x, Attrs{"axes": axes})
}

// Squeeze removes these axes, whose dims must be 1.
func (b *Builder) Squeeze(x Value, axes ...int) Value {
	if len(axes) == 0 {
		return x
	}
	return b.Op("Squeeze", x, Attrs{"axes": slices.Sorted(slices.Values(b.axes(x, axes)))})
}

// Concat joins tensors of one type along an axis.
func (b *Builder) Concat(axis int, parts ...Value) Value {
	if len(parts) == 1 {
		return parts[0]
	}
	args := []any{Attrs{"axis": b.axis(parts[0], axis)}}
	for _, part := range parts {
		args = append(args, part)
	}
	return b.Op("Concat", args...)
}

// Gather picks along an axis of x by an operand, a []int or a []sym.Expr. A scalar index removes the axis.
// Negative indices count from the end, which ONNX promises only from opset 11.
func (b *Builder) Gather(x Value, axis int, indices any) Value {
	return b.Op("Gather", x, indices, Attrs{"axis": b.axis(x, axis)})
}

// Scatter returns x with each element of updates written where indices, which has the same dims, says along an axis.
func (b *Builder) Scatter(x Value, axis int, indices, updates Value) Value {
	op := "ScatterElements"
	if b.Opset() < 11 {
		op = "Scatter"
	}
	return b.Op(op, x, indices, updates, Attrs{"axis": b.axis(x, axis)})
}

// Span is what Slice takes from one axis. As in Python, a negative bound counts from the end and bounds are clamped.
type Span struct {
	Start, End sym.Expr
	// Step may be negative. 0 means 1.
	Step int
}

var (
	// Reversed is the whole of an axis, backwards.
	Reversed = Span{Start: sym.Int(-1), End: sym.Int(math.MinInt64), Step: -1}
	// End is a Span's End that reaches the end of any axis.
	End = sym.Int(math.MaxInt64)
)

// Slice takes one span from each of the axes, or the same from all. At opset 9 it declines a negative step.
func (b *Builder) Slice(x Value, axes []int, spans ...Span) Value {
	if len(axes) == 0 {
		return x
	}
	starts, ends, steps := make([]sym.Expr, len(axes)), make([]sym.Expr, len(axes)), make([]int, len(axes))
	stepped := false
	for i := range axes {
		span := spans[min(i, len(spans)-1)]
		starts[i], ends[i], steps[i] = span.Start, span.End, span.Step
		if span.Step == 0 {
			steps[i] = 1
		}
		stepped = stepped || steps[i] != 1
	}
	attrs := Attrs{"starts": starts, "ends": ends, "axes": b.axes(x, axes)}
	if b.Opset() >= 10 {
		attrs["steps"] = steps
	} else if _, constant := sym.Consts(slices.Concat(starts, ends)); stepped || !constant {
		// Slice has neither steps nor computed bounds yet.
		dims := x.dims()
		for i, axis := range b.axes(x, axes) {
			x = b.Gather(x, axis, b.positions(dims[axis], Span{starts[i], ends[i], steps[i]}))
		}
		return x
	}
	return b.Op("Slice", x, attrs)
}

// positions lists those that a span takes from an axis of that length.
func (b *Builder) positions(length sym.Expr, span Span) Value {
	if span.Step < 0 {
		b.Decline("Slice takes negative steps only from opset 10")
	}
	start, end := Clamp(span.Start, length), Clamp(span.End, length)
	return b.Add(b.Mul(b.Iota(end.Sub(start).CeilDiv(sym.Int(int64(span.Step)))), span.Step), start)
}

// Clamp returns where a slice's bound lies on an axis of that length. A negative one counts from the end.
func Clamp(bound, length sym.Expr) sym.Expr {
	return sym.Min(sym.Max(FromStart(bound, length), sym.Int(0)), length)
}

// FromStart turns a position that counts from the end when it is negative into one that counts from the start.
func FromStart(position, length sym.Expr) sym.Expr {
	negative := sym.Min(sym.Max(position.Neg(), sym.Int(0)), sym.Int(1))
	return position.Add(length.Mul(negative))
}

// Narrow takes length positions from start, which is not negative, along one axis. Both are integer operands.
func (b *Builder) Narrow(x Value, axis int, start, length any) Value {
	first := b.SizeOf(start)
	end := first.Add(b.SizeOf(length))
	if _, constant := end.Const(); !constant && end.Equal(x.Dim(axis)) {
		end = End
	}
	return b.Slice(x, []int{axis}, Span{Start: first, End: end})
}

// Split cuts x along an axis into parts of these lengths, which add up to its dim.
func (b *Builder) Split(x Value, axis int, lengths ...sym.Expr) []Value {
	if len(lengths) == 1 {
		return []Value{x}
	}
	if _, constant := sym.Consts(lengths); constant || b.Opset() >= 13 {
		axis = b.axis(x, axis)
		attrs := Attrs{"axis": axis, "split": lengths}
		if len(lengths) <= fact.MaxInts {
			return b.OpN(len(lengths), "Split", x, attrs)
		}
		dims := x.Dims() // inference cannot read so many lengths
		parts := b.OpN(len(lengths), "Split", x, attrs)
		for i, part := range parts {
			dims[axis] = lengths[i]
			b.Declare(part, x.Type(), dims...)
		}
		return parts
	}
	parts, start := make([]Value, len(lengths)), sym.Int(0)
	for i, length := range lengths {
		parts[i], start = b.Narrow(x, axis, start, length), start.Add(length)
	}
	return parts
}

// Pad adds before[i] and after[i] positions to each axis i. mode is ONNX's: "constant", with a scalar
// operand as fill, or "reflect", "edge" or "wrap", with nil. Below opset 11 the amounts must be constant.
func (b *Builder) Pad(x Value, mode string, before, after []sym.Expr, fill any) Value {
	pads := slices.Concat(before, after)
	if !slices.ContainsFunc(pads, func(pad sym.Expr) bool { return !pad.Is(0) }) {
		return x
	}
	if mode == "wrap" && b.Opset() < 19 {
		b.Decline("Pad wraps only from opset 19")
	}
	fillName := "constant_value"
	if b.Opset() < 11 {
		fillName = "value"
	}
	attrs := Attrs{"mode": mode, "pads": pads}
	if fill != nil {
		attrs[fillName] = b.Const(x.Type(), fill)
	}
	return b.Op("Pad", x, attrs)
}
