package sym

import "math"

// span is an interval. A lo of NegInf and a hi of PosInf are infinite; all else is finite.
type span struct{ lo, hi int64 }

func (s span) add(o span) span {
	sum := span{NegInf, PosInf}
	if s.lo != NegInf && o.lo != NegInf {
		sum.lo = addClamped(s.lo, o.lo)
	}
	if s.hi != PosInf && o.hi != PosInf {
		sum.hi = addClamped(s.hi, o.hi)
	}
	return sum
}

func (s span) mul(o span) span {
	product := span{PosInf, NegInf}
	for i, a := range [2]int64{s.lo, s.hi} {
		for j, b := range [2]int64{o.lo, o.hi} {
			n, ok := mul64(a, b)
			if !ok || n != 0 && (s.infinite(i) || o.infinite(j)) {
				n = infinity((a < 0) == (b < 0))
			}
			product = span{min(product.lo, n), max(product.hi, n)}
		}
	}
	return product
}

func (s span) infinite(end int) bool { return end == 0 && s.lo == NegInf || end == 1 && s.hi == PosInf }

func (s span) neg() span { return s.mul(span{-1, -1}) }

// floorDiv bounds s // d over the divisors in d other than 0.
func (s span) floorDiv(d span) span {
	q := span{PosInf, NegInf}
	if d.hi > 0 {
		q = s.floorDivPositive(span{max(d.lo, 1), d.hi})
	}
	if d.lo < 0 {
		r := s.neg().floorDivPositive(span{d.lo, min(d.hi, -1)}.neg())
		q = span{min(q.lo, r.lo), max(q.hi, r.hi)}
	}
	return q
}

func (s span) floorDivPositive(d span) span {
	q := s
	if s.lo != NegInf {
		q.lo = min(floorDiv64(s.lo, d.lo), floorDiv64(s.lo, d.hi))
		if d.hi == PosInf {
			q.lo = min(q.lo, 0)
		}
	}
	if s.hi != PosInf {
		q.hi = max(floorDiv64(s.hi, d.lo), floorDiv64(s.hi, d.hi))
		if d.hi == PosInf {
			q.hi = max(q.hi, -1)
		}
	}
	return q
}

func infinity(positive bool) int64 {
	if positive {
		return PosInf
	}
	return NegInf
}

func addClamped(a, b int64) int64 {
	if n, ok := add64(a, b); ok {
		return n
	}
	return infinity(a > 0)
}

func add64(a, b int64) (int64, bool) {
	n := a + b
	return n, (n > a) == (b > 0)
}

func mul64(a, b int64) (int64, bool) {
	n := a * b
	if a == int64(int32(a)) && b == int64(int32(b)) || a == 0 {
		return n, true
	}
	return n, n/a == b && (a != -1 || b != math.MinInt64)
}

// floorDiv64 rounds toward minus infinity.
func floorDiv64(a, b int64) int64 {
	q := a / b
	if a%b != 0 && (a < 0) != (b < 0) {
		q--
	}
	return q
}

// mod64 has the sign of b.
func mod64(a, b int64) int64 { return a - b*floorDiv64(a, b) }

// gcd is positive unless both are 0. The first must not be MinInt64, nor the second if the first is 0.
func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return max(a, -a)
}
