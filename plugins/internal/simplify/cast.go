package simplify

import (
	"math"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
)

var innerCast = pattern.Op("Cast", operand).Shared()

var castRewrites = []sdk.Rule{
	sdk.Simplify("same_type", pattern.Op("Cast|CastLike", unchanged, pattern.Rest), keep(unchanged)).Since(1).
		Example("Relu(Cast(x: f32[B], to=f32))"),
	sdk.Simplify("cast_like", pattern.Op("CastLike", operand, pattern.Any()), castToKnownType).Since(15).
		Example("CastLike(x: f32[B], y: f16[2])"),
	sdk.Simplify("cast_chain", pattern.Op("Cast", innerCast), joinCasts).Since(6).
		Example("Cast(Cast(x: f16[B], to=f32), to=i64)"),
}

func castToKnownType(b *lower.Builder, m lower.Match) lower.Value {
	cast, to := m.Root().Copy(), m.Root().Input(1).Type()
	if to == dtype.Unknown {
		b.Decline("the type is not known")
	}
	cast.Op, cast.Inputs, cast.Attrs["to"] = "Cast", cast.Inputs[:1], to
	return b.Emit(cast)[0]
}

// joinCasts skips a Cast that loses nothing, where another follows. Any other goes through a type that the target has.
func joinCasts(b *lower.Builder, m lower.Match) lower.Value {
	x, cast := m.Value(operand), m.Root().Copy()
	from, through, to := x.Type(), m.Value(innerCast).Type(), m.Root().Result().Type()
	if narrow := b.Narrowed(through); narrow != through && !holdsAll(through, from) {
		m.Node(innerCast).Copy()
		if cast.Inputs[0] = b.Cast(x, narrow); narrow == to {
			return cast.Inputs[0]
		}
		return b.Emit(cast)[0]
	}
	// An integer wraps around where the same number as a float does not.
	wraps := from.IsInt() && through.IsFloat() && to.IsInt() && !holdsAll(to, from)
	if !holdsAll(through, from) || !to.Computable() || wraps {
		b.Decline("the first cast may change a value")
	}
	m.Node(innerCast).Copy()
	if from == to {
		return x
	}
	cast.Inputs[0] = x
	return b.Emit(cast)[0]
}

// holdsAll reports whether every value of type narrow is one of type wide.
func holdsAll(wide, narrow dtype.Type) bool {
	if !wide.Computable() || !narrow.Computable() {
		return false
	}
	lo, hi := wide.Limits()
	least, most := narrow.Limits()
	switch {
	case least < lo || most > hi:
		return false
	case narrow.IsFloat():
		return wide.IsFloat() && wide.Epsilon() <= narrow.Epsilon()
	}
	return !wide.IsFloat() || math.Max(-least, most) <= 2/wide.Epsilon()
}
