package pt2

import (
	"cmp"
	"strings"
	"sync"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// standIn is the size that layouts assume for a data-dependent dim. Any size above 1 gives the same aliasing.
const standIn = 7

func (m *tensorMeta) elementType() (dtype.Type, *diag.Diagnostic) {
	t, refused := elementType(m.scalarType)
	switch {
	case refused != "":
		return t, diag.Errorf("cannot export a tensor whose element type is %s", refused)
	case m.layout != stridedLayout:
		return t, diag.Errorf("cannot export a tensor with the %s layout", layoutName(m.layout)).Tryf("a dense tensor: to_dense()")
	}
	return t, nil
}

// parse reads a size. Its symbols have PyTorch's names and ranges.
func (r *reader) parse(s size) *formula.Formula {
	if s.expr == "" {
		return formula.Int(sym.Int(s.value))
	}
	return cmp.Or(formula.Parse(s.expr, formula.Names{Symbol: r.symbol}), formula.Int(sym.Unknown()))
}

// formula parses the expression of a size, once. It is unknown for a size that has none.
func (r *reader) formula(s size) *formula.Formula {
	f, ok := r.formulas[s.expr]
	if !ok {
		if f = formula.Int(sym.Unknown()); s.expr != "" {
			f = r.parse(s)
		}
		r.formulas[s.expr] = f
	}
	return f
}

func (r *reader) symbol(name string) sym.Expr {
	limits, ok := r.doc.ranges[name]
	if !ok {
		limits = [2]int64{sym.NegInf, sym.PosInf}
	}
	return sym.VarIn(name, limits[0], limits[1])
}

// dim gives a size over the final dims. While the inputs are being read, it gives it over PyTorch's symbols.
func (r *reader) dim(s size) sym.Expr {
	if s.expr == "" {
		return sym.Int(s.value)
	}
	if r.dims == nil {
		e := r.formula(s).Size(nil)
		r.noteExample(e, s)
		return e
	}
	e, ok := r.sizes[s.expr]
	if !ok {
		e = r.formula(s).Size(r.final)
		r.sizes[s.expr] = e
	}
	return e
}

// final gives one of PyTorch's symbols in terms of the final dims.
func (r *reader) final(symbol sym.Symbol) (sym.Expr, bool) {
	if e, ok := r.dims.Of(symbol); ok {
		return e, true
	}
	if strings.HasPrefix(symbol.Name, "u") {
		return sym.VarIn(sym.FreshMark+symbol.Name, symbol.Min, sym.PosInf), true
	}
	return sym.Unknown(), true
}

// noteExample solves e = s.value, where e is a symbol or a derived dim: factor*symbol + offset.
func (r *reader) noteExample(e sym.Expr, s size) {
	if symbol, factor, offset, ok := program.Linear(e); ok && s.hinted {
		r.examples[symbol.Name] = (s.value - offset) / factor
	}
}

// value makes the value that a graph defines under this name.
func (r *reader) value(g *rawGraph, name string) (*program.Value, *diag.Diagnostic) {
	v := &program.Value{Name: name}
	if m := g.tensors[name]; m != nil {
		if v.Recorded, v.Layout = m.fact, r.layout(m); m.fact != nil {
			return v, nil
		}
		t, refused := m.elementType()
		if refused != nil {
			return nil, refused
		}
		dims := make([]sym.Expr, len(m.sizes))
		for i, s := range m.sizes {
			dims[i] = r.dim(s)
		}
		if v.Recorded = fact.Tensor(t, dims...); r.dims != nil {
			m.fact = v.Recorded
		}
		return v, nil
	}
	number, ok := g.numbers[name]
	if !ok {
		return nil, r.archive.damaged("the value %s has no type", name)
	}
	v.Number, v.Recorded = true, fact.Tensor(numberType(number.kind))
	if number.kind == kindInt {
		if e := r.dim(number.size); !e.IsUnknown() {
			v.Recorded = fact.Scalar(e)
		}
	}
	return v, nil
}

func numberType(kind wire.ArgumentKind) dtype.Type {
	switch kind {
	case kindFloat:
		return dtype.Float64
	case kindBool:
		return dtype.Bool
	default:
		return dtype.Int64
	}
}

// literal makes the constant for an INT, FLOAT or BOOL argument.
func literal(a *wire.Argument) (*program.Value, error) {
	data := weights.FromInts(numberType(a.GetKind()), nil, []int64{a.GetInt()})
	if a.GetKind() == kindFloat {
		data = weights.FromFloats(dtype.Float64, nil, []float64{a.GetFloat()})
	}
	recorded, err := data.Fact()
	return &program.Value{Recorded: recorded, Number: true, Data: data}, err
}

// layout returns a function to call once the dims are final. Calls may be concurrent, so it keeps clear of the caches.
func (r *reader) layout(m *tensorMeta) func() *wire.Layout {
	if m.inMemory == nil {
		m.inMemory = sync.OnceValue(func() *wire.Layout {
			layout := &wire.Layout{Recorded: len(m.strides) == len(m.sizes)}
			read := func(sizes ...size) (examples []int64, dynamic []string) {
				for _, s := range sizes {
					example, ok := r.atExamples(s)
					examples, layout.Recorded = append(examples, example), layout.GetRecorded() && ok
					dynamic = append(dynamic, r.parse(s).Size(r.final).Encode())
				}
				return examples, dynamic
			}
			layout.Sizes, layout.DynamicSizes = read(m.sizes...)
			layout.Strides, layout.DynamicStrides = read(m.strides...)
			offset, _ := read(m.offset)
			layout.Offset = offset[0]
			return layout
		})
	}
	return m.inMemory
}

// atExamples gives a size at the examples, and reports whether that is known.
func (r *reader) atExamples(s size) (int64, bool) {
	if s.expr == "" || s.hinted {
		return s.value, true
	}
	return r.parse(s).Size(func(symbol sym.Symbol) (sym.Expr, bool) {
		if e, ok := r.example(symbol); ok {
			return e, true
		}
		return sym.Int(min(max(standIn, symbol.Min), symbol.Max)), true
	}).Const()
}
