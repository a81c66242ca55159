package lower

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Value is a tensor, or a Python number, that a rule was given or has built. The zero Value is None.
type Value struct{ *value }

// unnumbered is the id of a constant, a size or a complex value that the rule has made. Each use gets a number of its own.
const unnumbered = -1

type value struct {
	b      *Builder
	id     int32
	step   *wire.Step // nil for an input
	index  int        // among the step's outputs
	number bool

	// What the host says of a value of a match.
	unread, constant bool

	// A constant or a size becomes a step only when it is used, and the builder has its whole fact.
	deferred func() *wire.Step
	own      *fact.Fact

	// So does a complex value that the rule has made from these parts.
	parts []Value

	// What the builder knows without asking.
	typ     dtype.Type
	claimed *fact.Fact // for its dims
	like    *value     // has the same dims
}

// IsNone reports whether v is the zero Value, as an optional tensor that was not given is.
func (v Value) IsNone() bool { return v.value == nil }

// IsNumber reports whether v is a Python number and not a tensor. A number is held as an int64, float64
// or bool scalar, and counts least in type promotion.
func (v Value) IsNumber() bool { return !v.IsNone() && v.number }

// Fact returns all that is known of v.
func (v Value) Fact() *fact.Fact {
	switch {
	case v.IsNone():
		outcome.Bug("the rule uses a value that is None")
	case v.own != nil:
		return v.own
	case v.parts != nil:
		return fact.Tensor(v.typ, v.parts[0].Dims()...)
	case int(v.id) >= len(v.b.facts):
		v.b.awaited = v.step
		outcome.Stop()
	}
	return v.b.facts[v.id]
}

// Type returns the element type.
func (v Value) Type() dtype.Type {
	if !v.IsNone() && v.typ != dtype.Unknown {
		return v.typ
	}
	return v.Fact().Type
}

// Dims returns the dims, in a slice that the caller may change.
func (v Value) Dims() []sym.Expr { return slices.Clone(v.dims()) }

func (v Value) dims() []sym.Expr {
	switch {
	case !v.IsNone() && v.claimed != nil:
		return v.claimed.Dims
	case !v.IsNone() && v.like != nil:
		return Value{v.like}.dims()
	}
	f := v.Fact()
	if !f.Ranked {
		outcome.Decline("the rank of a value is not known")
	}
	return f.Dims
}

// dimsAtHand reports whether the dims are known on the rule's first run.
// What the host has told since must not count, or a second run would build something else.
func (v Value) dimsAtHand() bool {
	if v.IsNone() {
		return false
	}
	if v.parts != nil {
		return v.parts[0].dimsAtHand()
	}
	return v.claimed != nil || v.step == nil && v.Fact().Ranked || v.like != nil && Value{v.like}.dimsAtHand()
}

// Rank returns the number of dims.
func (v Value) Rank() int { return len(v.dims()) }

// Dim returns one dim. A negative axis counts from the end.
func (v Value) Dim(axis int) sym.Expr {
	dims := v.dims()
	return dims[normalAxis(axis, len(dims), len(dims))]
}

// Count returns the number of elements.
func (v Value) Count() sym.Expr { return sym.Product(v.dims()...) }

// Const returns the value of a number or a one-element tensor, if it is known before the model runs.
func (v Value) Const() (float64, bool) {
	values, ok := v.Fact().Floats()
	if !ok || len(values) != 1 {
		return 0, false
	}
	return values[0], true
}

// Is reports whether v is known to hold exactly this one number.
func (v Value) Is(number float64) bool {
	value, ok := v.Const()
	return ok && value == number
}

// Declare claims the type and dims of a value that the rule has just built, and returns it. The claim holds
// where inference finds nothing, as for an operator without a shape rule. A dim may be sym.Unknown.
//
// For a standard operator, read the dims of other built values before building v: a claim after that round trip is lost.
func (b *Builder) Declare(v Value, t dtype.Type, dims ...sym.Expr) Value {
	b.declare(v, fact.Tensor(t, dims...))
	return v
}

func (b *Builder) declare(v Value, f *fact.Fact) {
	if v.step == nil {
		return // the facts of an input or a constant are complete
	}
	if v.step.Declared == nil {
		v.step.Declared = wire.EncodeFacts(make([]*fact.Fact, v.step.GetOutputs()))
	}
	v.step.Declared[v.index] = wire.EncodeFact(f)
	v.typ = f.Type
	if f.Ranked && !slices.ContainsFunc(f.Dims, sym.Expr.IsUnknown) {
		v.claimed = fact.Tensor(f.Type, slices.Clone(f.Dims)...)
	}
}
