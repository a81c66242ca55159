package store

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// Lookups matches the reading of rows from a constant, as an embedding does. ReadTable reads the match.
var Lookups = pattern.Op("Gather", pattern.Constant(), pattern.Computed())

// Table is a large weight whose rows are looked up.
type Table struct {
	// Matrix is the weight with all its axes after the first as one.
	Weight, Matrix, Indices lower.Value
}

// ReadTable reads a match of Lookups, and leaves a weight that is not fit for the format.
func ReadTable(b *lower.Builder, m lower.Match, format string) Table {
	n := m.Root()
	w := n.Input(0)
	if !IsLarge(m, w) || lower.Axis(n.Int("axis"), w.Rank()) != 0 || !n.Input(1).Fact().Ranked || format != Float16 && !isWide(w.Dim(-1)) {
		Leave(b)
	}
	return Table{w, b.Reshape(w, w.Dim(0), sym.Product(w.Dims()[1:]...)), n.Input(1)}
}

// Shaped gives rows of the matrix the dims and the type of those of the weight.
func (t Table) Shaped(b *lower.Builder, rows lower.Value) lower.Value {
	if t.Weight.Rank() > 2 {
		rows = b.Reshape(rows, slices.Concat(t.Indices.Dims(), t.Weight.Dims()[1:])...)
	}
	return b.Cast(rows, t.Weight.Type())
}

// lookUp widens only the rows that are read.
func lookUp(b *lower.Builder, m lower.Match, format string) lower.Value {
	t := ReadTable(b, m, format)
	rows := func(v lower.Value) lower.Value {
		return b.Emit(lower.Node{Op: "Gather", Inputs: []lower.Value{v, t.Indices}, Outputs: 1})[0]
	}
	switch format {
	case Float16:
		return b.Cast(rows(halved(b, t.Weight)), t.Weight.Type())
	case Int8:
		w := t.Weight
		q := b.Quantize(b.Reshape(w, sym.Int(-1), w.Dim(-1)), lower.Value{}, channelGrid(1, w.Dim(-1)))
		levels := b.Pack(b.Reshape(q.Levels, w.Dims()...), dtype.Int8, w, "")
		scales := b.Pack(b.Reshape(q.Scales, append(w.Dims()[:w.Rank()-1], sym.Int(1))...), dtype.Float32, w, "scales")
		return b.Cast(b.Mul(b.Cast(rows(levels), dtype.Float32), rows(scales)), w.Type())
	}
	needBlocks(b)
	levels, scales, zeros := inBlocks(b, t.Matrix, t.Weight, lower.Value{}, 1)
	// Gather takes no four bits. A runtime that folds constants widens them once.
	levels, zeros = rows(b.Cast(levels, dtype.Int8)), rows(b.Cast(zeros, dtype.Int8))
	return t.Shaped(b, dequantizeBlocks(b, levels, rows(scales), zeros, t.Indices.Rank()))
}
