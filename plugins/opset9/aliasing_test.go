package main

import (
	"slices"
	"testing"

	"github.com/opdock/opdock/sdk/lower"
)

func TestGaps(t *testing.T) {
	for _, c := range []struct{ sizes, strides, want []int64 }{
		{[]int64{2, 3, 4}, []int64{12, 4, 1}, nil},
		{[]int64{2, 1, 4}, []int64{8, 99, 2}, nil},
		{[]int64{2, 3, 2}, []int64{12, 4, 1}, []int64{2}},
		{[]int64{4, 3, 2}, []int64{1, 4, 12}, []int64{2, 6}},
	} {
		if got := gaps(lower.Layout{Sizes: c.sizes, Strides: c.strides}); !slices.Equal(got, c.want) {
			t.Errorf("sizes %v, strides %v: got %v, want %v", c.sizes, c.strides, got, c.want)
		}
	}
}
