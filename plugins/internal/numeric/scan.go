package numeric

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Positions returns 0, 1, ... for one of these dims, shaped to broadcast along its axis.
func Positions(b *lower.Builder, dims []sym.Expr, axis int) lower.Value {
	return Along(b, b.Iota(dims[axis]), axis, len(dims))
}

// Along shapes a vector to broadcast along an axis of a tensor of that rank.
func Along(b *lower.Builder, vector lower.Value, axis, rank int) lower.Value {
	return b.Unsqueeze(vector, lower.Axes(1, rank-axis)...)
}

// Scan returns the running results of an associative operation along an axis. The state is one or more tensors,
// all of these dims. Each round combines twice as many positions as the last, so a length of n takes log n rounds:
// unrolled where the length is known, and otherwise a Loop.
func Scan(b *lower.Builder, state []lower.Value, dims []sym.Expr, axis int,
	combine func(earlier, later []lower.Value) []lower.Value,
) []lower.Value {
	positions := b.Iota(dims[axis])
	round := func(state []lower.Value, distance any) []lower.Value {
		complete := b.Less(positions, distance)
		source := b.Where(complete, positions, b.Sub(positions, distance))
		earlier := make([]lower.Value, len(state))
		for i, v := range state {
			earlier[i] = b.Gather(v, axis, source)
		}
		next := combine(earlier, state)
		for i, v := range state {
			next[i] = b.Where(Along(b, complete, axis, len(dims)), v, next[i])
		}
		return next
	}
	if length, known := dims[axis].Const(); known {
		for distance := int64(1); distance < length; distance *= 2 {
			state = round(state, distance)
		}
		return state
	}
	carried := append(slices.Clip(state), b.Const(dtype.Int64, 1))
	return b.Loop(nil, true, carried, func(_ lower.Value, carried []lower.Value) lower.Iteration {
		distance := carried[len(state)]
		doubled := b.Mul(distance, 2)
		return lower.Iteration{More: b.Less(doubled, dims[axis]), Carried: append(round(carried[:len(state)], distance), doubled)}
	})[:len(state)]
}

// Accumulate is Scan for one tensor.
func Accumulate(b *lower.Builder, x lower.Value, dims []sym.Expr, axis int, combine Binary) lower.Value {
	return Scan(b, []lower.Value{x}, dims, axis, func(earlier, later []lower.Value) []lower.Value {
		return []lower.Value{combine(b, earlier[0], later[0])}
	})[0]
}

// Cumulative returns the rule for a running total by its own operator, "CumSum" or "CumProd".
func Cumulative(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := Accumulated(b, c)
		axis := c.Axis("dim", x.Rank())
		if x.Rank() == 0 {
			return x
		}
		return b.Op(op, x, b.Const(dtype.Int64, axis))
	}
}
