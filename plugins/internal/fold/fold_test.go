package fold

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

func at(e sym.Expr, n int64) (int64, bool) {
	return e.Eval(func(sym.Symbol) (int64, bool) { return n, true })
}

func TestIntegerDivisionTruncates(t *testing.T) {
	shifted := sym.Var("n").AddInt(-9)
	for _, divisor := range []int64{-4, -1, 1, 2, 3} {
		for n := range int64(20) {
			quotient, _ := at(Quotient(shifted, sym.Int(divisor)), n)
			remainder, _ := at(Remainder(shifted, sym.Int(divisor)), n)
			if quotient != (n-9)/divisor || remainder != (n-9)%divisor {
				t.Errorf("%d by %d gives %d and leaves %d", n-9, divisor, quotient, remainder)
			}
		}
	}
}

func TestScaledAgreesWithFloat32(t *testing.T) {
	claims := 0
	for den := 1; den <= 20; den++ {
		for num := 1; num <= 2*den; num++ {
			scale := float32(num) / float32(den)
			e := Scaled(sym.Var("n"), fact.Real{Value: float64(scale)})
			if e.IsUnknown() {
				continue
			}
			claims++
			for n := range int64(3000) {
				if got, _ := at(e, n); got != int64(float32(n)*scale) {
					t.Fatalf("%d times %v is %d by %s", n, scale, got, e)
				}
			}
		}
	}
	if claims < 300 {
		t.Errorf("only %d scales give an expression", claims)
	}
}

func TestSizesThroughFloatsAgreeWithFloat32(t *testing.T) {
	type step struct {
		symbolic func(a, b fact.Real) fact.Real
		run      func(a, b float32) float32
	}
	steps := []step{
		{Binary{Func: element.Add, Real: AddReals}.OnReals, func(a, b float32) float32 { return a + b }},
		{Binary{Func: element.Sub, Real: SubReals}.OnReals, func(a, b float32) float32 { return a - b }},
		{Binary{Func: element.Mul, Real: MulReals}.OnReals, func(a, b float32) float32 { return a * b }},
		{Binary{Func: element.Div, Real: DivReals}.OnReals, func(a, b float32) float32 { return a / b }},
		{Greatest().OnReals, func(a, b float32) float32 { return max(a, b) }},
		{
			func(a, _ fact.Real) fact.Real { return Rounding(element.Ceil, sym.Expr.CeilDiv).OnReal(a) },
			func(a, _ float32) float32 { return float32(math.Ceil(float64(a))) },
		},
	}
	operands := []float32{0.1, 0.25, 0.5, 0.7, 1, 1.5, 2, 3, -3, 7, 10, 49}
	random, claims := rand.New(rand.NewPCG(1, 2)), 0
	for range 3000 {
		size, run := fraction(sym.Var("n"), 1), func(v float32) float32 { return v }
		for range 1 + random.IntN(4) {
			s, operand, before := steps[random.IntN(len(steps))], operands[random.IntN(len(operands))], run
			size = roundTo(dtype.Float32, s.symbolic(size, fact.Real{Value: float64(operand)}))
			run = func(v float32) float32 { return s.run(before(v), operand) }
		}
		e := Truncate(size)
		if e.IsUnknown() {
			continue
		}
		claims++
		for n := range int64(150) {
			if got, _ := at(e, n); got != int64(run(float32(n))) {
				t.Fatalf("%s is %d at %d, but the run gives %v", e, got, n, run(float32(n)))
			}
		}
	}
	if claims < 1000 {
		t.Errorf("only %d chains give an expression", claims)
	}
}

func TestRejoinKeepsTheValue(t *testing.T) {
	n, joined := sym.Var("n"), 0
	for cut := range int64(5) {
		for shift := range int64(5) {
			e := sym.Min(n, sym.Int(cut)).Add(sym.Max(n.AddInt(-shift), sym.Int(0))).MulInt(3).Add(n)
			simple := Rejoin(e)
			if simple.Equal(n.MulInt(4)) {
				joined++
			}
			for size := range int64(9) {
				got, _ := at(simple, size)
				if want, _ := at(e, size); got != want {
					t.Errorf("%s became %s, which is %d at %d", e, simple, got, size)
				}
			}
		}
	}
	if joined != 5 {
		t.Errorf("%d of 5 cuts were rejoined", joined)
	}
}
