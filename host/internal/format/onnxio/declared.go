package onnxio

import (
	"cmp"
	"iter"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// declare adds what info says to what was declared of v before.
func (l *linker) declare(v *graph.Value, info *onnx.ValueInfoProto) error {
	declared, ok := l.declared[info.Type]
	if !ok {
		declared = Declared(info.Type, l.dim)
		l.declared[info.Type] = declared
	}
	for f := declared; f != nil; f = f.Elem {
		if len(f.Dims) > fact.MaxRank {
			return rankError(v.Name, len(f.Dims))
		}
	}
	if l.editing && v.Source == nil {
		v.Source = &graph.Source{Info: info}
	}
	if v.Declared == nil {
		v.Declared = declared
	} else {
		v.Declared = v.Declared.Fill(declared, nil)
	}
	return nil
}

func rankError(name string, rank int) error {
	return diag.Errorf("%q has rank %d, above the limit of %d", name, rank, fact.MaxRank)
}

// Declared returns the fact that a type states, or nil for a type that facts do not describe.
// The function dim is as for Read.
func Declared(t *onnx.TypeProto, dim func(text string) sym.Expr) *fact.Fact {
	container := func(kind fact.Kind, elem *onnx.TypeProto) *fact.Fact {
		return &fact.Fact{Kind: kind, Length: sym.Unknown(), Elem: (&fact.Fact{}).Fill(Declared(elem, dim), nil)}
	}
	switch v := t.GetValue().(type) {
	case *onnx.TypeProto_TensorType:
		f := fact.Unranked(known(v.TensorType.GetElemType()))
		f.Ranked = v.TensorType.GetShape() != nil
		dims := v.TensorType.GetShape().GetDim()
		f.Dims = make([]sym.Expr, len(dims))
		for i, d := range dims {
			f.Dims[i] = declaredDim(d, dim)
		}
		return f
	case *onnx.TypeProto_SequenceType:
		return container(fact.KindSequence, v.SequenceType.GetElemType())
	case *onnx.TypeProto_OptionalType:
		return container(fact.KindOptional, v.OptionalType.GetElemType())
	case *onnx.TypeProto_MapType:
		f := container(fact.KindMap, v.MapType.GetValueType())
		f.Type, f.Length = known(v.MapType.GetKeyType()), sym.Expr{}
		return f
	}
	return nil
}

func declaredDim(d *onnx.TensorShapeProto_Dimension, dim func(string) sym.Expr) sym.Expr {
	e := sym.Unknown()
	if number, ok := d.GetValue().(*onnx.TensorShapeProto_Dimension_DimValue); ok {
		e = sym.Int(number.DimValue)
	} else if text := d.GetDimParam(); text != "" {
		e = dim(text)
	}
	if n, ok := e.Const(); ok && n < 0 {
		return sym.Unknown()
	}
	return e
}

func known(elemType int32) dtype.Type {
	if t := dtype.Type(elemType); t.Valid() {
		return t
	}
	return dtype.Unknown
}

// ElemType returns the type of what a container holds, or nil for any other type.
func ElemType(t *onnx.TypeProto) *onnx.TypeProto {
	return cmp.Or(t.GetSequenceType().GetElemType(), t.GetOptionalType().GetElemType(), t.GetMapType().GetValueType())
}

// PairDims yields each dim that a type declares, with the one that a fact has in its place. It looks inside
// containers, and yields nothing if the ranks differ.
func PairDims(t *onnx.TypeProto, f *fact.Fact) iter.Seq2[*onnx.TensorShapeProto_Dimension, sym.Expr] {
	for f != nil && f.Elem != nil {
		t, f = ElemType(t), f.Elem
	}
	return func(yield func(*onnx.TensorShapeProto_Dimension, sym.Expr) bool) {
		dims := t.GetTensorType().GetShape().GetDim()
		if f == nil || len(f.Dims) != len(dims) {
			return
		}
		for i, dim := range dims {
			if !yield(dim, f.Dims[i]) {
				return
			}
		}
	}
}
