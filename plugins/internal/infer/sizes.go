package infer

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Sizes returns the elements of an input that holds dims. If their number is unknown, the rule ends.
func Sizes(n *shape.Node, in shape.Input) []sym.Expr {
	return SizesOf(n, in, len(in.Elements()))
}

// SizesOf is like Sizes for an input that must hold count dims. Those that are unknown are not negative.
func SizesOf(n *shape.Node, in shape.Input, count int) []sym.Expr {
	sizes := in.ElementsOf(count)
	if len(in.Fact().Ints) == 0 {
		return n.FreshDims(count)
	}
	for _, size := range sizes {
		if v, ok := size.Const(); ok && v < 0 {
			n.Invalid("%s holds the negative size %d", in, v)
		}
	}
	return sizes
}

// Size is like Sizes for an input that holds one dim.
func Size(n *shape.Node, in shape.Input) sym.Expr { return SizesOf(n, in, 1)[0] }

// Divided returns d / parts for a dim that the operator needs to be a multiple of parts.
func Divided(n *shape.Node, d, parts sym.Expr) sym.Expr {
	if v, ok := sym.Consts([]sym.Expr{d, parts}); ok && (v[1] <= 0 || v[0]%v[1] != 0) {
		n.Invalid("dim %d must be a multiple of %d", v[0], v[1])
	}
	return d.FloorDiv(parts)
}

// Dim returns e as a dim. Arithmetic on elements that nobody knows says no more than one fresh symbol does,
// and hides that a dim is never negative.
func Dim(n *shape.Node, e sym.Expr) sym.Expr {
	if e.HasFresh() && slices.ContainsFunc(e.Symbols(), func(s sym.Symbol) bool { return s.Fresh() && s.Min < 0 }) {
		return n.Fresh()
	}
	return e
}

// Agreed returns a dim as ONNX Runtime computes it, unless ONNX's own inference gives another number. The dim then
// depends on the runtime, and a file that stated ONNX Runtime's would fail ONNX's checker.
func Agreed(n *shape.Node, runtime, standard sym.Expr) sym.Expr {
	if v, ok := sym.Consts([]sym.Expr{runtime, standard}); ok && n.FromFile() && v[0] != v[1] && v[0] >= 0 {
		return n.FreshIn(max(min(v[0], v[1]), 0), max(v[0], v[1]))
	}
	return runtime
}

// ConcatDims returns the dims of tensors of one rank joined along an axis. As in ONNX Runtime, the other
// dims of an empty part do not have to match.
func ConcatDims(n *shape.Node, parts [][]sym.Expr, axis int) []sym.Expr {
	filled := func(dims []sym.Expr) bool { return !dims[axis].Is(0) }
	reference := slices.IndexFunc(parts, func(dims []sym.Expr) bool { return dims[axis].Eq(sym.Int(0)) == sym.No })
	// If any part may be empty, the last is the safest to take the other dims from: an empty cache comes first.
	for i := len(parts) - 1; reference < 0; i-- {
		if filled(parts[i]) || i == 0 {
			reference = i
		}
	}
	dims := slices.Clone(parts[reference])
	dims[axis] = sym.Int(0)
	for _, part := range parts {
		for i, d := range part {
			if i == axis {
				dims[i] = fold.Rejoin(dims[i].Add(d))
			} else if filled(part) {
				dims[i] = n.Same(dims[i], d)
			}
		}
	}
	return dims
}
