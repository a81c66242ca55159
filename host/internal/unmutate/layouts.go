package unmutate

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/host/internal/program"
	"github.com/opdock/opdock/sdk/wire"
)

func layoutOf(v *program.Value) *wire.Layout {
	if v == nil || v.Layout == nil {
		return &wire.Layout{}
	}
	return v.Layout()
}

// overlaps reports whether two elements of a tensor may be one place in memory, as after expand.
func overlaps(l *wire.Layout) bool {
	if !l.GetRecorded() || slices.Contains(l.GetSizes(), 0) {
		return false
	}
	type axis struct{ size, stride int64 }
	var axes []axis
	for i, size := range l.GetSizes() {
		if size > 1 {
			axes = append(axes, axis{size, l.GetStrides()[i]})
		}
	}
	slices.SortFunc(axes, func(a, b axis) int { return cmp.Compare(a.stride, b.stride) })
	var reach int64
	for _, a := range axes {
		if a.stride <= reach {
			return true
		}
		reach += (a.size - 1) * a.stride
	}
	return false
}

// disjointParts reports whether the parts are consecutive cuts of whole, at every size of the inputs.
// Layouts tell only of the example sizes, so the axis that is cut must be fixed.
func disjointParts(whole *program.Value, parts []*program.Value) bool {
	if len(parts) < 2 || whole.Recorded == nil {
		return false
	}
	l := layoutOf(whole)
	if !l.GetRecorded() || len(l.GetSizes()) != len(whole.Recorded.Dims) || overlaps(l) {
		return false
	}
	for axis, size := range l.GetSizes() {
		// A recorded 2 may be less when the model runs, as with x[:2].
		if size > 2 && whole.Recorded.Dims[axis].Is(size) && cutsAlong(l, axis, parts) {
			return true
		}
	}
	return false
}

// cutsAlong reports whether the parts, in order, fill whole along an axis. A part without that axis is one index of it.
func cutsAlong(whole *wire.Layout, axis int, parts []*program.Value) bool {
	others := func(list []int64) []int64 { return slices.Concat(list[:axis], list[axis+1:]) }
	step, start := whole.GetStrides()[axis], int64(0)
	for _, part := range parts {
		l := layoutOf(part)
		if !l.GetRecorded() || l.GetOffset() != whole.GetOffset()+start*step {
			return false
		}
		sizes, strides, length := l.GetSizes(), l.GetStrides(), int64(1)
		if len(sizes) == len(whole.GetSizes()) && strides[axis] == step {
			sizes, strides, length = others(sizes), others(strides), sizes[axis]
		}
		if !slices.Equal(sizes, others(whole.GetSizes())) || !slices.Equal(strides, others(whole.GetStrides())) {
			return false
		}
		start += length
	}
	return start == whole.GetSizes()[axis]
}
