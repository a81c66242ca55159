package sym

import (
	"flag"
	"fmt"
	"math/big"
	"math/rand/v2"
	"testing"
)

var seeds = flag.Uint64("seeds", 1000, "random programs for each property")

const points = 24

// sample is an expression beside its values, which math/big computed without simplifying.
type sample struct {
	expr   Expr
	text   string
	values [points]*big.Int // nil where it has no value
}

// world is a set of symbols, their values at some points, and the expressions made of them so far.
type world struct {
	*rand.Rand
	huge    bool
	symbols map[string]sample
	pool    []sample
}

func pick[T any](w *world, options ...T) T { return options[w.IntN(len(options))] }

func newWorld(seed uint64, huge bool) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), huge: huge, symbols: map[string]sample{}}
	for _, name := range []string{"a", "b", "c"} {
		dim := span{0, PosInf}
		r := pick(w, dim, dim, dim, dim, span{1, PosInf}, span{2, 40}, span{0, 1}, span{-9, 9}, span{NegInf, PosInf}, span{NegInf, -1})
		s := sample{expr: VarIn(name, r.lo, r.hi)}
		s.text = s.expr.Encode()
		for i := range points {
			v := pick(w, 0, 1, 1, 2, w.Int64N(9)-4, w.Int64N(12), w.Int64N(200)-50)
			if huge && w.IntN(3) == 0 {
				v = w.hugeInt()
			}
			s.values[i] = big.NewInt(min(max(v, r.lo), r.hi))
		}
		w.symbols[name], w.pool = s, append(w.pool, s)
	}
	return w
}

func (w *world) hugeInt() int64 {
	return pick[int64](w, PosInf, PosInf-1, NegInf, NegInf+1, 1<<62, -1<<62, 1<<32, 1<<31-1)
}

func (w *world) operand() sample {
	if w.IntN(3) > 0 {
		return pick(w, w.pool...)
	}
	n := pick(w, 1, 2, 2, 3, 4, 8, w.Int64N(17)-8)
	if w.huge && w.IntN(2) == 0 {
		n = w.hugeInt()
	}
	s := sample{expr: Int(n), text: fmt.Sprint(n)}
	for i := range points {
		s.values[i] = big.NewInt(n)
	}
	return s
}

type operation struct {
	name   string
	apply  func(a, b Expr) Expr
	oracle func(a, b *big.Int) *big.Int
}

// dividing gives an oracle that passes Python's quotient and remainder to result.
func dividing(result func(q, r *big.Int) *big.Int) func(a, b *big.Int) *big.Int {
	return func(a, b *big.Int) *big.Int {
		if b.Sign() == 0 {
			return nil
		}
		q, r := new(big.Int).QuoRem(a, b, new(big.Int))
		if r.Sign() == -b.Sign() {
			q, r = q.Sub(q, big.NewInt(1)), r.Add(r, b)
		}
		return result(q, r)
	}
}

var operations = []operation{
	{"add", Expr.Add, func(a, b *big.Int) *big.Int { return new(big.Int).Add(a, b) }},
	{"sub", Expr.Sub, func(a, b *big.Int) *big.Int { return new(big.Int).Sub(a, b) }},
	{"mul", Expr.Mul, func(a, b *big.Int) *big.Int { return new(big.Int).Mul(a, b) }},
	{"div", Expr.FloorDiv, dividing(func(q, _ *big.Int) *big.Int { return q })},
	{"mod", Expr.Mod, dividing(func(_, r *big.Int) *big.Int { return r })},
	{"ceil", Expr.CeilDiv, dividing(func(q, r *big.Int) *big.Int { return q.Add(q, big.NewInt(int64(r.Sign()*r.Sign()))) })},
	{"min", Min, func(a, b *big.Int) *big.Int { return big.NewInt(min(a.Int64(), b.Int64())) }},
	{"max", Max, func(a, b *big.Int) *big.Int { return big.NewInt(max(a.Int64(), b.Int64())) }},
	{"broadcast", Broadcast, func(a, b *big.Int) *big.Int {
		switch x, y := a.Int64(), b.Int64(); {
		case x < 0 || y < 0:
			return nil
		case x == 1:
			return b
		case y == 1 || x == y:
			return a
		}
		return nil
	}},
}

// grow combines two earlier samples, so that parts recur as they do in a model.
func (w *world) grow() sample {
	op, a, b := pick(w, operations...), w.operand(), w.operand()
	s := sample{expr: op.apply(a.expr, b.expr), text: fmt.Sprintf("%s(%s, %s)", op.name, a.text, b.text)}
	for i := range points {
		if a.values[i] != nil && b.values[i] != nil {
			if v := op.oracle(a.values[i], b.values[i]); v != nil && v.IsInt64() {
				s.values[i] = v
			}
		}
	}
	if !s.expr.IsUnknown() {
		w.pool = append(w.pool, s)
	}
	return s
}

func (w *world) at(i int) func(Symbol) (int64, bool) {
	return func(s Symbol) (int64, bool) { return w.symbols[s.Name].values[i].Int64(), true }
}

func (w *world) describe(i int) string {
	return fmt.Sprintf("a=%v b=%v c=%v", w.symbols["a"].values[i], w.symbols["b"].values[i], w.symbols["c"].values[i])
}

// agree checks that e has the values of s. Only huge numbers excuse an overflow on the way.
func (w *world) agree(t *testing.T, e Expr, s sample) {
	t.Helper()
	lo, hi := e.Bounds()
	for i, want := range s.values {
		if want == nil {
			continue
		}
		got, ok := e.Eval(w.at(i))
		if ok && got != want.Int64() || !ok && !w.huge && want.BitLen() < 24 || want.Int64() < lo || want.Int64() > hi {
			t.Fatalf("%s is %v at %s, but %s in [%d, %d] gives %d, %v", s.text, want, w.describe(i), e.Encode(), lo, hi, got, ok)
		}
	}
}

func forSamples(t *testing.T, check func(t *testing.T, w *world, s sample)) {
	for name, huge := range map[string]bool{"small": false, "huge": true} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				w := newWorld(seed, huge)
				for range 10 {
					if s := w.grow(); !s.expr.IsUnknown() {
						check(t, w, s)
					}
				}
			}
		})
	}
}

func TestValuesAndBoundsAreRight(t *testing.T) {
	forSamples(t, func(t *testing.T, w *world, s sample) { w.agree(t, s.expr, s) })
}

func TestComparisonsNeverLie(t *testing.T) {
	forSamples(t, func(t *testing.T, w *world, s sample) {
		o := w.operand()
		a, b := s.expr, o.expr
		claims := []Truth{a.Eq(b), a.Less(b), a.LessEq(b), a.Greater(b), a.GreaterEq(b)}
		for i := range points {
			if s.values[i] == nil || o.values[i] == nil {
				continue
			}
			c := s.values[i].Cmp(o.values[i])
			for j, holds := range []bool{c == 0, c < 0, c <= 0, c > 0, c >= 0} {
				if claims[j] == truth(!holds, holds) {
					t.Fatalf("%s against %s: %v, wrong at %s", s.text, o.text, claims, w.describe(i))
				}
			}
		}
	})
}

func TestTextAndTermsGiveTheExpressionBack(t *testing.T) {
	forSamples(t, func(t *testing.T, w *world, s sample) {
		e := s.expr
		constant, terms := e.Terms()
		rebuilt := Int(constant)
		for _, term := range terms {
			product := Int(term.Coef)
			for _, a := range term.Factors {
				product = product.Mul(a.Expr())
			}
			rebuilt = rebuilt.Add(product)
		}
		parsed := Parse(e.String(), func(name string) Expr { return w.symbols[name].expr })
		for i, got := range []Expr{rebuilt, decode(t, e.Encode()), parsed} {
			if !got.Equal(e) || string(got.AppendEncoded(nil)) != e.Encode() {
				t.Fatalf("%s is %s, and comes back by way %d as %s", s.text, e.Encode(), i, got.Encode())
			}
		}
	})
}

func TestSubstitutionKeepsValues(t *testing.T) {
	forSamples(t, func(t *testing.T, w *world, s sample) {
		i, name := w.IntN(points), pick(w, "a", "b", "c")
		one := sample{text: s.text}
		one.values[i] = s.values[i]
		w.agree(t, s.expr.Subst(func(x Symbol) (Expr, bool) {
			v, _ := w.at(i)(x)
			return Int(v), x.Name == name
		}), one)

		for _, symbol := range w.symbols {
			for i, v := range symbol.values {
				if v.Sign() == 0 {
					s.values[i] = nil
				}
			}
		}
		w.agree(t, s.expr.AssumingPositive(), s)
	})
}

func TestAlgebraicLaws(t *testing.T) {
	forSamples(t, func(t *testing.T, w *world, s sample) {
		a, b := s.expr, w.operand().expr
		for i, op := range []func(a, b Expr) Expr{Expr.Add, Expr.Mul, Min, Max, Broadcast} {
			if x, y := op(a, b), op(b, a); !x.Equal(y) && !x.IsUnknown() && !y.IsUnknown() {
				t.Fatalf("operation %d on %s and %s gives %v or %v", i, a.Encode(), b.Encode(), x, y)
			}
		}
		if q, ok := a.ExactDiv(b); ok && !q.Mul(b).Equal(a) && !w.huge {
			t.Fatalf("%v over %v is not %v", a, b, q)
		}
		if product := a.Mul(b); !product.IsUnknown() && !b.Is(0) && !w.huge {
			if q, ok := product.ExactDiv(b); !ok || !q.Equal(a) {
				t.Fatalf("%v over %v is %v, want %v", product, b, q, a)
			}
		}
	})
}

func TestBroadcastIsAssociativeAndAbsorbs(t *testing.T) {
	var dims []Expr
	for _, text := range []string{
		"1", "3", "a", "b", "c", "a*b", "a+b", "a+1", "b+1", "c+2", "2*c", "min(a,1)", "min(a,512)", "(a+1)//2",
	} {
		dims = append(dims, read(text))
	}
	for _, a := range dims {
		for _, b := range dims {
			ab := Broadcast(a, b)
			if again := Broadcast(a, ab); !again.Equal(ab) {
				t.Errorf("%v with %s is %s", a, ab.Encode(), again.Encode())
			}
			for _, c := range dims {
				if x, y := Broadcast(ab, c), Broadcast(a, Broadcast(b, c)); !x.Equal(y) {
					t.Errorf("%v, %v and %v give %s or %s", a, b, c, x.Encode(), y.Encode())
				}
			}
		}
	}
}
