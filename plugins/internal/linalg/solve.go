package linalg

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// substitute solves T X = B for a triangular T of n rows, of which it reads only the triangle.
func (s solver) substitute(t, b matrix, n int, upper, unit bool) matrix {
	if n == 0 {
		return b
	}
	rows := make([]matrix, n)
	for step := range n {
		// The row to solve, its place in what is left of B, and the rows that are left after it.
		k, at, first, left := step, 0, step+1, n-step-1
		if upper {
			k, at, first = left, left, 0
		}
		if rows[k] = b.Narrow(0, at, 1); !unit {
			rows[k] = rows[k].Div(s.block(t, k, k+1, k, k+1))
		}
		if left > 0 {
			b = b.Narrow(0, min(first, 1), left).Sub(s.block(t, first, first+left, k, k+1).Mul(rows[k]))
		}
	}
	return cplx.Concat(0, rows...)
}

func inverse(b *lower.Builder, c lower.Call) []lower.Value {
	s, f, n, _ := factorArgument(b, c)
	return results(c, s.typed(s.substituteLU(f.packed, s.permutation(f.order, n), n), size(n), size(n)), s.singular(f))
}

// isVectors tells whether PyTorch takes the right-hand side as vectors and not as matrices. It goes by their sizes.
func isVectors(b *lower.Builder, a, rhs lower.Value) bool {
	if rhs.Rank() == 1 || rhs.Rank() != a.Rank()-1 {
		return rhs.Rank() == 1
	}
	var equal []lower.Condition
	for axis, dim := range rhs.Dims() {
		equal = append(equal, lower.Equal(dim, a.Dim(axis)))
	}
	fits := lower.All(equal...)
	if fits.Truth() == sym.No || fits.Truth() == sym.Maybe && rhs.Dim(-2).Equal(a.Dim(-1)) {
		b.Guard(fits.Not())
		return false
	}
	b.Guard(fits)
	return true
}

func solve(b *lower.Builder, c lower.Call) []lower.Value {
	a, rhs, left := c.Tensor("A"), c.Tensor("B"), c.Bool("left")
	dims := rhs.Dims()[max(rhs.Rank()-2, 0):]
	if isVectors(b, a, rhs) {
		dims, rhs = dims[len(dims)-1:], cplx.Of(b, rhs).Reshape(append(rhs.Dims(), size(1))...).Value()
	}
	s := newSolver(b, a, rhs)
	n, _ := s.fixed(a)
	turned := func(m matrix) matrix { // X A = B is Aᵀ Xᵀ = Bᵀ
		if left {
			return m
		}
		return transposed(m)
	}
	own := newSolver(b, a)
	f := s.factor(turned(s.in(a)), n, n)
	x := s.typed(turned(s.substituteLU(f.packed, s.reordered(turned(s.in(rhs)), f.order), n)), dims...)
	var info lower.Value
	if c.Results() > 1 && c.Wanted(c.Results()-1) {
		info = own.singular(own.factor(own.in(a), n, n))
	}
	if c.Name() == "aten::_linalg_solve_ex" {
		return results(c, append(withoutFactors(b, c, x), info)...)
	}
	return results(c, x, info)
}

func solveTriangular(b *lower.Builder, c lower.Call) lower.Value {
	a, rhs, upper, unit := c.Tensor("self"), c.Tensor("B"), c.Bool("upper"), c.Bool("unitriangular")
	s := newSolver(b, a, rhs)
	n, _ := s.fixed(a)
	if c.Bool("left") {
		return s.typed(s.substitute(s.in(a), s.spread(rhs), n, upper, unit), rhs.Dim(-2), rhs.Dim(-1))
	}
	x := s.substitute(transposed(s.in(a)), transposed(s.spread(rhs)), n, !upper, unit)
	return s.typed(transposed(x), rhs.Dim(-2), rhs.Dim(-1))
}

func triangularSolve(b *lower.Builder, c lower.Call) []lower.Value {
	a, rhs, upper := c.Tensor("A"), c.Tensor("self"), c.Bool("upper")
	copied := b.Call("aten::expand", a, append(newSolver(b, a, rhs).batch, a.Dim(-2), a.Dim(-1)))
	if c.Bool("transpose") {
		a, upper = b.Call("aten::mT", a), !upper
	}
	x := b.Call("aten::linalg_solve_triangular", a, rhs, lower.Named{"upper": upper, "unitriangular": c.Bool("unitriangular")})
	return []lower.Value{x, copied}
}

func tensorInverse(b *lower.Builder, c lower.Call) lower.Value {
	a, split := c.Tensor("self"), c.Int("ind")
	if split < 1 || split > a.Rank() {
		b.Fail("ind is %d for a tensor of rank %d", split, a.Rank())
	}
	rows, columns := a.Dims()[:split], a.Dims()[split:]
	square := cplx.Of(b, a).Reshape(sym.Product(rows...), sym.Product(columns...))
	return b.Call("aten::reshape", b.Call("aten::linalg_inv", square.Value()), slices.Concat(columns, rows))
}

func tensorSolve(b *lower.Builder, c lower.Call) lower.Value {
	a, rhs := c.Tensor("self"), c.Tensor("other")
	moved := c.Axes("dims", a.Rank())
	a = b.Call("aten::movedim.intlist", a, moved, lower.Axes(a.Rank()-len(moved), a.Rank()))
	square, vector := cplx.Of(b, a).Reshape(rhs.Count(), rhs.Count()), cplx.Of(b, rhs).Reshape(rhs.Count())
	return b.Call("aten::reshape", b.Call("aten::linalg_solve", square.Value(), vector.Value()), a.Dims()[rhs.Rank():])
}
