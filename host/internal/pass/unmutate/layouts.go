package unmutate

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/sdk/wire"
)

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
