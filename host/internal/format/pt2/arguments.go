package pt2

import (
	"errors"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	kindNone   = wire.ArgumentKind_ARGUMENT_KIND_NONE
	kindInt    = wire.ArgumentKind_ARGUMENT_KIND_INT
	kindFloat  = wire.ArgumentKind_ARGUMENT_KIND_FLOAT
	kindBool   = wire.ArgumentKind_ARGUMENT_KIND_BOOL
	kindString = wire.ArgumentKind_ARGUMENT_KIND_STRING
	kindType   = wire.ArgumentKind_ARGUMENT_KIND_TYPE
	kindTensor = wire.ArgumentKind_ARGUMENT_KIND_TENSOR
	kindNumber = wire.ArgumentKind_ARGUMENT_KIND_NUMBER
	kindList   = wire.ArgumentKind_ARGUMENT_KIND_LIST
	kindGraph  = wire.ArgumentKind_ARGUMENT_KIND_GRAPH
	// kindRefused never leaves this package. Its text says what the argument is.
	kindRefused wire.ArgumentKind = -1
	// kindHuge never leaves it either. It is an integer outside the range of int64, with its digits and its nearest float.
	kindHuge wire.ArgumentKind = -2
)

const stridedLayout = 7

// elementType gives the type with this number in the file or, failing that, what kind of type it is.
func elementType(number int64) (t dtype.Type, refused string) {
	types := [...]dtype.Type{
		1: dtype.Uint8, 2: dtype.Int8, 3: dtype.Int16, 4: dtype.Int32, 5: dtype.Int64,
		6: dtype.Float16, 7: dtype.Float32, 8: dtype.Float64, 10: dtype.Complex64, 11: dtype.Complex128,
		12: dtype.Bool, 13: dtype.BFloat16, 28: dtype.Uint16,
		29: dtype.Float8E4M3FN, 30: dtype.Float8E5M2, 31: dtype.Float8E4M3FNUZ, 32: dtype.Float8E5M2FNUZ,
		33: dtype.Float8E8M0, 34: dtype.Uint32, 35: dtype.Uint64,
	}
	switch {
	case number == 9:
		return dtype.Unknown, "complex32"
	case number < 0 || number >= int64(len(types)) || types[number] == dtype.Unknown:
		return dtype.Unknown, "unknown (number " + strconv.FormatInt(number, 10) + ")"
	}
	return types[number], ""
}

func layoutName(number int64) string {
	return enumName(number, "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "mkldnn", "strided")
}

func enumName(number int64, names ...string) string {
	if number < 1 || number > int64(len(names)) {
		return "unknown"
	}
	return names[number-1]
}

func (d *decoder) arguments(n *rawNode) (args []*wire.Argument) {
	for range d.items() {
		a := &wire.Argument{}
		d.union(a, n)
		args = append(args, a)
	}
	return args
}

func (d *decoder) namedArgument(n *rawNode) *wire.Argument {
	a := &wire.Argument{}
	for key := range d.fields() {
		switch key {
		case "name":
			a.Name = d.string()
		case "arg":
			d.union(a, n)
		default:
			d.skip()
		}
	}
	return a
}

// union reads an object whose one key tells what its value is.
func (d *decoder) union(a *wire.Argument, n *rawNode) {
	for key := range d.fields() {
		d.argument(a, key, n)
	}
}

func (d *decoder) argument(a *wire.Argument, tag string, n *rawNode) {
	switch tag {
	case "as_tensor":
		a.Kind = kindTensor
		d.field("name", func() { a.Text = d.string() })
	case "as_name":
		a.Kind, a.Text = kindNumber, d.string()
	case "as_int":
		d.integer(a)
	case "as_float":
		a.Kind, a.Float = kindFloat, d.float()
	case "as_complex":
		a.Kind = wire.ArgumentKind_ARGUMENT_KIND_COMPLEX
		for part := range d.fields() {
			if part == "real" {
				a.Float = d.float()
			} else {
				a.Imaginary = d.float()
			}
		}
	case "as_bool":
		if a.Kind = kindBool; d.bool() {
			a.Int = 1
		}
	case "as_none":
		d.skip()
	case "as_string", "as_operator":
		a.Kind, a.Text = kindString, d.string()
	case "as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor":
		d.union(a, n)
	case "as_scalar_type":
		t, refused := elementType(d.int())
		if a.Kind, a.Int = kindType, int64(t); refused != "" {
			a.Kind, a.Text = kindRefused, "an element type that is "+refused
		}
	case "as_layout":
		a.Kind, a.Text = kindString, layoutName(d.int())
	case "as_memory_format":
		a.Kind, a.Text = kindString, enumName(d.int(), "contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
	case "as_device":
		a.Kind = kindString
		d.field("type", func() { a.Text = d.string() })
	case "as_graph":
		a.Kind, a.Int = kindRefused, int64(len(n.graphs))
		d.field("graph", func() { a.Kind, n.graphs = kindGraph, append(n.graphs, d.graph()) })
	case "as_tensors", "as_ints", "as_floats", "as_bools", "as_strings",
		"as_sym_ints", "as_sym_floats", "as_sym_bools", "as_optional_tensors":
		d.list(a, strings.TrimSuffix(tag, "s"), n)
	case "as_nested_tensors":
		d.list(a, "as_tensors", n)
	case "as_int_lists":
		d.list(a, "as_ints", n)
	case "as_float_lists":
		d.list(a, "as_floats", n)
	default:
		d.skip()
		a.Kind, a.Text = kindRefused, describeTag(tag)
	}
}

func (d *decoder) integer(a *wire.Argument) {
	digits := string(d.skip())
	var err error
	a.Kind = kindInt
	if a.Int, err = strconv.ParseInt(digits, 10, 64); errors.Is(err, strconv.ErrRange) {
		a.Kind, a.Int, a.Text = kindHuge, 0, digits
		a.Float, _ = strconv.ParseFloat(digits, 64) // they are digits, and too many give infinity
	} else if err != nil {
		d.expected("an integer")
	}
}

func (d *decoder) list(a *wire.Argument, tag string, n *rawNode) {
	a.Kind, a.Items = kindList, make([]*wire.Argument, 0, 4)
	for range d.items() {
		item := &wire.Argument{}
		d.argument(item, tag, n)
		a.Items = append(a.Items, item)
	}
}

func describeTag(tag string) string {
	switch tag {
	case "as_custom_obj":
		return "an object of a custom class"
	case "as_string_to_argument":
		return "a dictionary"
	}
	return "a value of an unknown kind (" + tag + ")"
}

// flatten appends the arguments, with the items of a list in its place.
func flatten(flat, args []*wire.Argument) []*wire.Argument {
	for _, a := range args {
		if a.GetKind() == kindList {
			flat = flatten(flat, a.GetItems())
		} else {
			flat = append(flat, a)
		}
	}
	return flat
}

// operatorName turns a node's target into the name that rules go by.
func operatorName(target string) string {
	if rest, ok := strings.CutPrefix(target, "torch.ops."); ok {
		target = rest
	} else if strings.HasPrefix(target, "_operator.") {
		target = target[1:]
	}
	return strings.Replace(target, ".", "::", 1)
}
