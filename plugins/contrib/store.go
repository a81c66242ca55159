package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/experts"
	"github.com/opdock/opdock/plugins/internal/store"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// The operators that compute with integer weights as they are stored. Whether a matrix needs balancing shows only in
// its elements, so one rule requires that it does not, and the next multiplies by its factors.
var storeRules = slices.Concat(
	[]sdk.Rule{projectingApart(store.Int4), projectingApart(store.Int8)},
	packedAs("packed", store.Int4, false), packedAs("balanced", store.Int4, true), packedAs("packed", store.Int8, false),
	layersAs(store.Int4), layersAs(store.Int8),
)

func packedAs(prefix, format string, balanced bool) []sdk.Rule {
	form := packedForm{store.Bits(format), balanced}
	return []sdk.Rule{
		sdk.Store(prefix+"_matrix_"+format, format, store.Products, form.product).If(fuse).Example("MatMul(x: f32[B,S,64], f32[64,32]=...)"),
		sdk.Store(prefix+"_table_"+format, format, store.Lookups, func(b *lower.Builder, m lower.Match) lower.Value {
			return form.lookUp(b, store.ReadTable(b, m, format))
		}).If(fuse).Example("Gather(f32[64,32]=..., i: i64[B,S])"),
	}
}

func layersAs(format string) []sdk.Rule {
	return []sdk.Rule{
		sdk.Store("packed_prequantized_"+format, "", store.Prequantized, func(b *lower.Builder, m lower.Match) lower.Value {
			return repackedProduct(b, m, store.Bits(format))
		}).If(fuse).Example(store.PrequantizedExample),
		experts.Quantized(format).If(fuse),
		sdk.Store("folded_layer_"+format, format, store.Layers, func(b *lower.Builder, m lower.Match) []lower.Value {
			return store.Layer(b, m, format, true)
		}).If(fuse).Example("Conv(x: f32[B,16,H,W], f32[16,16,3,3]=...)"),
	}
}

// packedRows is a matrix in blocks along its rows, as both MatMulNBits and GatherBlockQuantized take it.
type packedRows struct {
	// levels has an axis of blocks, and one of their bytes.
	levels, scales, zeros lower.Value
	// factors is None if all are 1.
	factors lower.Value
	block   int
}

// kernelType is the type in which those operators compute for a weight of type t.
func kernelType(t dtype.Type) dtype.Type {
	if t == dtype.Float16 {
		return t
	}
	return dtype.Float32
}

// blockFor returns how many weights of a row share a scale. Longer blocks are smaller and faster. At four bits they go to
// a layer that widens a few times, as the first of a feed-forward block does, which pays for all zero points and factors.
// A matrix that is taller still is a vocabulary's, and its errors reach the result undiluted.
func blockFor(rows, length, bits int) int {
	const long = 2 * store.Block
	if length%long == 0 && (bits == 8 || 2*length <= rows && rows <= 12*length) {
		return long
	}
	return store.Block
}

type packedForm struct {
	bits     int
	balanced bool
}

// pack stores the scales in the kernel's own type. If a Cast computes them and is not folded, ONNX Runtime gives zeros.
func (f packedForm) pack(b *lower.Builder, matrix, weight, gains lower.Value, computed dtype.Type) packedRows {
	rows, length, t := store.Size(matrix.Dim(0)), store.Size(matrix.Dim(1)), kernelType(computed)
	w := packedRows{block: blockFor(rows, length, f.bits)}
	// The first layer of a feed-forward block gains too little from balancing to pay for its Mul. One that is three
	// times as wide may be the projections of attention, which gain the most.
	balanced := f.bits == 4 && (w.block == store.Block || rows == 3*length)
	q := b.Quantize(matrix, gains, lower.Grid{Bits: f.bits, Axis: 1, Block: w.block, Balanced: balanced, Levels: dtype.Uint8, Scales: t})
	if f.balanced {
		w.factors = b.Pack(b.Cast(q.Factors, t), t, weight, "factors")
	} else if f.bits == 4 {
		b.Require(b.Equal(b.Reduce("ReduceMin", q.Factors, []int{0}, false), 1))
	}
	w.levels = b.PackRows(b.Reshape(q.Levels, matrix.Dim(0), sym.Int(-1), sym.Int(int64(w.block))), f.bits, weight, "")
	w.scales, w.zeros = b.Pack(q.Scales, t, weight, "scales"), b.PackRows(q.Zeros, f.bits, weight, "zero_points")
	return w
}

// timesFactors takes an input of the matrix, or rows of it.
func (w packedRows) timesFactors(b *lower.Builder, x lower.Value) lower.Value {
	if w.factors.IsNone() {
		return x
	}
	return b.Mul(x, w.factors)
}

func (f packedForm) product(b *lower.Builder, m lower.Match) lower.Value {
	// int8Activations lets the kernel round each block of its input to eight bits, which makes it several times faster.
	const int8Activations = 4
	p := store.ReadProduct(b, m)
	matrix := b.MoveAxis(p.Weight, p.Inner, 1)
	w := f.pack(b, matrix, p.Weight, p.Gains, p.Input.Type())
	return timesPacked(b, m.Root(), w, lower.Attrs{
		"K": store.Size(matrix.Dim(1)), "N": store.Size(matrix.Dim(0)), "bits": f.bits, "accuracy_level": int8Activations,
	})
}

// repackedProduct is packedForm.product for a matrix that came quantized. It rounds nothing, so the model's results stay.
func repackedProduct(b *lower.Builder, m lower.Match, bits int) lower.Value {
	given := store.ReadPrequantized(b, m, bits)
	if !slices.Contains([]int{16, 32, 64, 128, 256}, given.Length) { // the kernel has no other blocks
		store.Leave(b)
	}
	unsigned := func(v lower.Value, part string) lower.Value {
		return b.PackRows(b.Cast(b.Add(b.Cast(v, dtype.Int32), 1<<(bits-1)), dtype.Uint8), bits, given.Levels, part)
	}
	scales := b.Pack(given.Scales, m.Root().Input(0).Type(), given.Levels, "scales")
	w := packedRows{levels: unsigned(given.Levels, ""), scales: scales, zeros: unsigned(given.Zeros, "zero_points"), block: given.Length}
	return timesPacked(b, m.Root(), w, lower.Attrs{
		"K": store.Size(given.Levels.Dim(1)) * given.Length, "N": store.Size(given.Levels.Dim(0)), "bits": bits,
	})
}

// timesPacked returns the result of a MatMul or a Gemm whose second factor is w.
func timesPacked(b *lower.Builder, n *lower.MatchedNode, w packedRows, attrs lower.Attrs) lower.Value {
	x, t := n.Input(0), n.Input(0).Type()
	if n.Int("transA") != 0 {
		x = b.Transpose(x, 1, 0)
	}
	y := b.Cast(b.Op("com.microsoft::MatMulNBits", w.timesFactors(b, b.Cast(x, kernelType(t))), w.levels, w.scales, w.zeros, attrs, lower.Attrs{"block_size": w.block}), t)
	if n.Op() != "Gemm" {
		return y
	}
	times := func(v lower.Value, factor string) lower.Value {
		if n.Float(factor) == 1 {
			return v
		}
		return b.Mul(v, n.Float(factor))
	}
	if y = times(y, "alpha"); n.Input(2).IsNone() || n.Float("beta") == 0 {
		return y
	}
	return b.Add(y, times(n.Input(2), "beta"))
}

func (f packedForm) lookUp(b *lower.Builder, t store.Table) lower.Value {
	count, length := t.Matrix.Dim(0), t.Matrix.Dim(1)
	w := f.pack(b, t.Matrix, t.Weight, lower.Value{}, t.Weight.Type())
	// The kernel gives zeros for an index that is out of range. This Gather fails there, as the one that it replaces does.
	var positions lower.Value
	if b.Has("Range") {
		positions = b.Op("Range", 0, count, 1)
	} else {
		positions = b.Iota(count)
	}
	levels := b.Reshape(w.levels, count, sym.Int(-1))
	rows := b.Op("com.microsoft::GatherBlockQuantized", levels, b.Gather(positions, 0, t.Indices), w.scales, w.zeros,
		lower.Attrs{"bits": f.bits, "block_size": w.block, "gather_axis": 0, "quantize_axis": 1})
	if !length.ModInt(int64(w.block)).Is(0) {
		rows = b.Narrow(rows, t.Indices.Rank(), 0, length)
	}
	return t.Shaped(b, w.timesFactors(b, rows))
}
