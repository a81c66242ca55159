package complexrules

import (
	"maps"
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// linear has the operators that move, copy or add elements, and so act on each part alone.
func linear() []sdk.Rule {
	return slices.Concat(
		rules(partwise(0), `view.default view_copy.default reshape _unsafe_view _reshape_copy _reshape_alias view_as reshape_as ravel
			flatten unflatten squeeze squeeze_ squeeze_copy unsqueeze unsqueeze_copy atleast_1d atleast_2d atleast_3d
			permute permute_copy transpose transpose_copy swapaxes swapdims t t_copy numpy_T mT movedim moveaxis
			pixel_shuffle pixel_unshuffle channel_shuffle flip fliplr flipud rot90 roll fft_fftshift fft_ifftshift
			slice slice_copy narrow narrow_copy select select_copy unfold unfold_copy im2col col2im
			split split_copy split_with_sizes split_with_sizes_copy unsafe_split unsafe_split_with_sizes chunk unsafe_chunk
			tensor_split hsplit vsplit dsplit unbind unbind_copy
			cat concat concatenate stack hstack vstack row_stack dstack column_stack block_diag _chunk_cat
			expand expand_as expand_copy broadcast_to repeat tile repeat_interleave meshgrid cartesian_prod combinations
			diag diag_embed diagflat diagonal diagonal_copy linalg_diagonal tril triu trace
			index _unsafe_index index_select gather take take_along_dim masked_select embedding
			reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d _pad_circular
			sum sum_to_size mean cumsum neg negative positive nan_to_num
			sym_size size sym_numel numel
			zeros_like new_zeros zero empty_like new_empty new_empty_strided scalar_tensor`),
		rules(partwise(), "zeros empty empty_strided empty_permuted"),
		rules(partwise(0, 1), "copy slice_scatter select_scatter diagonal_scatter fill full_like linspace"),
		rules(partwise(0, 2), "masked_fill masked_scatter index_put _unsafe_index_put put constant_pad_nd pad_sequence new_full"),
		rules(partwise(0, 3), "index_copy index_fill scatter_add scatter.src scatter.value pad _unsafe_masked_index _unsafe_masked_index_put_accumulate"),
		rules(partwise(0, 3, 4), "diff"),
		rules(partwise(1, 2), "where.self where.Scalar where.ScalarSelf where.ScalarOther"),
		rules(partwise(1), "full"),
		rules(withRealOptions(0, 3), "index_add"),
		rules(withRealOptions(0), "trapezoid.dx trapz.dx cumulative_trapezoid.dx gradient"),
		rules(broadcastEach, "broadcast_tensors"),
		rules(adjoint("aten::mT"), "mH adjoint"),
		rules(adjoint("aten::numpy_T"), "matrix_H"),
		rules(inactiveDropout, "dropout alpha_dropout feature_dropout feature_alpha_dropout"),
	)
}

// values lists the tensors and numbers in an argument. It is empty for None.
func values(c lower.Call, name string) []lower.Value {
	return slices.DeleteFunc(c.Tensors(name), lower.Value.IsNone)
}

// mapArgument returns an argument with f applied to each tensor or number that the builder holds as a Value.
func mapArgument(arg any, f func(lower.Value) lower.Value) any {
	switch x := arg.(type) {
	case lower.Value:
		return f(x)
	case []any:
		mapped := make([]any, len(x))
		for i, item := range x {
			mapped[i] = mapArgument(item, f)
		}
		return mapped
	default:
		return arg
	}
}

// partwise returns the rule for an operator that is linear over the reals in the arguments at these positions, taken together.
// Of any other complex tensor it needs only the dims.
func partwise(positions ...int) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		signature := schema.Torch(operator(c))
		if signature == nil {
			b.Decline("the overload %s is not known", c.Overload())
		}
		var names []string
		var operands []lower.Value
		for _, position := range positions {
			if name := c.Arg(position); c.Has(name) {
				names, operands = append(names, name), append(operands, values(c, name)...)
			}
		}
		t := lower.ResultType(operands...)
		if len(positions) == 2 && c.Arg(0) == "self" { // the other argument is written into self
			t = operands[0].Type()
		}
		t = c.Type("dtype", t)
		on := func(imaginary bool) []lower.Value {
			args := c.Args()
			for _, name := range slices.Sorted(maps.Keys(args)) {
				if arg := args[name]; !slices.Contains(names, name) {
					args[name] = mapArgument(arg, func(v lower.Value) lower.Value { return cplx.Of(b, v).Re })
				} else if _, isList := arg.([]any); isList {
					args[name] = mapArgument(arg, func(v lower.Value) lower.Value { return part(b, t, v, imaginary) })
				} else if arg != nil {
					args[name] = part(b, t, c.Tensor(name), imaginary)
				}
			}
			if signature.Arg("dtype") != nil {
				args["dtype"] = t.Real()
			}
			return b.CallN(c.Results(), operator(c), args)
		}
		results := on(false)
		if t.IsComplex() && !slices.ContainsFunc(signature.Returns, func(r schema.Arg) bool { return r.Type != "Tensor" }) {
			for i, im := range on(true) {
				results[i] = b.Complex(results[i], im)
			}
		}
		return results
	}
}

// part returns one part of a tensor or a number, once it is converted to type t. A number stays one.
func part(b *lower.Builder, t dtype.Type, v lower.Value, imaginary bool) lower.Value {
	if t == dtype.Bool {
		return b.Const(t, v)
	}
	re, im := b.Parts(v)
	switch {
	case !imaginary:
		im = re
	case im.IsNone() && v.IsNumber():
		return b.Size(sym.Int(0))
	case im.IsNone():
		return b.Full(t.Real(), 0, v.Dims()...)
	}
	if v.IsNumber() {
		return im
	}
	return b.Cast(im, t.Real())
}

// withRealOptions is partwise for an operator that multiplies by its other arguments, which must therefore be real.
func withRealOptions(positions ...int) func(*lower.Builder, lower.Call) []lower.Value {
	return func(b *lower.Builder, c lower.Call) []lower.Value {
		var linear []string
		for _, position := range positions {
			linear = append(linear, c.Arg(position))
		}
		options := c.Args(linear...)
		for _, name := range slices.Sorted(maps.Keys(options)) {
			mapArgument(options[name], func(v lower.Value) lower.Value {
				if v.Type().IsComplex() {
					b.Decline("its argument %s is complex", name)
				}
				return v
			})
		}
		return partwise(positions...)(b, c)
	}
}

// broadcastEach leaves each tensor its own type.
func broadcastEach(b *lower.Builder, c lower.Call) []lower.Value {
	tensors := c.Tensors("tensors")
	dims := b.BroadcastDims(tensors...)
	for i, v := range tensors {
		tensors[i] = cplx.Of(b, v).Map(func(part lower.Value) lower.Value { return b.Expand(part, dims...) }).Value()
	}
	return tensors
}

func adjoint(transpose string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value { return b.Call(transpose, first(b, c).Conj().Value()) }
}

func inactiveDropout(b *lower.Builder, c lower.Call) lower.Value {
	if train, p := c.Bool("train"), c.Float("p"); train && p != 0 {
		b.Decline("it is active on a complex tensor; call eval() on the module before capturing it")
	}
	return c.Tensor(c.Arg(0))
}
