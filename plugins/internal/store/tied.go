package store

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

var (
	tiedInput, tiedWeight = pattern.Computed(), pattern.Constant()
	tiedTranspose         = pattern.Op("Transpose", tiedWeight).Shared()
)

// readTied multiplies by the transpose of a matrix without storing or computing that.
func readTied(b *lower.Builder, m lower.Match) lower.Value {
	x := m.Value(tiedInput)
	m.Producer(m.Root().Input(1)).Ignore("to")
	w := b.Cast(m.Value(tiedWeight), x.Type())
	if !x.Fact().Ranked || w.Rank() != 2 || !slices.Equal(m.Node(tiedTranspose).Ints("perm"), []int{1, 0}) || !b.Supports("Gemm", w.Type()) {
		Leave(b)
	}
	var addend lower.Value
	if b.Opset() < 11 {
		addend = b.Floats(w.Type(), 0)
	}
	outer := x.Dims()[:x.Rank()-1]
	rows := x
	if x.Rank() != 2 {
		rows = b.Emit(lower.Node{Op: "Reshape", Inputs: []lower.Value{x, b.Ints(-1, Size(w.Dim(1)))}, Outputs: 1})[0]
	}
	y := b.Op("Gemm", rows, w, addend, lower.Attrs{"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 1})
	return b.Reshape(b.Declare(y, w.Type(), sym.Product(outer...), w.Dim(0)), append(outer, w.Dim(0))...)
}
