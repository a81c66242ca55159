package main

import (
	"testing"

	"github.com/opdock/opdock/sdk/sym"
)

func TestReshapeIsAViewUnlessAnAxisSkipsAGap(t *testing.T) {
	for _, c := range []struct {
		sizes, steps, to []int64
		want             sym.Truth
	}{
		{[]int64{2, 3, 4}, []int64{12, 4, 1}, []int64{24}, sym.Yes},
		{[]int64{2, 1, 4}, []int64{8, 99, 2}, []int64{8}, sym.Yes},
		{[]int64{2, 3, 2}, []int64{12, 4, 1}, []int64{6, 2}, sym.Yes},
		{[]int64{2, 3, 2}, []int64{12, 4, 1}, []int64{2, 6}, sym.No},
		{[]int64{4, 3, 2}, []int64{1, 4, 12}, []int64{2, 2, 3, 2}, sym.Yes},
		{[]int64{4, 1, 2}, []int64{1, 4, 4}, []int64{8}, sym.No},
	} {
		if got := skipsNoGap(strides{sym.Ints(c.sizes...), sym.Ints(c.steps...)}, strides{sizes: sym.Ints(c.to...)}).Truth(); got != c.want {
			t.Errorf("sizes %v, strides %v, to %v: got %v, want %v", c.sizes, c.steps, c.to, got, c.want)
		}
	}
}
