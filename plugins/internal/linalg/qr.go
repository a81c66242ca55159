package linalg

import (
	"github.com/opdock/opdock/plugins/internal/cplx"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk/lower"
)

// reflector is the matrix I - τ v vᴴ. It acts on the last rows, as many as v has.
type reflector struct{ v, tau matrix }

func (r reflector) times(m matrix) matrix { return m.Sub(r.v.Mul(r.v.Conj().Mul(m).Sum(0).Mul(r.tau))) }

func (r reflector) adjoint() reflector { return reflector{r.v, r.tau.Conj()} }

// reflectorFor returns the reflector whose adjoint leaves of a column only its first element, and that element,
// which is real. The signs are LAPACK's.
func (s solver) reflectorFor(column matrix, rows int) (reflector, matrix) {
	first, below := column.Narrow(0, 0, 1), s.masked(s.Greater(s.numbers(rows, 0), 0), column)
	length := s.Call("aten::linalg_vector_norm", column.Abs(), 2, []int{0}, true)
	excess := s.Reduce("ReduceSum", s.magnitude(below), []int{0}, true)
	if !first.IsReal() {
		excess = s.Add(excess, numeric.Abs(s.Builder, first.Im))
	}
	done := s.Equal(excess, 0)
	left := s.real(s.Where(done, first.Re, s.Where(s.Less(first.Re, 0), length, s.Neg(length))))
	gap := first.Sub(left)
	tau := s.masked(s.Not(done), gap.Neg().Div(left))
	gap.Re = s.Where(done, 1, gap.Re)
	return reflector{s.withLeadingOne(below.Div(gap), rows), tau}, left
}

func (s solver) withLeadingOne(column matrix, rows int) matrix {
	isFirst := s.Equal(s.numbers(rows, 0), 0)
	column = s.masked(s.Not(isFirst), column)
	column.Re = s.Where(isFirst, 1, column.Re)
	return column
}

// householder returns R with the reflectors' vectors below its diagonal, and the reflectors.
func (s solver) householder(a matrix, rows, columns int) (matrix, []reflector) {
	var reflectors []reflector
	for k := range min(rows, columns) {
		r, diagonal := s.reflectorFor(s.block(a, k, rows, k, k+1), rows-k)
		parts := []matrix{cplx.Concat(0, diagonal, r.v.Narrow(0, 1, rows-k-1))}
		if k+1 < columns {
			parts = append(parts, r.adjoint().times(s.block(a, k, rows, k+1, columns)))
		}
		changed := cplx.Concat(1, append([]matrix{s.block(a, k, rows, 0, k)}, parts...)...)
		a, reflectors = cplx.Concat(0, a.Narrow(0, 0, k), changed), append(reflectors, r)
	}
	return a, reflectors
}

// reflect multiplies m by the product of the reflectors, or by its adjoint.
func (s solver) reflect(reflectors []reflector, m matrix, rows int, byAdjoint bool) matrix {
	for i := range reflectors {
		k := len(reflectors) - 1 - i
		r := reflectors[k]
		if byAdjoint {
			k, r = i, reflectors[i].adjoint()
		}
		m = cplx.Concat(0, m.Narrow(0, 0, k), r.times(m.Narrow(0, k, rows-k)))
	}
	return m
}

// readReflectors is the inverse of packedQR.
func (s solver) readReflectors(vectors, taus lower.Value) (reflectors []reflector, rows, columns int) {
	rows, columns = s.fixed(vectors)
	taus = cplx.Of(s.Builder, taus).Reshape(append(taus.Dims(), size(1))...).Value()
	count, _ := s.fixed(taus)
	packed, tau := s.in(vectors), s.in(taus)
	for k := range count {
		reflectors = append(reflectors, reflector{s.withLeadingOne(s.block(packed, k, rows, k, k+1), rows-k), tau.Narrow(0, k, 1)})
	}
	return reflectors, rows, columns
}

func qr(b *lower.Builder, c lower.Call) []lower.Value {
	a, mode := c.Tensor("A"), c.String("mode")
	s := newSolver(b, a)
	rows, columns := s.fixed(a)
	inner := min(rows, columns)
	if mode == "complete" {
		inner = rows
	}
	packed, reflectors := s.householder(s.in(a), rows, columns)
	q := s.typed(s.reflect(reflectors, s.identity(rows, inner), rows, false), size(rows), size(inner))
	if mode == "r" {
		q = b.Cast(b.Full(s.typ.Real(), 0, size(0)), s.typ)
	}
	return []lower.Value{q, s.typed(s.triangle(packed.Narrow(0, 0, inner), inner, columns, 0), size(inner), size(columns))}
}

func packedQR(b *lower.Builder, c lower.Call) []lower.Value {
	a := c.Tensor("self")
	s := newSolver(b, a)
	rows, columns := s.fixed(a)
	packed, reflectors := s.householder(s.in(a), rows, columns)
	taus := []matrix{s.zeros(0, 1)}
	for _, r := range reflectors {
		taus = append(taus, r.tau)
	}
	return []lower.Value{s.typed(packed, size(rows), size(columns)), s.typed(cplx.Concat(0, taus...), size(len(reflectors)))}
}

func householderProduct(b *lower.Builder, c lower.Call) lower.Value {
	s := newSolver(b, c.Tensor(c.Arg(0)))
	reflectors, rows, columns := s.readReflectors(c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1)))
	return s.typed(s.reflect(reflectors, s.identity(rows, columns), rows, false), size(rows), size(columns))
}

func timesQ(b *lower.Builder, c lower.Call) lower.Value {
	other, byAdjoint := c.Tensor("input3"), c.Bool("transpose")
	s := newSolver(b, c.Tensor("self"), other)
	reflectors, rows, _ := s.readReflectors(c.Tensor("self"), c.Tensor("input2"))
	if c.Bool("left") {
		return s.typed(s.reflect(reflectors, s.in(other), rows, byAdjoint), other.Dim(-2), other.Dim(-1))
	}
	return s.typed(adjoint(s.reflect(reflectors, adjoint(s.in(other)), rows, !byAdjoint)), other.Dim(-2), other.Dim(-1))
}
