package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var diagonals = []sdk.Rule{
	sdk.Lower("aten::diagonal.default", takeDiagonal),
	sdk.Lower("aten::diagonal_copy", takeDiagonal),
	sdk.Lower("aten::linalg_diagonal", takeDiagonal),
	sdk.Lower("aten::diagonal_scatter", diagonalScatter),
	sdk.Lower("aten::diag_embed", diagEmbed),
	sdk.Lower("aten::diag", diag),
	sdk.Lower("aten::diagflat", diagflat),
	sdk.Lower("aten::tril", triangle((*lower.Builder).LessEq)),
	sdk.Lower("aten::triu", triangle((*lower.Builder).GreaterEq)),
	sdk.Lower("aten::tril_indices", triangleIndices((*lower.Builder).LessEq)),
	sdk.Lower("aten::triu_indices", triangleIndices((*lower.Builder).GreaterEq)),
	sdk.Lower("aten::eye", eye),
}

// diagonalNumbers returns a matrix that holds at each position its column minus its row.
func diagonalNumbers(b *lower.Builder, rows, columns sym.Expr) lower.Value {
	return b.Sub(b.Iota(columns), b.Unsqueeze(b.Iota(rows), 1))
}

func diagonalPlane(b *lower.Builder, c lower.Call, rank int) []int {
	plane := []int{c.Axis("dim1", rank), c.Axis("dim2", rank)}
	if plane[0] == plane[1] {
		b.Fail("a diagonal needs two different axes")
	}
	return plane
}

func takeDiagonal(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor(c.Arg(0))
	return diagonalOf(b, x, diagonalPlane(b, c, x.Rank()), c.Int("offset"))
}

func diagonalOf(b *lower.Builder, x lower.Value, plane []int, offset int) lower.Value {
	rank, rows, columns := x.Rank(), x.Dim(plane[0]), x.Dim(plane[1])
	row, column := int64(max(-offset, 0)), int64(max(offset, 0))
	length := sym.Max(sym.Min(rows.AddInt(-row), columns.AddInt(-column)), sym.Int(0))
	matrices := movedAxes(b, x, rank, plane, lower.Axes(rank-2, rank))
	flat := b.Reshape(matrices, append(matrices.Dims()[:rank-2], rows.Mul(columns))...)
	return b.Gather(flat, rank-2, b.Add(b.Mul(b.Iota(length), columns.AddInt(1)), columns.MulInt(row).AddInt(column)))
}

func diagonalScatter(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	rank, plane := x.Rank(), diagonalPlane(b, c, x.Rank())
	last := lower.Axes(rank-2, rank)
	matrices := movedAxes(b, x, rank, plane, last)
	src := b.Cast(c.Tensor("src"), x.Type())
	return movedAxes(b, withDiagonal(b, matrices, x.Dim(plane[0]), x.Dim(plane[1]), c.Int("offset"), src), rank, last, plane)
}

// withDiagonal returns matrices of this size that hold the last axis of src on a diagonal, and others elsewhere.
func withDiagonal(b *lower.Builder, others any, rows, columns sym.Expr, offset int, src lower.Value) lower.Value {
	rank := src.Rank()
	before, after := make([]sym.Expr, rank), make([]sym.Expr, rank)
	before[rank-1] = sym.Min(sym.Int(int64(max(-offset, 0))), rows)
	after[rank-1] = rows.Sub(before[rank-1]).Sub(src.Dim(-1))
	byRow := b.Unsqueeze(constantPadded(b, src, before, after, 0), rank)
	return b.Where(b.Equal(diagonalNumbers(b, rows, columns), offset), byRow, others)
}

func diagEmbed(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	rank := x.Rank() + 1
	return movedAxes(b, onDiagonal(b, x, c.Int("offset")), rank, lower.Axes(rank-2, rank), diagonalPlane(b, c, rank))
}

func onDiagonal(b *lower.Builder, x lower.Value, offset int) lower.Value {
	side := x.Dim(-1).AddInt(int64(max(offset, -offset)))
	return withDiagonal(b, 0, side, side, offset, x)
}

func diag(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	if x.Rank() == 1 {
		return onDiagonal(b, x, c.Int("diagonal"))
	}
	return diagonalOf(b, x, []int{0, 1}, c.Int("diagonal"))
}

func diagflat(b *lower.Builder, c lower.Call) lower.Value {
	return onDiagonal(b, raveled(b, c.Tensor("self")), c.Int("offset"))
}

func triangle(keeps func(b *lower.Builder, number, diagonal any) lower.Value) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		return b.Where(keeps(b, diagonalNumbers(b, x.Dim(-2), x.Dim(-1)), c.Size("diagonal")), x, 0)
	}
}

func triangleIndices(keeps func(b *lower.Builder, number, diagonal any) lower.Value) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		c.IgnorePlacement()
		kept := keeps(b, diagonalNumbers(b, c.Size("row"), c.Size("col")), c.Size("offset"))
		return b.Cast(b.Op("NonZero", kept), c.Type("dtype", dtype.Int64))
	}
}

func eye(b *lower.Builder, c lower.Call) lower.Value {
	c.IgnorePlacement()
	rows, columns := c.Size("n"), c.Size("n")
	if c.Has("m") {
		columns = c.Size("m")
	}
	return b.Cast(b.Equal(b.Iota(columns), b.Unsqueeze(b.Iota(rows), 1)), c.Type("dtype", dtype.Float32))
}

func fillDiagonal(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	rank := x.Rank()
	if rank < 2 {
		b.Fail("the tensor has %d axes, and needs at least 2", rank)
	}
	position := func(axis int) lower.Value { return onAxis(b, b.Iota(x.Dim(axis)), axis, rank) }
	row := position(0)
	if c.Bool("wrap") && rank == 2 { // in a tall matrix the diagonal starts again, after one row without
		period := x.Dim(1).AddInt(1)
		row = b.Sub(row, b.Mul(b.Div(row, period), period))
	}
	onDiagonal := b.Equal(row, position(1))
	for axis := 2; axis < rank; axis++ {
		onDiagonal = b.And(onDiagonal, b.Equal(row, position(axis)))
	}
	return b.Call("aten::masked_fill.Scalar", x, onDiagonal, c.Tensor("fill_value"))
}
