package lower

import (
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Named gives arguments of a PyTorch operator by name.
type Named map[string]any

// Call computes another PyTorch operator, by whichever rule of whichever plugin serves it. op has its overload,
// unless that is the default: "aten::add.Tensor", "aten::flip". If no rule can, this rule declines with their reasons.
//
// The arguments are in the schema's order, followed by any Named. Each is an operand, nil, a string,
// a dtype.Type, or a slice of Values, ints, floats, bools or sym.Exprs.
//
// A rule is never asked from within itself, so an override that calls its own operator reaches the next rule in line.
func (b *Builder) Call(op string, args ...any) Value { return b.CallN(1, op, args...)[0] }

// CallN is Call for the first n results of an operator, or for one that returns a list of n tensors.
func (b *Builder) CallN(n int, op string, args ...any) []Value {
	if !strings.Contains(op, ".") {
		op += ".default"
	}
	call := &wire.Call{Op: op, Results: int32(n)}
	if signature := schema.Torch(op); signature != nil {
		for i := n; i < len(signature.Returns); i++ {
			call.Results, call.Unused = int32(i+1), append(call.Unused, int32(i))
		}
	}
	var inputs []Value
	for _, arg := range args {
		named, ok := arg.(Named)
		if !ok {
			call.Arguments = append(call.Arguments, b.encode(arg, &inputs))
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(named)) {
			encoded := b.encode(named[name], &inputs)
			encoded.Name = name
			call.Arguments = append(call.Arguments, encoded)
		}
	}
	return b.emit(&wire.Step{Kind: &wire.Step_Call{Call: call}}, inputs, int(call.GetResults()))[:n]
}

// encode returns the wire form of an argument, and adds the values in it to inputs.
func (b *Builder) encode(arg any, inputs *[]Value) *wire.Argument {
	switch x := arg.(type) {
	case nil:
		return &wire.Argument{}
	case int:
		return b.encode(int64(x), inputs)
	case int64:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_INT, Int: x}
	case float64:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_FLOAT, Float: x}
	case bool:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_BOOL, Int: oneIf(x)}
	case string:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_STRING, Text: x}
	case dtype.Type:
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_TYPE, Int: int64(x)}
	case sym.Expr:
		return b.encode(b.Size(x), inputs)
	case Value:
		return b.encodeValue(x, inputs)
	case []any:
		return encodeList(b, x, inputs)
	case []Value:
		return encodeList(b, x, inputs)
	case []int:
		return encodeList(b, x, inputs)
	case []float64:
		return encodeList(b, x, inputs)
	case []bool:
		return encodeList(b, x, inputs)
	case []sym.Expr:
		return encodeList(b, x, inputs)
	}
	outcome.Bug("a %T cannot be an argument of a PyTorch operator", arg)
	return nil
}

func (b *Builder) encodeValue(v Value, inputs *[]Value) *wire.Argument {
	if v.IsNone() {
		return &wire.Argument{}
	}
	if v.number && v.parts != nil {
		re, _ := v.parts[0].Const()
		im, _ := v.parts[1].Const()
		return &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_COMPLEX, Float: re, Imaginary: im}
	}
	if _, constant := constTensor(v); constant && v.number {
		return b.encode(literal(v), inputs)
	}
	arg := &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_TENSOR, Int: int64(len(*inputs))}
	if v.number {
		arg.Kind = wire.ArgumentKind_ARGUMENT_KIND_NUMBER
	}
	*inputs = append(*inputs, v)
	return arg
}

func encodeList[T any](b *Builder, items []T, inputs *[]Value) *wire.Argument {
	list := &wire.Argument{Kind: wire.ArgumentKind_ARGUMENT_KIND_LIST}
	for _, item := range items {
		list.Items = append(list.Items, b.encode(item, inputs))
	}
	return list
}

// literal returns a number as an int64, a float64 or a bool if it is known, and otherwise as it is.
func literal(number Value) any {
	x, known := number.Const()
	switch {
	case !known:
		return number
	case number.Type() == dtype.Bool:
		return x != 0
	case number.Type().IsFloat():
		return x
	default:
		n, _ := number.Fact().Ints[0].Const()
		return n
	}
}
