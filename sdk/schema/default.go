package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
)

// member is a value of one of PyTorch's enumerations. PyTorch prints it by number and people write it by name.
type member struct {
	spellings string
	value     any
}

var enumerations = map[string][]member{
	"ScalarType": {
		{"0 uint8", dtype.Uint8},
		{"1 int8", dtype.Int8},
		{"2 int16 short", dtype.Int16},
		{"3 int32 int", dtype.Int32},
		{"4 int64 long", dtype.Int64},
		{"5 float16 half", dtype.Float16},
		{"6 float32 float", dtype.Float32},
		{"7 float64 double", dtype.Float64},
		{"9 complex64 cfloat complex", dtype.Complex64},
		{"10 complex128 cdouble", dtype.Complex128},
		{"11 bool", dtype.Bool},
		{"15 bfloat16", dtype.BFloat16},
		{"23 float8_e5m2", dtype.Float8E5M2},
		{"24 float8_e4m3fn", dtype.Float8E4M3FN},
		{"25 float8_e5m2fnuz", dtype.Float8E5M2FNUZ},
		{"26 float8_e4m3fnuz", dtype.Float8E4M3FNUZ},
		{"27 uint16", dtype.Uint16},
		{"28 uint32", dtype.Uint32},
		{"29 uint64", dtype.Uint64},
	},
	"Layout": {{"0 strided", "strided"}},
	"MemoryFormat": {
		{"0 contiguous_format", "contiguous_format"},
		{"1 preserve_format", "preserve_format"},
		{"2 channels_last", "channels_last"},
		{"3 channels_last_3d", "channels_last_3d"},
	},
}

func (a *Arg) parseDefault(text string) (any, error) {
	if text == "None" {
		return nil, nil
	}
	if !a.List {
		return parseLiteral(a.Type, text)
	}
	inner, rest, ok := cutGroup(text, '[', ']')
	items := splitItems(inner)
	if !ok || rest != "" {
		if a.Len == 0 {
			return nil, fmt.Errorf("the default %q must be a list", text)
		}
		items = slices.Repeat([]string{text}, a.Len)
	}
	switch a.Type {
	case "float":
		return parseLiterals[float64](a.Type, items)
	case "str":
		return parseLiterals[string](a.Type, items)
	}
	return parseLiterals[int64](a.Type, items)
}

func parseLiterals[T any](typ string, items []string) ([]T, error) {
	values := make([]T, len(items))
	for i, item := range items {
		v, err := parseLiteral(typ, item)
		if err != nil {
			return nil, err
		}
		switch v {
		case true:
			v = int64(1)
		case false:
			v = int64(0)
		}
		var ok bool
		if values[i], ok = v.(T); !ok {
			return nil, fmt.Errorf("a default list of %s cannot hold %q", typ, item)
		}
	}
	return values, nil
}

func parseLiteral(typ, text string) (any, error) {
	for _, m := range enumerations[typ] {
		if slices.Contains(strings.Fields(m.spellings), text) {
			return m.value, nil
		}
	}
	is := func(types ...string) bool { return slices.Contains(types, typ) }
	if is("bool", "SymBool", "Scalar") && (text == "True" || text == "False") {
		return text == "True", nil
	}
	if is("int") && text == "Mean" {
		return int64(1), nil
	}
	if v, err := strconv.ParseInt(text, 10, 64); err == nil && is("int", "SymInt", "DeviceIndex", "Scalar") {
		return v, nil
	}
	if v, err := strconv.ParseFloat(text, 64); err == nil && is("float", "SymFloat", "Scalar") {
		return v, nil
	}
	if v, ok := unquote(text); ok && is("str", "Device") {
		return v, nil
	}
	return nil, fmt.Errorf("cannot read %q as a default of type %s", text, typ)
}

// unquote reads a Python string. Unlike Go's, it may be in single quotes and may escape either quote.
func unquote(text string) (string, bool) {
	last := len(text) - 1
	if last < 1 || text[0] != text[last] || text[0] != '"' && text[0] != '\'' {
		return "", false
	}
	requote := strings.NewReplacer(`\\`, `\\`, `\'`, `'`, `\"`, `\"`, `"`, `\"`)
	s, err := strconv.Unquote(`"` + requote.Replace(text[1:last]) + `"`)
	return s, err == nil
}
