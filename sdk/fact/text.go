package fact

import (
	"strings"

	"github.com/opdock/opdock/sdk/sym"
)

// String gives the type and dims as people read them: f32[batch,3], i64[], f32[...], seq(f32[?,2]).
func (f *Fact) String() string {
	if f == nil {
		return "?"
	}
	typeName := f.Type.String()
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
