package store

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

var (
	givenLevels, givenScales, givenZeros = pattern.Constant(), pattern.Constant(), pattern.Constant()

	widenedLevels = pattern.Op("Cast", givenLevels).Shared()
	shiftedLevels = pattern.Op("Sub", widenedLevels, pattern.Either(givenZeros, pattern.Op("Cast", givenZeros).Shared())).Shared()
	givenRows     = pattern.Op("Reshape", pattern.Op("Mul", pattern.Either(shiftedLevels, widenedLevels), givenScales).Shared(), pattern.Rest).Shared()
	givenColumns  = pattern.Op("Transpose", givenRows).Shared()

	// Prequantized matches a product with a matrix that the model computes from bytes, with a scale for each block of a row.
	// ReadPrequantized reads the match.
	Prequantized = pattern.Op("MatMul|Gemm", pattern.Computed(), pattern.Either(givenRows, givenColumns), pattern.Rest)
)

// PrequantizedExample is a graph that Prequantized matches.
const PrequantizedExample = "MatMul(x: f32[B,64], Transpose(Reshape(Mul(Cast(i8[32,2,32]=..., to=1), f32[32,2,1]=...), i64[2]=[32,64])))"

// Blocks is a matrix [outputs, inputs] in blocks along its rows. Packing it loses nothing.
type Blocks struct {
	// Levels is int8 [outputs, blocks, Length]. Scales and Zeros are [outputs, blocks], and the zeros are int8 too.
	Levels, Scales, Zeros lower.Value
	Length                int
}

// ReadPrequantized reads a match of Prequantized. It leaves a matrix that does not fit in so many bits.
func ReadPrequantized(b *lower.Builder, m lower.Match, bits int) Blocks {
	for _, n := range m.Nodes() {
		n.Copy()
	}
	levels, scales, zeros, rows := m.Value(givenLevels), m.Value(givenScales), m.Value(givenZeros), m.Value(givenRows)
	isTurned := m.Node(givenColumns) != nil
	if levels.Type() != dtype.Int8 || levels.Rank() != 3 || isTurned == (m.Root().Int("transB") != 0) ||
		isTurned && !slices.Equal(m.Node(givenColumns).Ints("perm"), []int{1, 0}) || scales.Type() != dtype.Float32 && scales.Type() != dtype.Float16 {
		Leave(b)
	}
	outputs, blocks, length := levels.Dim(0), levels.Dim(1), levels.Dim(2)
	perBlock := []sym.Expr{outputs, blocks, sym.Int(1)}
	if zeros.IsNone() {
		zeros = b.Full(dtype.Int8, 0, perBlock...)
	}
	if !sym.EqualAll(rows.Dims(), []sym.Expr{outputs, blocks.Mul(length)}) || !sym.EqualAll(scales.Dims(), perBlock) || !sym.EqualAll(zeros.Dims(), perBlock) {
		Leave(b)
	}
	limit := 1 << (bits - 1)
	for _, v := range []lower.Value{levels, zeros} {
		if v.Type() != dtype.Int8 || bits < 8 {
			x := b.Cast(v, dtype.Float32)
			b.Require(b.And(b.Greater(b.Op("ReduceMin", x), -limit-1), b.Less(b.Op("ReduceMax", x), limit)))
			if v.Type().IsFloat() {
				b.Require(b.Equal(b.Op("ReduceSum", b.Sub(x, b.Op("Floor", x))), 0))
			}
		}
	}
	return Blocks{levels, b.Reshape(scales, outputs, blocks), b.Reshape(b.Cast(zeros, dtype.Int8), outputs, blocks), Size(length)}
}

// repackedProduct stores bytes that hold four bits as those, in the form that runtimes join with the product.
func repackedProduct(b *lower.Builder, m lower.Match) lower.Value {
	w, node := ReadPrequantized(b, m, 4), m.Root().Copy()
	packed := func(v lower.Value, t dtype.Type, part string) lower.Value {
		return b.Pack(b.Transpose(v, 1, 0), t, w.Levels, part)
	}
	levels := packed(b.Reshape(w.Levels, w.Levels.Dim(0), sym.Int(-1)), dtype.Int4, "")
	node.Inputs[1] = b.Emit(lower.Node{
		Op: "DequantizeLinear", Outputs: 1, Attrs: lower.Attrs{"axis": 0, "block_size": w.Length},
		Inputs: []lower.Value{levels, packed(w.Scales, m.Value(givenScales).Type(), "scales"), packed(w.Zeros, dtype.Int4, "zero_points")},
	})[0]
	if node.Op == "Gemm" {
		node.Attrs["transB"] = 0
	}
	return b.Emit(node)[0]
}
