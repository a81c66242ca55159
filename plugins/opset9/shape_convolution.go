package main

import (
	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// convValue convolves a constant, such as the first state of a recurrent network. It gives each spatial axis of the input
// a second one for the positions in a window, and contracts those with the kernel.
func convValue(n *shape.Node) *shape.Value {
	x, w, groups := n.In(0).Value(), n.In(1).Value(), n.IntOr("group", 1)
	in, kernel := x.Dims(), w.Dims()
	if x.Count() == 0 || w.Count() == 0 || kernel[0]%groups != 0 {
		n.Stop()
	}
	out, summed := []int64{in[0], kernel[0]}, []int{3}
	left, right := []int64{in[0], groups, 1, kernel[1]}, []int64{1, groups, kernel[0] / groups, kernel[1]}
	for i, window := range infer.Windows(n, sym.Ints(kernel[2:]...)) {
		axis, length, size := 2+2*i, in[2+i], kernel[2+i]
		count := n.Numbers(window.Count(sym.Int(length)))[0]
		if window.Same || count < 1 {
			n.Stop()
		}
		var taps []int64
		fold.Each(n, []int64{count, size}, func(at []int64) {
			tap := at[0]*window.Stride + at[1]*window.Dilation - window.Before
			if tap < 0 || tap > length {
				tap = length // an added layer of zeros
			}
			taps = append(taps, tap)
		})
		layer := x.Dims()
		layer[axis] = 1
		x = shape.Concat(axis, x, shape.Scalar(x.Type(), 0).Broadcast(layer...)).Gather(axis, fold.Ints(taps, count, size))
		out, summed, left, right = append(out, count), append(summed, axis+3), append(left, count, size), append(right, 1, size)
	}
	y := fold.Contract(n, []*shape.Value{x.Reshape(left...), w.Reshape(right...)}, summed...).Reshape(out...)
	if n.Has(2) {
		y = y.Map(element.Add, n.In(2).Value().Reshape(fold.Along(len(out), 1, kernel[0])...))
	}
	return y.Cast(w.Type())
}
