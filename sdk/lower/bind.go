package lower

import (
	"slices"
	"strconv"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// argument is one argument of a call. Its value is nil, an int64, float64, bool, string, dtype.Type,
// Value or Graph, or a []any of those.
type argument struct {
	name        string
	value       any
	given, read bool
}

// bind matches the question's arguments to the operator's signature, if it has one, and fills in the defaults.
func bind(b *Builder, declared string) Call {
	op := b.question.GetCall().GetOp()
	c := Call{&call{b: b, signature: schema.Torch(op)}}
	if declared != "" {
		var err error
		if c.signature, err = schema.Declared(c.Name(), declared); err != nil {
			outcome.Bug("the rule's schema does not parse: %v", err)
		}
	}
	if c.signature != nil {
		for _, param := range c.signature.Args {
			c.args = append(c.args, argument{name: param.Name, value: defaultValue(param.Default)})
		}
	}
	for i, given := range b.question.GetCall().GetArguments() {
		name := given.GetName()
		if name == "" && c.signature != nil && i < len(c.args) {
			name = c.args[i].name
		} else if name == "" {
			name = strconv.Itoa(i)
		}
		arg := argument{name: name, value: b.decode(given), given: true}
		if known := c.find(name); known != nil {
			*known = arg
		} else if c.signature == nil {
			c.args = append(c.args, arg)
		} else {
			outcome.Invalid("the call has an argument %q that the operator's schema lacks; it may come from a newer PyTorch", name)
		}
	}
	for i := range c.args {
		if c.signature != nil && !c.args[i].given && !c.signature.Args[i].HasDefault && !c.signature.Args[i].Optional {
			outcome.Invalid("the call lacks the argument %q", c.args[i].name)
		}
	}
	return c
}

func defaultValue(value any) any {
	switch list := value.(type) {
	case []int64:
		return anys(list)
	case []float64:
		return anys(list)
	default:
		return value
	}
}

func anys[T any](list []T) []any {
	items := make([]any, len(list))
	for i, item := range list {
		items[i] = item
	}
	return items
}

func (b *Builder) decode(arg *wire.Argument) any {
	switch arg.GetKind() {
	case wire.ArgumentKind_ARGUMENT_KIND_INT:
		return arg.GetInt()
	case wire.ArgumentKind_ARGUMENT_KIND_FLOAT:
		return arg.GetFloat()
	case wire.ArgumentKind_ARGUMENT_KIND_COMPLEX:
		return b.complexNumber(complex(arg.GetFloat(), arg.GetImaginary()))
	case wire.ArgumentKind_ARGUMENT_KIND_BOOL:
		return arg.GetInt() != 0
	case wire.ArgumentKind_ARGUMENT_KIND_STRING:
		return arg.GetText()
	case wire.ArgumentKind_ARGUMENT_KIND_TYPE:
		return dtype.Type(arg.GetInt())
	case wire.ArgumentKind_ARGUMENT_KIND_TENSOR:
		return b.inputs[arg.GetInt()]
	case wire.ArgumentKind_ARGUMENT_KIND_NUMBER:
		number := *b.inputs[arg.GetInt()].value
		number.number = true
		return literal(Value{&number})
	case wire.ArgumentKind_ARGUMENT_KIND_GRAPH:
		return Graph{handle: arg.GetInt(), results: len(arg.GetItems())}
	case wire.ArgumentKind_ARGUMENT_KIND_LIST:
		items := make([]any, len(arg.GetItems()))
		for i, item := range arg.GetItems() {
			items[i] = b.decode(item)
		}
		return items
	default:
		return nil
	}
}

func (c Call) find(name string) *argument {
	if i := slices.IndexFunc(c.args, func(arg argument) bool { return arg.name == name }); i >= 0 {
		return &c.args[i]
	}
	return nil
}

// checkRead fails if the rule passed over an argument, which is how an exporter comes to be silently wrong.
func (c Call) checkRead(defaultsToo bool) {
	for _, arg := range c.args {
		if !arg.read && (arg.given || defaultsToo) {
			outcome.Bug("the rule neither reads nor ignores the argument %q", arg.name)
		}
	}
}
