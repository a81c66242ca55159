// Package linalg lowers the factorisations and solvers of matrices with a small fixed size, real or complex.
// ONNX has none of them, so the steps of LAPACK's unblocked methods are unrolled, each over the whole batch.
package linalg

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// maxSize bounds the rows and columns of a matrix that is factored or inverted. Each takes some dozens of nodes.
const maxSize = 64

// matrix is a batch of matrices as [rows, columns, batch]. With the batch last, a row or a column is a few long runs of
// memory however small the matrices are.
type matrix = cplx.Tensor

// solver builds the nodes for one call.
type solver struct {
	*lower.Builder
	// batch has the leading dims that the operands broadcast to.
	batch []sym.Expr
	typ   dtype.Type
}

func size(n int) sym.Expr { return sym.Int(int64(n)) }

func batchOf(x lower.Value) []sym.Expr { return x.Dims()[:x.Rank()-2] }

func newSolver(b *lower.Builder, operands ...lower.Value) solver {
	s := solver{Builder: b, typ: operands[0].Type()}
	for _, x := range operands {
		if x.Rank() < 2 || !x.Type().Real().IsFloat() {
			b.Fail("%s is not a matrix of floating-point or complex numbers", x.Fact())
		}
		s.batch = sym.BroadcastAll(s.batch, batchOf(x))
	}
	return s
}

// fixed returns the rows and the columns of a matrix whose steps are unrolled.
func (s solver) fixed(x lower.Value) (rows, columns int) {
	sizes, known := sym.Consts([]sym.Expr{x.Dim(-2), x.Dim(-1)})
	if !known || max(sizes[0], sizes[1]) > maxSize {
		s.Decline("the matrix is %s by %s, and must have a fixed size of at most %d by %[3]d", x.Dim(-2), x.Dim(-1), maxSize)
	}
	return int(sizes[0]), int(sizes[1])
}

// in returns a tensor as a matrix. One without a batch keeps a batch of 1, so that it is factored once.
func (s solver) in(x lower.Value) matrix {
	rows, columns, batch := x.Dim(-2), x.Dim(-1), s.batch
	if sym.Product(batchOf(x)...).Is(1) {
		batch = batchOf(x)
	}
	return cplx.Of(s.Builder, x).Map(func(part lower.Value) lower.Value {
		part = s.Reshape(s.Expand(part, append(slices.Clip(batch), rows, columns)...), sym.Product(batch...), rows, columns)
		return s.Transpose(part, 1, 2, 0)
	})
}

// spread is in for a matrix that must have the whole batch.
func (s solver) spread(x lower.Value) matrix {
	dims := append(slices.Clip(s.batch), x.Dim(-2), x.Dim(-1))
	return s.in(cplx.Of(s.Builder, x).Map(func(part lower.Value) lower.Value { return s.Expand(part, dims...) }).Value())
}

// out returns a matrix as a tensor with the batch first, and then these dims.
func (s solver) out(m matrix, dims ...sym.Expr) lower.Value {
	return m.Transpose(2, 0, 1).Reshape(slices.Concat(s.batch, dims)...).Value()
}

// typed is out for a result that is complex if the operands are.
func (s solver) typed(m matrix, dims ...sym.Expr) lower.Value {
	return s.Cast(s.out(m, dims...), s.typ)
}

func (s solver) real(x lower.Value) matrix { return cplx.New(s.Builder, x, lower.Value{}) }

// numbers returns 0 to count-1 along an axis of a matrix.
func (s solver) numbers(count, axis int) lower.Value {
	return s.Unsqueeze(s.Iota(count), 1-axis, 2)
}

func (s solver) zeros(rows, columns int) matrix {
	return s.real(s.Full(s.typ.Real(), 0, size(rows), size(columns), sym.Product(s.batch...)))
}

func (s solver) identity(rows, columns int) matrix {
	ones := s.Cast(s.Equal(s.numbers(rows, 0), s.numbers(columns, 1)), s.typ.Real())
	return s.real(s.Expand(ones, size(rows), size(columns), sym.Product(s.batch...)))
}

// triangle keeps the elements of m that are at least so far above the diagonal or, if that is negative, below it.
func (s solver) triangle(m matrix, rows, columns, offset int) matrix {
	above := s.Sub(s.numbers(columns, 1), s.numbers(rows, 0))
	keep := s.GreaterEq(above, offset)
	if offset < 0 {
		keep = s.LessEq(above, offset)
	}
	return s.masked(keep, m)
}

func (s solver) masked(keep lower.Value, m matrix) matrix {
	return m.Map(func(part lower.Value) lower.Value { return s.Where(keep, part, 0) })
}

func transposed(m matrix) matrix { return m.Transpose(1, 0, 2) }
func adjoint(m matrix) matrix    { return transposed(m).Conj() }

// block returns the rows from top to bottom and the columns from left to right, without the last of either.
func (s solver) block(m matrix, top, bottom, left, right int) matrix {
	return m.Map(func(part lower.Value) lower.Value {
		return s.Slice(part, []int{0, 1}, lower.Span{Start: size(top), End: size(bottom)}, lower.Span{Start: size(left), End: size(right)})
	})
}

// firstFailure returns the info of LAPACK: the number from 1 of the first step that failed, or 0.
func (s solver) firstFailure(failed []lower.Value) lower.Value {
	info := s.Full(dtype.Int32, 0, size(1), size(1), sym.Product(s.batch...))
	for k, f := range slices.Backward(failed) {
		info = s.Where(f, k+1, info)
	}
	return s.out(s.real(info))
}

// results lists as many of an operator's results as its overload has.
func results(c lower.Call, values ...lower.Value) []lower.Value {
	c.Ignore("check_errors") // where PyTorch would raise, the result has infinities or NaN
	return values[:c.Results()]
}
