package main

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// viewRules declares the operators whose results can share memory with an argument, marked in their schemas or not.
var viewRules = slices.Concat(
	viewsOf(backUnchanged, nil, "alias", "data", "detach", "detach_", "pin_memory", "positive", "requires_grad_", "prims::view_of"),
	viewsOf(backConjugated, nil, "_conj", "prims::conj", "conj"),
	viewsOf(backUnchanged, isRealTensor, "conj_physical"),
	viewsOf(backUnchanged, resolvesNothing, "resolve_conj", "resolve_neg"),
	viewsOf(backUnchanged, dropsNothing, "alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout"),
	viewsOf(backUnchanged, convertsNothing, "to", "to_dense", "type_as"),
	viewsOf(backUnchanged, keepsLayout, "contiguous"),
	viewsOf(backUnchanged, keepsSizes, "sum_to_size"),

	viewsOf(backReshaped, nil, "_reshape_alias", "_unsafe_view", "atleast_1d", "atleast_2d", "atleast_3d", "squeeze",
		"squeeze_", "unflatten", "unsqueeze", "unsqueeze_", "view.default", "view_as",
		"prims::collapse_view", "prims::split_dim", "prims::squeeze"),
	viewsOf(backReshaped, reshapesInPlace, "flatten", "reshape", "reshape_as"),
	viewsOf(backReshaped, takesOneDense, "flatten_dense_tensors", "ravel"),
	viewsOf(backReshaped, takesOne, "cartesian_prod"),
	viewsOf(backUnexpanded, nil, "broadcast_tensors", "broadcast_to", "expand", "expand_as", "meshgrid", "prims::broadcast_in_dim"),

	viewsOf(backSwapped, nil, "adjoint", "mH", "mT", "matrix_H", "numpy_T", "swapaxes", "swapaxes_", "swapdims",
		"swapdims_", "t", "t_", "transpose", "transpose_"),
	viewsOf(backPermuted, nil, "permute", "prims::transpose"),
	viewsOf(backMoved, nil, "moveaxis", "movedim"),

	viewsOf(backScattered("aten::slice_scatter"), nil, "slice"),
	viewsOf(backScattered("aten::select_scatter"), nil, "select"),
	viewsOf(backScattered("aten::diagonal_scatter"), nil, "diagonal"),
	viewsOf(backLinalgDiagonal, nil, "linalg_diagonal"),
	viewsOf(backNarrowed, nil, "narrow"),
	partsOf(backUnbound, "unbind"),
	partsOf(backSplit, "chunk", "dsplit.int", "hsplit.int", "split", "split_with_sizes", "tensor_split.sections", "unsafe_chunk",
		"unsafe_split", "unsafe_split_with_sizes", "vsplit.int"),
	// Parts cut at indices overlap if those do not ascend.
	viewsOf(backSplit, nil, "dsplit.array", "hsplit.array", "tensor_split.indices", "tensor_split.tensor_indices_or_sections", "vsplit.array"),

	viewsOf(backByPosition, hidesNoOverlap, "unfold"),
	viewsOf(backStrided, staysInside, "as_strided", "as_strided_"),
	viewsOf(backByPosition, sumsNothing, "einsum"),
	viewsOf(backRetyped, nil, "view.dtype"),
)

type writeBack = func(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value

// viewsOf makes a rule for each operator, in aten unless it says otherwise. With aliases nil they never copy.
func viewsOf(back writeBack, aliases func(*lower.Builder, lower.Call) bool, ops ...string) []sdk.Rule {
	rules := make([]sdk.Rule, len(ops))
	for i, op := range ops {
		if !strings.Contains(op, "::") {
			op = "aten::" + op
		}
		rules[i] = sdk.View(op, back).MayCopy(aliases).Complex()
	}
	return rules
}

// partsOf is viewsOf for operators whose results never share an element.
func partsOf(back writeBack, ops ...string) []sdk.Rule {
	rules := viewsOf(back, nil, ops...)
	for i, rule := range rules {
		rules[i] = rule.Disjoint()
	}
	return rules
}

// viewedTensor is the first argument or, if that is a list, its item for the result in question.
func viewedTensor(c lower.Call) lower.Value {
	name := c.Arg(0)
	if c.Name() == "aten::einsum" {
		name = "tensors"
	}
	tensors := c.Tensors(name)
	return tensors[min(c.View(), len(tensors)-1)]
}

func backUnchanged(_ *lower.Builder, _ lower.Call, updated lower.Value) lower.Value { return updated }

func backConjugated(b *lower.Builder, _ lower.Call, updated lower.Value) lower.Value {
	return cplx.Of(b, updated).Conj().Value()
}

func backReshaped(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	return cplx.Of(b, updated).Reshape(viewedTensor(c).Dims()...).Value()
}

func backUnexpanded(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	if viewedTensor(c).Count().Eq(updated.Count()) != sym.Yes {
		b.Decline("several elements of an expanded tensor are one place in memory; clone() it before writing to it")
	}
	return backReshaped(b, c, updated)
}

// backSwapped serves the views that are their own inverse.
func backSwapped(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	return b.Call(c.Name()+"."+c.Overload(), updated, c.Args("self"))
}

func backPermuted(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	inverse := make([]int, updated.Rank())
	for i, axis := range c.Axes(c.Arg(1), updated.Rank()) {
		inverse[axis] = i
	}
	return b.Call("aten::permute", updated, inverse)
}

func backMoved(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	return b.Call("aten::movedim.intlist", updated, c.Ints("destination"), c.Ints("source"))
}

// backScattered serves a view whose counterpart takes the new value and then the same arguments.
func backScattered(op string) writeBack {
	return func(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
		return b.Call(op, c.Tensor("self"), updated, c.Args("self"))
	}
}

func backLinalgDiagonal(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	return b.Call("aten::diagonal_scatter", c.Tensor("A"), updated, c.Int("offset"), c.Int("dim1"), c.Int("dim2"))
}

func backNarrowed(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	x := c.Tensor("self")
	axis := c.Axis("dim", x.Rank())
	start := lower.FromStart(c.Size("start"), x.Dim(axis))
	return b.Call("aten::slice_scatter", x, updated, axis, start, start.Add(c.Size("length")))
}

func backUnbound(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	return b.Call("aten::select_scatter", c.Tensor("self"), updated, c.Int("dim"), c.View())
}

// backSplit serves the operators that cut a tensor into consecutive parts. Their second argument says how.
func backSplit(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	x, how, part := c.Tensor("self"), c.Arg(1), int64(c.View())
	var axis int
	switch c.Name() {
	case "aten::vsplit":
	case "aten::hsplit":
		axis = min(1, x.Rank()-1)
	case "aten::dsplit":
		axis = 2
	default:
		axis = c.Axis("dim", x.Rank())
	}
	var start sym.Expr
	switch dim := x.Dim(axis); {
	case how == "tensor_indices_or_sections":
		b.Decline("where its parts start depends on a tensor")
	case how == "indices":
		bounds := slices.Concat(sym.Ints(0), c.Sizes(how), []sym.Expr{dim})
		return b.Call("aten::slice_scatter", x, updated, axis, bounds[part], bounds[part+1])
	case how == "sections": // the first parts take one more each, until the remainder is used up
		start = dim.FloorDiv(c.Size(how)).MulInt(part).Add(sym.Min(sym.Int(part), dim.Mod(c.Size(how))))
	case how == "chunks":
		start = dim.CeilDiv(c.Size(how)).MulInt(part)
	case how == "split_sizes" || c.Overload() == "sizes":
		start = sym.Sum(c.Sizes(how)[:part]...)
	default:
		start = c.Size(how).MulInt(part)
	}
	return b.Call("aten::slice_scatter", x, updated, axis, start, start.Add(updated.Dim(axis)))
}

// backByPosition takes the same view of a tensor of positions, and so learns where each element belongs.
// It holds for any view with one result whose elements are distinct.
func backByPosition(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	x := viewedTensor(c)
	positions, args := b.Reshape(b.Iota(x.Count()), x.Dims()...), c.Args()
	if c.Has("tensors") {
		args["tensors"] = []lower.Value{positions}
	} else {
		args["self"] = positions
	}
	return putAt(b, x, b.Call(c.Name()+"."+c.Overload(), args), updated)
}

// backStrided relies on staysInside: the viewed tensor lies in memory in row-major order.
func backStrided(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	var offset sym.Expr
	if c.Has("storage_offset") {
		offset = c.Size("storage_offset")
	}
	positions, _ := stridedPositions(b, c.Sizes("size"), c.Sizes("stride"), offset)
	return putAt(b, c.Tensor("self"), positions, updated)
}

func backRetyped(b *lower.Builder, c lower.Call, updated lower.Value) lower.Value {
	return b.Call("aten::view.dtype", updated, c.Tensor("self").Type())
}
