package pt2

import (
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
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
	case refused == "complex":
		return t, diag.Errorf("cannot export a complex tensor").Tryf("keep the real and the imaginary parts in real tensors")
	case refused != "":
		return t, diag.Errorf("cannot export a tensor whose element type is %s", refused)
	case m.layout != stridedLayout:
		return t, diag.Errorf("cannot export a tensor with the %s layout", layoutName(m.layout)).Tryf("a dense tensor: to_dense()")
	}
	return t, nil
}

// formula parses a size, once. Its symbols have PyTorch's names and ranges.
func (r *reader) formula(s size) *program.Formula {
	f, ok := r.formulas[s.expr]
	if !ok {
		if f = (parser{symbol: r.symbol}).parse(s.expr); f == nil {
			f = program.IntFormula(sym.Unknown())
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
		e := r.formula(s).Int(func(sym.Symbol) (sym.Expr, bool) { return sym.Expr{}, false })
		r.noteExample(e, s)
		return e
	}
	e, ok := r.sizes[s.expr]
	if !ok {
		e = r.formula(s).Int(func(symbol sym.Symbol) (sym.Expr, bool) {
			if e, ok := r.dims.Of(symbol); ok {
				return e, true
			}
			if strings.HasPrefix(symbol.Name, "u") {
				return sym.VarIn(sym.FreshMark+symbol.Name, symbol.Min, sym.PosInf), true
			}
			return sym.Unknown(), true
		})
		r.sizes[s.expr] = e
	}
	return e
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

func (r *reader) layout(m *tensorMeta) func() *wire.Layout {
	if m.inMemory == nil {
		m.inMemory = func() *wire.Layout {
			layout := &wire.Layout{Recorded: len(m.strides) == len(m.sizes)}
			at := func(s size) int64 {
				n, ok := r.exampleSize(s)
				layout.Recorded = layout.GetRecorded() && ok
				return n
			}
			for _, s := range m.sizes {
				layout.Sizes = append(layout.Sizes, at(s))
			}
			for _, s := range m.strides {
				layout.Strides = append(layout.Strides, at(s))
			}
			layout.Offset = at(m.offset)
			return layout
		}
	}
	return m.inMemory
}

func (r *reader) exampleSize(s size) (int64, bool) {
	if s.hinted || s.expr == "" {
		return s.value, true
	}
	f := parser{symbol: r.symbol}.parse(s.expr) // not through the cache, so that layouts are safe for concurrent use
	if f == nil {
		return 0, false
	}
	return f.Int(func(symbol sym.Symbol) (sym.Expr, bool) {
		if e, ok := r.example(symbol); ok {
			return e, true
		}
		return sym.Int(min(max(standIn, symbol.Min), symbol.Max)), true
	}).Const()
}
