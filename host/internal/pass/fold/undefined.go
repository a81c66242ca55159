package fold

import (
	"bytes"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/wire"
)

// A model may compute elements that differ between runtimes and then discard them, as T5 does when it casts the
// logarithm of 0 to an integer. So a mask of the undefined elements goes through the kernels beside the values.

// HasUndefined reports whether a result has undefined elements. It may be an input of Evaluate, and no more.
func (e *Evaluator) HasUndefined(t *weights.Tensor) bool { return e.masks[t] != nil }

// track gives t, the result of a kernel, the mask that follows from those of its operands. It reports whether it can.
func (e *Evaluator) track(t *weights.Tensor, k *wire.Kernel, x []*weights.Tensor) bool {
	f, dims := element.Func(k.GetName()), k.GetDims()
	if len(x) == 0 || t.Count() == 0 || f != element.Given && !slices.ContainsFunc(x, e.HasUndefined) {
		return true
	}
	masks := make([]*weights.Tensor, len(x))
	for i, operand := range x {
		if masks[i] = e.masks[operand]; masks[i] == nil {
			masks[i] = weights.FromBytes(dtype.Bool, nil, []byte{0}).Broadcast(operand.Dims())
		}
	}
	var mask *weights.Tensor
	switch kind := k.GetKind(); {
	case t.Count() > maxHeld, kind == wire.KernelKind_KERNEL_KIND_GATHER && e.HasUndefined(x[1]):
	case kind == wire.KernelKind_KERNEL_KIND_GATHER:
		mask, _ = gather(masks[0], int(k.GetInts()[0]), x[1], dims)
	case kind == wire.KernelKind_KERNEL_KIND_REDUCE:
		mask = masks[0].Reduce(element.Max, dtype.Bool, dims)
	case kind != wire.KernelKind_KERNEL_KIND_MAP:
		mask, _ = run(k, masks, nil)
	default:
		if mask = masks[0].Broadcast(dims); f == element.Select {
			masks = append(masks[:1], weights.Map(f, dtype.Bool, dims, x[0], masks[1], masks[2]))
		} else if f == element.Given {
			masks = append(masks, weights.Map(element.Not, dtype.Bool, dims, x[1]))
		}
		for _, other := range masks[1:] {
			mask = weights.Map(element.Max, dtype.Bool, dims, mask, other)
		}
	}
	if mask == nil {
		return false
	}
	set, err := mask.Bytes() // the writer reports a file that cannot be read
	if err == nil && bytes.Contains(set, []byte{1}) {
		e.masks[t] = weights.FromBytes(dtype.Bool, dims, set)
	}
	return err == nil
}
