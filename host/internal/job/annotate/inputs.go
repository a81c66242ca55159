package annotate

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// inputDims knows the dim names of a model's inputs. Inference uses no other name of the file's, so that
// it finds the same when it reads the names that it wrote.
type inputDims struct {
	// symbols gives the symbol, or the fixed size, for each name.
	symbols map[string]sym.Expr
	// spelled gives an input's own text for an expression, by its encoding.
	spelled map[string]string
	// fixed reports that the user fixed some dim.
	fixed  bool
	parsed map[string]sym.Expr
}

// nameInputs gives each dim of the inputs a name or a number, in the file's messages too.
func nameInputs(g *onnx.GraphProto, o Options) (*inputDims, error) {
	d := &inputDims{symbols: map[string]sym.Expr{}, spelled: map[string]string{}, parsed: map[string]sym.Expr{}, fixed: len(o.Dims) > 0}
	largest := int64(sym.PosInf)
	if o.IntMax > 0 {
		largest = o.IntMax
	}
	dims := nameAll(g.Input)
	lone := map[string]bool{}
	for _, dim := range dims {
		lone[dim.GetDimParam()] = true
	}
	for _, dim := range dims {
		for _, name := range namesIn(dim.GetDimParam(), lone) {
			d.symbols[name] = sym.VarIn(name, 0, largest)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.Dims)) {
		if _, ok := d.symbols[name]; !ok {
			return nil, diag.Errorf("no input of the model has a dim named %q", name).
				Detailf("the inputs' dims are named: %s", listed(slices.Sorted(maps.Keys(d.symbols))))
		}
		if o.Dims[name] < 0 {
			return nil, diag.Errorf("the dim %q cannot be %d", name, o.Dims[name])
		}
		d.symbols[name] = sym.Int(o.Dims[name])
	}
	for _, dim := range dims {
		text := dim.GetDimParam()
		e := d.parse(text)
		isFixed := func(s sym.Symbol) bool { _, ok := o.Dims[s.Name]; return ok }
		if n, ok := e.Const(); ok && n < 0 {
			return nil, diag.Errorf("the input dim %q would be %d", text, n)
		} else if ok {
			dim.Value = &onnx.TensorShapeProto_Dimension_DimValue{DimValue: n}
		} else if slices.ContainsFunc(sym.Parse(text, nil).Symbols(), isFixed) {
			dim.Value = &onnx.TensorShapeProto_Dimension_DimParam{DimParam: e.String()}
		} else if _, taken := d.spelled[e.Encode()]; !taken && e.String() != text {
			d.spelled[e.Encode()] = text
		}
	}
	return d, nil
}

// nameAll names the dims of tensors that have neither a name nor a size, and returns all that have a name.
// The items of a sequence may differ, so their dims stay as they are.
func nameAll(inputs []*onnx.ValueInfoProto) (named []*onnx.TensorShapeProto_Dimension) {
	taken := map[string]bool{}
	for _, in := range inputs {
		for _, dim := range innerDims(in.Type) {
			taken[dim.GetDimParam()] = true
		}
	}
	for _, in := range inputs {
		for axis, dim := range innerDims(in.Type) {
			if number, ok := dim.Value.(*onnx.TensorShapeProto_Dimension_DimValue); ok && number.DimValue >= 0 {
				continue
			}
			if !isName(dim.GetDimParam()) {
				if in.Type.GetTensorType() == nil {
					continue
				}
				name := identifier(in.GetName()) + "_dim" + strconv.Itoa(axis)
				if taken[name] {
					name += "_" + strconv.Itoa(len(named))
				}
				for taken[name] {
					name += "_"
				}
				taken[name], dim.Value = true, &onnx.TensorShapeProto_Dimension_DimParam{DimParam: name}
			}
			named = append(named, dim)
		}
	}
	return named
}

// isName is false for what converters write to mean that a dim has no name, and for what reads as a number.
func isName(text string) bool {
	_, number := sym.Parse(text, nil).Const()
	return !number && text != "" && text != "None" && text != "*" && !strings.HasPrefix(text, sym.FreshMark)
}

func identifier(name string) string {
	name = strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
			return r
		}
		return '_'
	}, name)
	if name == "" || unicode.IsDigit(rune(name[0])) {
		return "_" + name
	}
	return name
}

// namesIn returns the names in an input's dim. A text such as "batch-size" or "dim-1" is one name,
// unless its words are dims themselves.
func namesIn(text string, lone map[string]bool) []string {
	var names []string
	arithmetic := strings.ContainsAny(text, "+*( ") || strings.Contains(text, "//")
	for _, s := range sym.Parse(text, nil).Symbols() {
		if !lone[s.Name] && !arithmetic {
			return []string{text}
		}
		names = append(names, s.Name)
	}
	return names
}

// parse returns the expression that a dim's text stands for, or sym.Unknown if it has a name that no input has.
func (d *inputDims) parse(text string) sym.Expr {
	if e, ok := d.symbols[text]; ok {
		return e
	}
	e, ok := d.parsed[text]
	if !ok {
		e = sym.Parse(text, func(name string) sym.Expr {
			if s, ok := d.symbols[name]; ok {
				return s
			}
			return sym.Unknown()
		})
		d.parsed[text] = e
	}
	return e
}

// elemType returns the type of what a container holds, or nil for any other type.
func elemType(t *onnx.TypeProto) *onnx.TypeProto {
	switch {
	case t.GetSequenceType() != nil:
		return t.GetSequenceType().ElemType
	case t.GetOptionalType() != nil:
		return t.GetOptionalType().ElemType
	}
	return t.GetMapType().GetValueType()
}

func dimsOf(t *onnx.TypeProto) []*onnx.TensorShapeProto_Dimension {
	return t.GetTensorType().GetShape().GetDim()
}

// innerDims returns the dims of a tensor, or of the tensors in a container.
func innerDims(t *onnx.TypeProto) []*onnx.TensorShapeProto_Dimension {
	for elemType(t) != nil {
		t = elemType(t)
	}
	return dimsOf(t)
}
