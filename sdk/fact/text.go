package fact

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

// String gives the type and dims as people read them: f32[batch,3], i64[], f32[...], seq(f32[?,2]).
func (f *Fact) String() string {
	if f == nil {
		return "?"
	}
	typeName := "?"
	if f.Type != dtype.Unknown {
		typeName = f.Type.String()
	}
	switch f.Kind {
	case KindTensor:
		if !f.Ranked {
			return typeName + "[...]"
		}
		return typeName + FormatDims(f.Dims)
	case KindSequence:
		return "seq(" + f.Elem.String() + ")"
	case KindOptional:
		return "optional(" + f.Elem.String() + ")"
	case KindMap:
		return "map(" + typeName + "," + f.Elem.String() + ")"
	default:
		return "?"
	}
}

// FormatDims gives dims in brackets, with ? for one that has no name.
func FormatDims(dims []sym.Expr) string {
	parts := make([]string, len(dims))
	for i, d := range dims {
		if d.IsUnknown() || d.HasFresh() {
			parts[i] = "?"
		} else {
			parts[i] = d.String()
		}
	}
	return "[" + strings.Join(parts, ",") + "]"
}

// AppendKey appends bytes that are equal for two facts exactly if the facts are. f may be nil.
func (f *Fact) AppendKey(key []byte) []byte {
	if f == nil {
		return append(key, '-')
	}
	key = append(key, byte(f.Kind), byte(f.Type))
	if f.Ranked {
		key = appendExprs(append(key, '['), f.Dims...)
	}
	if f.NoZeros {
		key = append(key, '!')
	}
	key = appendExprs(append(key, '='), f.Ints...)
	for _, r := range f.Reals {
		key = binary.LittleEndian.AppendUint64(append(key, 'r'), math.Float64bits(r.Value))
		key = appendExprs(strconv.AppendInt(key, r.Den, 10), r.Num)
	}
	if f.Kind > KindTensor {
		key = f.Elem.AppendKey(appendExprs(append(key, '#'), f.Length))
		for _, item := range f.Items {
			key = item.AppendKey(append(key, 'i'))
		}
	}
	return append(key, ']')
}

func appendExprs(key []byte, exprs ...sym.Expr) []byte {
	for _, e := range exprs {
		key = append(key, 0)
		if !e.IsUnknown() {
			key = e.AppendEncoded(key)
		}
		key = append(key, 0)
	}
	return key
}
