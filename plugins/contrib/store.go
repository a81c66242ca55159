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

// The operators that compute with integer weights as they are stored.
var storeRules = slices.Concat(storeAs(store.Int4), storeAs(store.Int8))

func storeAs(format string) []sdk.Rule {
	return []sdk.Rule{
		sdk.Store("packed_prequantized_"+format, "", store.Prequantized, func(b *lower.Builder, m lower.Match) lower.Value {
			return repackedProduct(b, m, store.Bits(format))
		}).If(fuse).Example(store.PrequantizedExample),
		sdk.Store("packed_matrix_"+format, format, store.Products, func(b *lower.Builder, m lower.Match) lower.Value {
			return packedProduct(b, m, store.Bits(format))
		}).If(fuse).Example("MatMul(x: f32[B,S,64], f32[64,32]=...)"),
		sdk.Store("packed_table_"+format, format, store.Lookups, func(b *lower.Builder, m lower.Match) lower.Value {
			return packedLookup(b, store.ReadTable(b, m, format), store.Bits(format))
		}).If(fuse).Example("Gather(f32[64,32]=..., i: i64[B,S])"),
		experts.Quantized(format).If(fuse),
		sdk.Store("folded_layer_"+format, format, store.Layers, func(b *lower.Builder, m lower.Match) []lower.Value {
			if n := m.Root(); (n.Op() == "MatMul" || n.Op() == "Gemm") && m.IsConstant(n.Input(1)) && n.Input(1).Rank() == 2 {
				store.Leave(b) // the target lacks MatMulNBits, and may have the standard form
			}
			return store.Layer(b, m, format, true)
		}).If(fuse).Example("Conv(x: f32[B,16,H,W], f32[16,16,3,3]=...)"),
	}
}

// packedRows is a matrix in blocks along its rows, as both MatMulNBits and GatherBlockQuantized take it.
type packedRows struct {
	// levels has an axis of blocks, and one of their bytes.
	levels, scales, zeros lower.Value
	block                 int
}

// kernelType is the type in which those operators compute for a weight of type t.
func kernelType(t dtype.Type) dtype.Type {
	if t == dtype.Float16 {
		return t
	}
	return dtype.Float32
}

// blockFor returns how many weights of a row share a scale. Longer blocks are smaller and faster. At four bits they go to
// a layer that widens a few times, as the first of a feed-forward block does, which more than pays for all the zero points.
// A matrix that is taller still is a vocabulary's, and its errors reach the result undiluted.
func blockFor(rows, length, bits int) int {
	const long = 2 * store.Block
	if length%long == 0 && (bits == 8 || 2*length <= rows && rows <= 12*length) {
		return long
	}
	return store.Block
}

// packRows stores the scales in the kernel's own type. If a Cast computes them and is not folded, ONNX Runtime gives zeros.
func packRows(b *lower.Builder, matrix, weight, gains lower.Value, bits int) packedRows {
	rows, length, t := store.Size(matrix.Dim(0)), store.Size(matrix.Dim(1)), kernelType(weight.Type())
	block := blockFor(rows, length, bits)
	levels, scales, zeros := b.Quantize(matrix, gains, lower.Grid{Bits: bits, Axis: 1, Block: block, Levels: dtype.Uint8, Scales: t})
	return packedRows{
		levels: b.PackRows(b.Reshape(levels, matrix.Dim(0), sym.Int(-1), sym.Int(int64(block))), bits, weight, ""),
		scales: b.Pack(scales, t, weight, "scales"),
		zeros:  b.PackRows(zeros, bits, weight, "zero_points"),
		block:  block,
	}
}

func packedProduct(b *lower.Builder, m lower.Match, bits int) lower.Value {
	// int8Activations lets the kernel round each block of its input to eight bits, which makes it several times faster.
	const int8Activations = 4
	p := store.ReadProduct(b, m)
	matrix := b.MoveAxis(p.Weight, p.Inner, 1)
	w := packRows(b, matrix, p.Weight, p.Gains, bits)
	return timesPacked(b, m.Root(), w, lower.Attrs{
		"K": store.Size(matrix.Dim(1)), "N": store.Size(matrix.Dim(0)), "bits": bits, "accuracy_level": int8Activations,
	})
}

// repackedProduct is packedProduct for a matrix that came quantized. It rounds nothing, so the model's results stay.
func repackedProduct(b *lower.Builder, m lower.Match, bits int) lower.Value {
	given := store.ReadPrequantized(b, m, bits)
	if !slices.Contains([]int{16, 32, 64, 128, 256}, given.Length) { // the kernel has no other blocks
		store.Leave(b)
	}
	unsigned := func(v lower.Value, part string) lower.Value {
		return b.PackRows(b.Cast(b.Add(b.Cast(v, dtype.Int32), 1<<(bits-1)), dtype.Uint8), bits, given.Levels, part)
	}
	scales := b.Pack(given.Scales, m.Root().Input(0).Type(), given.Levels, "scales")
	w := packedRows{unsigned(given.Levels, ""), scales, unsigned(given.Zeros, "zero_points"), given.Length}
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
	y := b.Cast(b.Op("com.microsoft::MatMulNBits", b.Cast(x, kernelType(t)), w.levels, w.scales, w.zeros, attrs, lower.Attrs{"block_size": w.block}), t)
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

func packedLookup(b *lower.Builder, t store.Table, bits int) lower.Value {
	count, length := t.Matrix.Dim(0), t.Matrix.Dim(1)
	w := packRows(b, t.Matrix, t.Weight, lower.Value{}, bits)
	// The kernel gives zeros for an index that is out of range. This Gather fails there, as the one that it replaces does.
	var positions lower.Value
	if b.Has("Range") {
		positions = b.Op("Range", 0, count, 1)
	} else {
		positions = b.Iota(count)
	}
	levels := b.Reshape(w.levels, count, sym.Int(-1))
	rows := b.Op("com.microsoft::GatherBlockQuantized", levels, b.Gather(positions, 0, t.Indices), w.scales, w.zeros,
		lower.Attrs{"bits": bits, "block_size": w.block, "gather_axis": 0, "quantize_axis": 1})
	if !length.ModInt(int64(w.block)).Is(0) {
		rows = b.Narrow(rows, t.Indices.Rank(), 0, length)
	}
	return t.Shaped(b, rows)
}
