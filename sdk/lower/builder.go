// Package lower is what lowering rules and rewrite rules are written against. A rule reads the arguments of a Call,
// or the nodes of a Match, and computes the result with a Builder, in straight-line code:
//
//	func flip(b *lower.Builder, c lower.Call) lower.Value {
//		x := c.Tensor("self")
//		return b.Slice(x, c.Axes("dims", x.Rank()), lower.Reversed)
//	}
//
// The builder knows the target opset and hides changes of spelling between opsets. Where the target
// cannot express what is asked, it declines on the rule's behalf. Nothing returns an error: Decline
// and Fail end the rule from any depth.
//
// Sizes are symbolic integers (package sym), never nodes. A rule does arithmetic on dims and passes
// the result to the builder; the host works out how the model computes it.
//
// # Operands
//
// Where a method takes an operand of type any, it accepts a Value, a Go int, int64, float64 or bool, or
// a sym.Expr. A number takes the element type of the tensor that it is combined with. Tensors are not
// promoted: use Builder.Promote. Axes may be negative, and are checked.
//
// # Cost
//
// The type and dims of an argument are at hand. For a value that the rule built, the builder may have to
// stop, ask the host and run the rule again. That is invisible but takes a round trip, so in a long loop
// work from the arguments' dims.
package lower

import (
	"encoding/json"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// FirstOpset is the lowest opset that opdock exports to.
	FirstOpset = 9
	// maxSteps bounds what one rule builds, so that unrolling a huge loop is a refusal and not a hang.
	maxSteps = 100_000
)

// Builder collects the nodes that compute one call.
type Builder struct {
	question *wire.LowerQuestion
	settings string

	inputs []Value
	facts  []*fact.Fact // what the host has told of each numbered value
	values int32        // how many have been numbered
	steps  []*wire.Step
	// awaited is the step for whose facts the rule has stopped.
	awaited *wire.Step
	graphs  int64 // how many subgraphs have been closed
	fresh   int
	guards  []*wire.Condition
	// faithful is set once the rule has learned that the target is not plain.
	faithful bool
}

// Opset returns the version of the default domain that the model is exported to.
func (b *Builder) Opset() int { return int(b.question.GetOpset()) }

// Training reports whether the user allows what a module does only in training, such as dropout.
func (b *Builder) Training() bool { return b.question.GetTraining() }

// Plain reports whether the target does without the nodes that only reproduce PyTorch on NaN, fully masked rows or the last digit.
// Ask just before building them: if the nodes that follow reach the model, the export mentions --plain.
func (b *Builder) Plain() bool {
	b.faithful = !b.question.GetPlain()
	return !b.faithful
}

// MaxRank returns the highest rank that the target has inside a graph, or 0 for any.
func (b *Builder) MaxRank() int { return int(b.question.GetMaxRank()) }

// Narrowed returns the type that the target computes t in: int32 or float32 if it lacks t, and otherwise t.
func (b *Builder) Narrowed(t dtype.Type) dtype.Type {
	switch {
	case !dtype.Set(b.question.GetLackedTypes()).Has(t):
		return t
	case t.IsFloat():
		return dtype.Float32
	}
	return dtype.Int32
}

// Decline ends the rule because it does not support this case. The next rule for the operator is asked;
// if none is left, the user reads the reason.
func (b *Builder) Decline(format string, args ...any) { outcome.Decline(format, args...) }

// Fail ends the rule, and the export, because the call is invalid in PyTorch too.
func (b *Builder) Fail(format string, args ...any) { outcome.Invalid(format, args...) }

// Settings fills the struct or map that into points to from the plugin's settings, as encoding/json does.
// Fields that the configuration leaves out keep their values.
func (b *Builder) Settings(into any) {
	if b.settings == "" {
		return
	}
	if err := json.Unmarshal([]byte(b.settings), into); err != nil {
		b.Fail("the plugin's settings do not fit: %v", err)
	}
}

// emit adds a step and returns its outputs.
func (b *Builder) emit(step *wire.Step, inputs []Value, outputs int) []Value {
	if len(b.steps) >= maxSteps {
		b.Decline("it would take more than %d nodes", maxSteps)
	}
	step.Inputs, step.Outputs, step.Faithful = b.refs(inputs), int32(outputs), b.faithful
	b.steps = append(b.steps, step)
	values := b.newValues(outputs)
	for _, v := range values {
		v.step = step
	}
	return values
}

func (b *Builder) newValues(n int) []Value {
	values := make([]Value, n)
	for i := range values {
		values[i] = Value{&value{b: b, id: b.values, index: i}}
		b.values++
	}
	return values
}

// refs returns the values' numbers, emitting the constants and sizes among them.
func (b *Builder) refs(values []Value) []int32 {
	ids := make([]int32, len(values))
	for i, v := range values {
		switch {
		case v.IsNone():
			ids[i] = -1
		case v.deferred != nil:
			// Emitted at each use, since an earlier one may have been inside a subgraph.
			ids[i] = b.emit(v.deferred(), nil, 1)[0].id
		case v.parts != nil:
			ids[i] = b.emit(&wire.Step{Kind: &wire.Step_Complex{Complex: &wire.Complex{}}}, v.parts, 1)[0].id
		default:
			ids[i] = v.id
		}
	}
	return ids
}

// axis returns the non-negative form of an axis of x.
func (b *Builder) axis(x Value, axis int) int {
	if axis >= 0 && !x.dimsAtHand() {
		return axis // not worth a round trip: the shape rule checks it
	}
	return normalAxis(axis, x.Rank(), x.Rank())
}

func (b *Builder) axes(x Value, axes []int) []int {
	normal := slices.Clone(axes)
	for i, axis := range axes {
		normal[i] = b.axis(x, axis)
	}
	return normal
}

// Axis returns the non-negative form of an axis of a tensor of that rank. One out of range fails the rule.
func Axis(axis, rank int) int { return normalAxis(axis, rank, rank) }

// normalAxis returns the non-negative form of one of so many positions in a tensor of that rank.
func normalAxis(axis, positions, rank int) int {
	if axis < -positions || axis >= positions {
		outcome.Invalid("axis %d is out of range for rank %d", axis, rank)
	}
	return (axis + positions) % positions
}
