package linalg

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// factors is a factorisation P A = L U.
type factors struct {
	// packed has U, and below the diagonal L, whose own diagonal is 1.
	packed matrix
	// order gives, as a column of int64, the row of A that is each row of P A.
	order lower.Value
	// For each step: its element of U's diagonal, and how far below its row the pivot was.
	diagonal []matrix
	offsets  []lower.Value
}

// factor is Gaussian elimination. As in LAPACK, the pivot is the first element with the largest |re| + |im|.
func (s solver) factor(a matrix, rows, columns int) factors {
	batch := a.Re.Dim(2)
	// One more column holds the number of each row, and follows the swaps.
	numbers := s.Expand(s.Cast(s.numbers(rows, 0), s.typ.Real()), size(rows), size(1), batch)
	rest := cplx.Concat(1, a, s.real(numbers))
	var f factors
	var done []matrix
	for k := range min(rows, columns) {
		left, top := rows-k-1, rest
		offset := s.Full(dtype.Int64, 0, size(1), size(1), batch)
		if left > 0 {
			offset = s.Op("ArgMax", s.magnitude(rest.Narrow(1, k, 1)), lower.Attrs{"axis": 0, "keepdims": 1})
			isPivot := s.Equal(s.numbers(left+1, 0), offset)
			top = s.masked(isPivot, rest).Sum(0)
			rest = cplx.Where(s.Narrow(isPivot, 0, 1, left), rest.Narrow(0, 0, 1), rest.Narrow(0, 1, left))
		}
		pivot := top.Narrow(1, k, 1)
		done, f.diagonal, f.offsets = append(done, top), append(f.diagonal, pivot), append(f.offsets, offset)
		if left > 0 {
			rest = s.eliminate(rest, top, pivot, k, columns)
		}
	}
	if rows > columns || rows == 0 {
		done = append(done, rest)
	}
	all := cplx.Concat(0, done...)
	f.packed, f.order = all.Narrow(1, 0, columns), s.Cast(s.Narrow(all.Re, 1, columns, 1), dtype.Int64)
	return f
}

func (s solver) magnitude(m matrix) lower.Value {
	if m.IsReal() {
		return m.Abs()
	}
	return s.Add(numeric.Abs(s.Builder, m.Re), numeric.Abs(s.Builder, m.Im))
}

// eliminate takes multiples of the pivot's row off the rest, and leaves the multipliers in column k.
func (s solver) eliminate(rest, top, pivot matrix, k, columns int) matrix {
	// Under a pivot of 0 there are only zeros, which stay.
	pivot.Re = s.Where(pivot.IsZero(), 1, pivot.Re)
	multipliers := rest.Narrow(1, k, 1).Div(pivot)
	parts := []matrix{multipliers}
	if k > 0 {
		parts = []matrix{rest.Narrow(1, 0, k), multipliers}
	}
	if after := columns - k - 1; after > 0 {
		parts = append(parts, rest.Narrow(1, k+1, after).Sub(multipliers.Mul(top.Narrow(1, k+1, after))))
	}
	return cplx.Concat(1, append(parts, rest.Narrow(1, columns, 1))...)
}

func (s solver) singular(f factors) lower.Value {
	var zero []lower.Value
	for _, pivot := range f.diagonal {
		zero = append(zero, pivot.IsZero())
	}
	return s.firstFailure(zero)
}

// pivots returns, for each step, the number from 1 of the row that it swapped in.
func (s solver) pivots(f factors) lower.Value {
	steps := len(f.offsets)
	if steps == 0 {
		return s.Full(dtype.Int32, 0, append(slices.Clip(s.batch), size(0))...)
	}
	rows := s.Add(s.Concat(0, f.offsets...), s.Add(s.numbers(steps, 0), 1))
	return s.out(s.real(s.Cast(rows, dtype.Int32)), size(steps))
}

// orderOf is the inverse of pivots: it does their swaps on the numbers of the rows, or undoes them.
func (s solver) orderOf(pivots lower.Value, rows, steps int, undo bool) lower.Value {
	swapped := s.Sub(s.Cast(s.in(s.Unsqueeze(pivots, -1)).Re, dtype.Int64), 1)
	numbers, ks := s.numbers(rows, 0), lower.Axes(0, steps)
	order := s.Expand(numbers, size(rows), size(1), swapped.Dim(2))
	if undo {
		slices.Reverse(ks)
	}
	for _, k := range ks {
		isOther := s.Equal(numbers, s.Narrow(swapped, 0, k, 1))
		other := s.Reduce("ReduceSum", s.Where(isOther, order, 0), []int{0}, true)
		order = s.Where(s.Equal(numbers, k), other, s.Where(isOther, s.Narrow(order, 0, k, 1), order))
	}
	return order
}

// reordered returns m with the rows that order lists.
func (s solver) reordered(m matrix, order lower.Value) matrix {
	return m.Map(func(part lower.Value) lower.Value { return s.Call("aten::take_along_dim", part, order, 0) })
}

// permutation returns the matrix that reorders rows in this way.
func (s solver) permutation(order lower.Value, rows int) matrix {
	return s.real(s.Cast(s.Equal(order, s.numbers(rows, 1)), s.typ.Real()))
}

// substituteLU solves L U X = B.
func (s solver) substituteLU(packed, b matrix, n int) matrix {
	return s.substitute(packed, s.substitute(packed, b, n, false, true), n, true, false)
}

// factorArgument factors a call's first argument.
func factorArgument(b *lower.Builder, c lower.Call) (s solver, f factors, rows, columns int) {
	a := c.Tensor(c.Arg(0))
	s = newSolver(b, a)
	if c.Has("pivot") && !c.Bool("pivot") {
		b.Decline("it is asked not to pivot")
	}
	rows, columns = s.fixed(a)
	return s, s.factor(s.in(a), rows, columns), rows, columns
}

func luFactor(b *lower.Builder, c lower.Call) []lower.Value {
	s, f, rows, columns := factorArgument(b, c)
	return results(c, s.typed(f.packed, size(rows), size(columns)), s.pivots(f), s.singular(f))
}

// unpack returns P, L and U such that A = P L U.
func (s solver) unpack(packed matrix, order lower.Value, rows, columns int) []lower.Value {
	steps := min(rows, columns)
	l := s.triangle(packed.Narrow(1, 0, steps), rows, steps, -1).Add(s.identity(rows, steps))
	u := s.triangle(packed.Narrow(0, 0, steps), steps, columns, 0)
	return []lower.Value{
		s.typed(transposed(s.permutation(order, rows)), size(rows), size(rows)),
		s.typed(l, size(rows), size(steps)), s.typed(u, size(steps), size(columns)),
	}
}

func luMatrices(b *lower.Builder, c lower.Call) []lower.Value {
	s, f, rows, columns := factorArgument(b, c)
	return s.unpack(f.packed, f.order, rows, columns)
}

func luUnpack(b *lower.Builder, c lower.Call) []lower.Value {
	packed := c.Tensor("LU_data")
	s := newSolver(b, packed)
	rows, columns := s.fixed(packed)
	order := s.orderOf(c.Tensor("LU_pivots"), rows, min(rows, columns), false)
	unpacked := s.unpack(s.in(packed), order, rows, columns)
	for i, flag := range []string{"unpack_pivots", "unpack_data", "unpack_data"} {
		if !c.Bool(flag) {
			unpacked[i] = b.Cast(b.Full(s.typ.Real(), 0, size(0)), s.typ)
		}
	}
	return unpacked
}

func luSolve(b *lower.Builder, c lower.Call) lower.Value {
	packed, rhs, left := c.Tensor("LU"), c.Tensor("B"), c.Bool("left")
	s := newSolver(b, packed, rhs)
	n, _ := s.fixed(packed)
	lu, x := s.in(packed), s.in(rhs)
	if !left { // X A = B is Aᴴ Xᴴ = Bᴴ
		x = adjoint(x)
	}
	if ofAdjoint := c.Bool("adjoint") == left; ofAdjoint {
		x = s.substitute(adjoint(lu), s.substitute(adjoint(lu), x, n, false, false), n, true, true)
		x = s.reordered(x, s.orderOf(c.Tensor("pivots"), n, n, true))
	} else {
		x = s.substituteLU(lu, s.reordered(x, s.orderOf(c.Tensor("pivots"), n, n, false)), n)
	}
	if !left {
		x = adjoint(x)
	}
	return s.typed(x, rhs.Dim(-2), rhs.Dim(-1))
}

func olderLUSolve(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::linalg_lu_solve", c.Tensor("LU_data"), c.Tensor("LU_pivots"), c.Tensor("self"))
}

// signedProduct multiplies a function of U's diagonal, and changes the sign for each swap.
func (s solver) signedProduct(f factors, of func(matrix) matrix) lower.Value {
	product := s.identity(1, 1)
	for k, pivot := range f.diagonal {
		product = product.Mul(of(pivot)).Scale(s.Where(s.Equal(f.offsets[k], 0), pivot.Const(1).Re, -1))
	}
	return s.typed(product)
}

// withoutFactors leaves undefined the factors that some overloads give after their results. PyTorch may factor the transpose there.
func withoutFactors(b *lower.Builder, c lower.Call, values ...lower.Value) []lower.Value {
	if c.Wanted(len(values)) || c.Wanted(len(values)+1) {
		b.Decline("the program reads the factors that PyTorch keeps for the backward pass")
	}
	return append(values, lower.Value{}, lower.Value{})
}

func determinant(b *lower.Builder, c lower.Call) []lower.Value {
	s, f, _, _ := factorArgument(b, c)
	return results(c, withoutFactors(b, c, s.signedProduct(f, func(m matrix) matrix { return m }))...)
}

func signedLogDeterminant(b *lower.Builder, c lower.Call) []lower.Value {
	s, f, _, _ := factorArgument(b, c)
	log := s.zeros(1, 1)
	for _, pivot := range f.diagonal {
		log.Re = b.Add(log.Re, numeric.Log(b, pivot.Abs()))
	}
	return results(c, withoutFactors(b, c, s.signedProduct(f, matrix.Sign), s.out(log))...)
}

func logDeterminant(b *lower.Builder, c lower.Call) lower.Value {
	parts := b.CallN(2, "aten::linalg_slogdet", c.Tensor("self"))
	return b.Call("aten::add.Tensor", b.Call("aten::log", parts[0]), parts[1])
}
