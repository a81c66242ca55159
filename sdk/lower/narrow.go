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
	// Levels is Uint8, or Int8 to count levels and zeros from the middle. Scales is a floating-point type.
	Levels, Scales dtype.Type
}

// Quantize has the host search the scale and the zero of each block of a constant matrix. levels has the matrix's dims,
// with the axis padded to whole blocks. scales and zeros have an element for each block. Move them as the operator
// needs, and give them to Pack. Equal matrices on one grid share their results, so tied weights stay tied.
//
// gains may be None. It is a constant that scales the input which the matrix is multiplied by, such as the weight of a
// norm, with an element for each position of the axis. The search then spares the positions where the input is large.
func (b *Builder) Quantize(matrix, gains Value, g Grid) (levels, scales, zeros Value) {
	inputs := []Value{matrix}
	if !gains.IsNone() {
		inputs = append(inputs, gains)
	}
	results := b.emit(&wire.Step{Kind: &wire.Step_Quantize{Quantize: &wire.Quantize{
		Bits: int32(g.Bits), Axis: int32(g.Axis), Block: int64(g.Block), Symmetric: g.Symmetric, Levels: int32(g.Levels), Scales: int32(g.Scales),
	}}}, inputs, 3)
	results[0].typ, results[1].typ, results[2].typ = g.Levels, g.Scales, g.Levels
	return results[0], results[1], results[2]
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
