package linalg

import (
	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/lower"
)

// lowerFactor returns a triangular argument as the lower one, L, of A = L Lᴴ.
func lowerFactor(c lower.Call, m matrix) matrix {
	if c.Bool("upper") {
		return adjoint(m)
	}
	return m
}

// cholesky reads only the triangle that it returns.
func cholesky(b *lower.Builder, c lower.Call) []lower.Value {
	a := c.Tensor("self")
	s := newSolver(b, a)
	n, _ := s.fixed(a)
	rest := lowerFactor(c, s.in(a))
	if n == 0 {
		return results(c, a, s.firstFailure(nil))
	}
	var columns []matrix
	var failed []lower.Value
	for k := range n {
		left, square := n-k-1, s.block(rest, 0, 1, 0, 1).Re
		root := s.real(numeric.Sqrt(b, square))
		parts := []matrix{root}
		if k > 0 {
			parts = []matrix{s.zeros(k, 1), root}
		}
		if left > 0 {
			below := s.block(rest, 1, left+1, 0, 1).Div(root)
			parts, rest = append(parts, below), s.block(rest, 1, left+1, 1, left+1).Sub(below.Mul(adjoint(below)))
		}
		columns, failed = append(columns, cplx.Concat(0, parts...)), append(failed, b.Not(b.Greater(square, 0)))
	}
	return results(c, s.typed(lowerFactor(c, cplx.Concat(1, columns...)), size(n), size(n)), s.firstFailure(failed))
}

// substituteCholesky solves L Lᴴ X = B.
func (s solver) substituteCholesky(l, b matrix, n int) matrix {
	return s.substitute(adjoint(l), s.substitute(l, b, n, false, false), n, true, false)
}

func choleskySolve(b *lower.Builder, c lower.Call) lower.Value {
	rhs, factor := c.Tensor("self"), c.Tensor("input2")
	s := newSolver(b, factor, rhs)
	n, _ := s.fixed(factor)
	return s.typed(s.substituteCholesky(lowerFactor(c, s.in(factor)), s.spread(rhs), n), rhs.Dim(-2), rhs.Dim(-1))
}

func choleskyInverse(b *lower.Builder, c lower.Call) lower.Value {
	factor := c.Tensor("self")
	s := newSolver(b, factor)
	n, _ := s.fixed(factor)
	return s.typed(s.substituteCholesky(lowerFactor(c, s.in(factor)), s.identity(n, n), n), size(n), size(n))
}
