package lower

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// Call is one call of a PyTorch operator. Arguments go by the names in the operator's schema, with its defaults
// filled in. An operator without a schema has the arguments that were given; those without a name are "0", "1" and so on.
//
// A rule reads every argument or passes it to Ignore. An argument that it passes over fails the export.
type Call struct{ *call }

type call struct {
	b         *Builder
	signature *schema.Signature
	args      []argument
}

// Name returns the operator's name without its overload: "aten::add".
func (c Call) Name() string {
	name, _, _ := strings.Cut(c.b.question.GetCall().GetOp(), ".")
	return name
}

// Overload returns the overload's name: "Tensor", "default".
func (c Call) Overload() string {
	_, overload, _ := strings.Cut(c.b.question.GetCall().GetOp(), ".")
	return overload
}

// Results returns how many results the rule is to give, with lists flattened.
func (c Call) Results() int { return int(c.b.question.GetCall().GetResults()) }

// Wanted reports whether anything reads a result. The rule may give None for one that is not wanted.
func (c Call) Wanted(result int) bool {
	_, unused := slices.BinarySearch(c.b.question.GetCall().GetUnused(), int32(result))
	return result < c.Results() && !unused
}

// OnlyReturned reports whether the program does nothing with a result but return it, as it is or through pointwise
// operators. Its values are then right even if it has an axis of size 1 that PyTorch's lacks.
func (c Call) OnlyReturned(result int) bool {
	return slices.Contains(c.b.question.GetCall().GetReturned(), int32(result))
}

// OnlyBatch reports whether the program only returns a result, through operators for which one axis of it is a batch
// axis. The axis counts from the end, as -1 for the last. The values are then right even if it is 1 and PyTorch's lacks it.
func (c Call) OnlyBatch(result, axis int) bool {
	trailing := c.b.question.GetCall().GetTrailing()
	return c.OnlyReturned(result) || result < len(trailing) && trailing[result] > 0 && axis < -int(trailing[result])
}

// View returns, in a write-back, the index of the result that was written to.
func (c Call) View() int { return int(c.b.question.GetView()) }

// Arg returns the name of the argument at a position, for a rule that serves operators with different names for it.
func (c Call) Arg(position int) string {
	if position >= len(c.args) {
		outcome.Bug("the operator has no argument at position %d", position)
	}
	return c.args[position].name
}

// Has reports whether the overload has the argument and it is not None. One that is None counts as read.
func (c Call) Has(name string) bool {
	arg := c.find(name)
	if arg != nil && arg.value == nil {
		arg.read = true
	}
	return arg != nil && arg.value != nil
}

// Ignore marks arguments as having no effect on the result. It passes over names that the overload lacks.
func (c Call) Ignore(names ...string) {
	for _, name := range names {
		if arg := c.find(name); arg != nil {
			arg.read = true
		}
	}
}

// IgnorePlacement ignores the arguments that say where a tensor is kept and not what it holds.
// It declines a layout other than strided.
func (c Call) IgnorePlacement() {
	c.Ignore("device", "pin_memory", "memory_format", "non_blocking")
	if c.Has("layout") && c.String("layout") != "strided" {
		outcome.Decline("ONNX has no %s tensors", c.String("layout"))
	}
}

// Args reads all the arguments but those named, to pass them on to Builder.Call. Those left to their defaults are left out.
func (c Call) Args(except ...string) Named {
	named := Named{}
	for i := range c.args {
		if arg := &c.args[i]; !slices.Contains(except, arg.name) {
			if arg.read = true; arg.given {
				named[arg.name] = arg.value
			}
		}
	}
	return named
}

func (c Call) read(name string) any {
	arg := c.find(name)
	if arg == nil {
		if c.signature == nil {
			return nil
		}
		outcome.Bug("%s has no argument %q", c.b.question.GetCall().GetOp(), name)
	}
	arg.read = true
	return arg.value
}

// list reads an argument as a list. None is empty, and anything else is one item.
func list[T any](c Call, name string, convert func(name string, item any) T) []T {
	value := c.read(name)
	items, ok := value.([]any)
	if !ok && value != nil {
		items = []any{value}
	}
	converted := make([]T, len(items))
	for i, item := range items {
		converted[i] = convert(name, item)
	}
	return converted
}

// Tensor returns a tensor or a Scalar argument; see Value.IsNumber. It is None if the argument is.
func (c Call) Tensor(name string) Value { return c.tensor(name, c.read(name)) }

// Tensors returns a list of tensors, some of which may be None or numbers.
func (c Call) Tensors(name string) []Value { return list(c, name, c.tensor) }

func (c Call) tensor(name string, value any) Value {
	switch value.(type) {
	case nil, Value, int64, float64, bool:
		return c.b.operand(value)
	}
	return as[Value](name, value, "a tensor or a number")
}

// Size returns an integer that may be symbolic.
func (c Call) Size(name string) sym.Expr { return c.size(name, c.read(name)) }

// Sizes returns a list of integers that may be symbolic.
func (c Call) Sizes(name string) []sym.Expr { return list(c, name, c.size) }

func (c Call) size(name string, value any) sym.Expr {
	switch x := value.(type) {
	case bool:
		return sym.Int(oneIf(x))
	case Value:
		return c.b.SizeOf(x)
	}
	return sym.Int(as[int64](name, value, "an integer"))
}

// Int returns an integer. It declines one that is known only when the model runs.
func (c Call) Int(name string) int { return c.int(name, c.read(name)) }

// Ints returns a list of integers, as Int does. It is empty for None.
func (c Call) Ints(name string) []int { return list(c, name, c.int) }

func (c Call) int(name string, value any) int {
	n, ok := c.size(name, value).Const()
	if !ok {
		declineDynamic(name)
	}
	return int(n)
}

// IntsN returns a list of n integers, of which PyTorch lets one stand for all. It is empty if the argument is.
func (c Call) IntsN(name string, n int) []int {
	values := c.Ints(name)
	if len(values) == 1 {
		return slices.Repeat(values, n)
	}
	if len(values) != n && len(values) != 0 {
		outcome.Invalid("%s has %d values and not %d", name, len(values), n)
	}
	return values
}

// Axis returns an axis of a tensor of that rank, checked and not negative. As in PyTorch, a scalar has an axis 0.
func (c Call) Axis(name string, rank int) int { return normalAxis(c.Int(name), max(rank, 1), rank) }

// Axes returns a list of distinct axes, checked and not negative. It is empty for None, and for a scalar.
func (c Call) Axes(name string, rank int) []int {
	axes := c.Ints(name)
	for i, axis := range axes {
		if axes[i] = normalAxis(axis, max(rank, 1), rank); slices.Contains(axes[:i], axes[i]) {
			outcome.Invalid("axis %d is given twice in %s", axes[i], name)
		}
	}
	return axes[:min(len(axes), rank)]
}

// Float returns a number of any type. It declines one that is known only when the model runs.
func (c Call) Float(name string) float64 { return c.float(name, c.read(name)) }

// Floats returns a list of numbers, as Float does. It is empty for None.
func (c Call) Floats(name string) []float64 { return list(c, name, c.float) }

func (c Call) float(name string, value any) float64 {
	if value == nil {
		return as[float64](name, value, "a number")
	}
	x, ok := c.tensor(name, value).Const()
	if !ok {
		declineDynamic(name)
	}
	return x
}

// Bool returns a flag. None is false.
func (c Call) Bool(name string) bool { return c.read(name) != nil && c.Float(name) != 0 }

// String returns text, or the name of a device, a layout or a memory format. None is empty.
func (c Call) String(name string) string { return text(name, c.read(name)) }

// Strings returns a list of texts.
func (c Call) Strings(name string) []string { return list(c, name, text) }

func text(name string, value any) string {
	if value == nil {
		return ""
	}
	return as[string](name, value, "a string")
}

// Type returns an element type, or otherwise if the argument is None or the overload lacks it.
func (c Call) Type(name string, otherwise dtype.Type) dtype.Type {
	if !c.Has(name) {
		return otherwise
	}
	return as[dtype.Type](name, c.read(name), "an element type")
}

// SizeLists returns a list of lists of integers that may be symbolic.
func (c Call) SizeLists(name string) [][]sym.Expr {
	return list(c, name, func(name string, row any) []sym.Expr {
		var sizes []sym.Expr
		for _, item := range as[[]any](name, row, "a list of lists") {
			sizes = append(sizes, c.size(name, item))
		}
		return sizes
	})
}

// Graph returns a graph argument of a higher-order operator.
func (c Call) Graph(name string) Graph { return as[Graph](name, c.read(name), "a graph") }

func as[T any](name string, value any, want string) T {
	typed, ok := value.(T)
	if !ok {
		outcome.Invalid("the argument %q is not %s", name, want)
	}
	return typed
}

func declineDynamic(name string) {
	outcome.Decline("%s is known only when the model runs, and must be a constant", name)
}
