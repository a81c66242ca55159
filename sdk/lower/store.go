package lower

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/wire"
)

// The methods in this file are for the rules of sdk.Store. The host computes their results as it writes the file.

// Grid says how a matrix is quantized. An element becomes (level - zero) * scale, with one scale and zero for each block.
type Grid struct {
	// Bits is from 2 to 8.
	Bits int
	// A block is Block neighbours along Axis. It may be longer than the axis only up to 256.
	Axis, Block int
	// Symmetric puts every zero in the middle of the levels.
	Symmetric bool
	// Balanced lets the host enlarge the positions of the axis where all weights are small, so that rounding spares them.
	// The rule must then multiply by Quantized.Factors.
	Balanced bool
	// Levels is Uint8, or Int8 to count levels and zeros from the middle. Scales is a floating-point type.
	Levels, Scales dtype.Type
}

// Quantized is a matrix as integers. Move its parts as the operator needs, and give them to Pack.
type Quantized struct {
	// Levels has the matrix's dims, with the axis padded to whole blocks. Scales and Zeros have an element for each block.
	Levels, Scales, Zeros Value
	// Factors has a float32 for each position of the axis, by which the elements there are still to be multiplied.
	// All are 1 unless the grid is Balanced.
	Factors Value
}

// Quantize has the host search the scale and the zero of each block of a constant matrix. Equal matrices on one grid
// share their results, so tied weights stay tied.
//
// gains may be None. It is a constant that scales the input which the matrix is multiplied by, such as the weight of a
// norm, with an element for each position of the axis. The search then spares the positions where the input is large.
func (b *Builder) Quantize(matrix, gains Value, g Grid) Quantized {
	inputs := []Value{matrix}
	if !gains.IsNone() {
		inputs = append(inputs, gains)
	}
	results := b.emit(&wire.Step{Kind: &wire.Step_Quantize{Quantize: &wire.Quantize{
		Bits: int32(g.Bits), Axis: int32(g.Axis), Block: int64(g.Block), Symmetric: g.Symmetric, Balanced: g.Balanced,
		Levels: int32(g.Levels), Scales: int32(g.Scales),
	}}}, inputs, 4)
	results[0].typ, results[1].typ, results[2].typ, results[3].typ = g.Levels, g.Scales, g.Levels, dtype.Float32
	return Quantized{results[0], results[1], results[2], results[3]}
}

// Pack is FoldAs for a constant in the form in which it is to be stored: the host folds no node that reads it.
// t is v's own type, or Float16 for floats, or Uint4 or Int4 for bytes that hold such numbers.
func (b *Builder) Pack(v Value, t dtype.Type, weight Value, part string) Value {
	return b.pack(v, t, t.Bits(), weight, part)
}

// PackRows is Pack for levels of 4 or 8 bits that are stored as Uint8. Two of 4 bits share a byte, the first one lowest,
// and each run of the last axis starts on a byte.
func (b *Builder) PackRows(v Value, bits int, weight Value, part string) Value {
	return b.pack(v, dtype.Uint8, bits, weight, part)
}

func (b *Builder) pack(v Value, t dtype.Type, bits int, weight Value, part string) Value {
	packed := b.emit(&wire.Step{Kind: &wire.Step_Pack{Pack: &wire.Pack{Type: int32(t), Bits: int32(bits)}}}, []Value{v}, 1)[0]
	packed.typ = t
	return b.FoldAs(packed, weight, part)
}
