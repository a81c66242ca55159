package fold

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/shape"
)

// maxProducts bounds the multiplications of a contraction, and so its time to a fraction of a second.
const maxProducts = 1 << 25

// Contract multiplies tensors that broadcast together, and sums along some axes, which keep a size of 1.
// Floats come out as float64.
func Contract(n *shape.Node, factors []*shape.Value, axes ...int) *shape.Value {
	product, t := factors[0], factors[0].Type()
	total := t
	if t.IsFloat() {
		t, total = dtype.Promote(t, dtype.Float32), dtype.Float64
	}
	for _, factor := range factors[1:] {
		product = shape.Map(element.Mul, t, product, factor)
	}
	if product.Count() > maxProducts {
		n.Stop()
	}
	return product.Reduce(element.Add, total, axes...)
}

// MatMul multiplies as NumPy's matmul does, but leaves axes of size 1 in the result. Floats come out as float64.
func MatMul(n *shape.Node, a, b *shape.Value) *shape.Value {
	left, right := a.Dims(), b.Dims()
	if len(right) == 1 {
		right = append(right, 1)
	}
	a, b = a.Reshape(append(left, 1)...), b.Reshape(slices.Insert(right, len(right)-2, 1)...)
	return Contract(n, []*shape.Value{a, b}, max(len(a.Dims()), len(b.Dims()))-2)
}
