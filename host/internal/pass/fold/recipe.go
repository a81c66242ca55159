package fold

import (
	"errors"
	"fmt"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// maxHeld bounds the elements that a kernel holds in memory: indices, totals, and results that may be undefined.
const maxHeld = 1 << 20

// apply returns the results of a recipe for n, or none, or else what is wrong with the recipe.
func (e *Evaluator) apply(recipe *wire.Recipe, n *graph.Node) (results []*weights.Tensor, bug string, err error) {
	kernels := recipe.GetKernels()
	tensors := make([]*weights.Tensor, len(kernels))
	for i, k := range kernels {
		operands, ok := pick(kernels[:i], k.GetOperands())
		if !ok || !k.Fits(operands) {
			return nil, fmt.Sprintf("kernel %d of its recipe does not fit its operands", i), nil
		}
		x, _ := pick(tensors, k.GetOperands())
		switch tensors[i], err = run(k, x, n); {
		case errors.Is(err, weights.ErrUndefined):
			return nil, "", nil
		case tensors[i] == nil || err != nil || !e.track(tensors[i], k, x):
			return nil, "", err
		case tensors[i].Type() != k.ElementType() || !slices.Equal(tensors[i].Dims(), k.GetDims()):
			return nil, fmt.Sprintf("kernel %d of its recipe misstates its type or dims", i), nil
		}
	}
	results, ok := pick(tensors, recipe.GetResults())
	if !ok || results != nil && len(results) != len(n.Outputs) {
		return nil, "its recipe lacks a result for some output", nil
	}
	for i, t := range results {
		f := n.Outputs[i].Fact
		if f.Type.Valid() && f.Type != t.Type() || f.Ranked && !slices.EqualFunc(f.Dims, t.Dims(), mayBe) {
			return nil, "", nil
		}
	}
	return results, recipe.GetBug(), nil
}

func mayBe(dim sym.Expr, size int64) bool { return dim.Eq(sym.Int(size)) != sym.No }

func pick[T any](all []T, indices []int32) (picked []T, ok bool) {
	for _, i := range indices {
		if i < 0 || int(i) >= len(all) {
			return nil, false
		}
		picked = append(picked, all[i])
	}
	return picked, true
}

// run returns the result of a kernel that fits its operands x, or nil.
func run(k *wire.Kernel, x []*weights.Tensor, n *graph.Node) (*weights.Tensor, error) {
	typ, dims, ints, f := k.ElementType(), k.GetDims(), k.GetInts(), element.Func(k.GetName())
	if len(x) > 0 && k.Count() == 0 {
		return weights.FromBytes(typ, dims, nil), nil
	}
	var t *weights.Tensor
	switch k.GetKind() {
	case wire.KernelKind_KERNEL_KIND_INPUT:
		if len(ints) == 1 && ints[0] >= 0 && n.Input(int(ints[0])) != nil {
			t = n.Inputs[ints[0]].Data
		}
	case wire.KernelKind_KERNEL_KIND_ATTRIBUTE:
		t, _ = weights.FromProto(n.Attr(k.GetName()).GetT()) // a malformed one stays in its node
	case wire.KernelKind_KERNEL_KIND_LITERAL:
		t = weights.FromBytes(typ, dims, k.GetData())
	case wire.KernelKind_KERNEL_KIND_RESHAPE:
		t = x[0].Reshape(dims)
	case wire.KernelKind_KERNEL_KIND_BROADCAST:
		t = x[0].Broadcast(dims)
	case wire.KernelKind_KERNEL_KIND_TRANSPOSE:
		t = x[0].Transpose(ints)
	case wire.KernelKind_KERNEL_KIND_SLICE:
		if ints[2] > 0 || dims[ints[0]] <= maxHeld {
			t = x[0].Slice(int(ints[0]), ints[1], dims[ints[0]], ints[2])
		}
	case wire.KernelKind_KERNEL_KIND_CONCAT:
		t = weights.Concat(int(ints[0]), x)
	case wire.KernelKind_KERNEL_KIND_GATHER:
		return gather(x[0], int(ints[0]), x[1], dims)
	case wire.KernelKind_KERNEL_KIND_MAP:
		return mapped(f, k, x)
	case wire.KernelKind_KERNEL_KIND_REDUCE:
		if k.Count() <= maxHeld && !f.Partial(x[0].Type().IsFloat(), typ) {
			t = x[0].Reduce(f, typ, dims)
		}
	}
	return t, nil
}

// mapped computes a partial function at once, since it is too late to keep the node when the result is written.
func mapped(f element.Func, k *wire.Kernel, x []*weights.Tensor) (*weights.Tensor, error) {
	if f == element.Given { // track notes where it is undefined
		f, x = element.Same, x[:1]
	}
	if f == element.Mul && x[1].Cost() > 1 && x[1].Count() < k.Count() && x[1].Size() <= maxSent {
		factors, err := x[1].Load() // otherwise each writer of the weight computes them
		if err != nil {
			return nil, err
		}
		x = []*weights.Tensor{x[0], factors}
	}
	switch t := weights.Map(f, k.ElementType(), k.GetDims(), x...); {
	case !f.Partial(slices.ContainsFunc(x, func(o *weights.Tensor) bool { return o.Type().IsFloat() }), t.Type()):
		return t, nil
	case t.Count() <= maxHeld:
		return t.Load()
	}
	return nil, nil
}

func gather(t *weights.Tensor, axis int, from *weights.Tensor, dims []int64) (*weights.Tensor, error) {
	if from.Count() > maxHeld {
		return nil, nil
	}
	p, err := from.Proto()
	if err != nil {
		return nil, err
	}
	indices, _ := p.Ints()
	length, adjacent := t.Dims()[axis], true
	for i, index := range indices {
		if index < -length || index >= length {
			return nil, nil
		}
		indices[i] = (index + length) % length
		adjacent = adjacent && indices[i] == indices[0]+int64(i)
	}
	if adjacent {
		return t.Slice(axis, indices[0], int64(len(indices)), 1).Reshape(dims), nil
	}
	return t.Gather(axis, indices).Reshape(dims), nil
}
