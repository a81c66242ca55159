package formula

import (
	"strings"
	"testing"

	"github.com/opdock/opdock/sdk/sym"
)

func FuzzExpression(f *testing.F) {
	f.Add("FloorDiv(Add(Symbol('s1', integer=True), Integer(-1)), Integer(2))")
	f.Add("Piecewise(ExprCondPair(TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s1')))), true))")
	f.Add("not 1 <= L['x'].size()[0] % 2 < 3 ** 2 or (4 if L['y'].a == 1e-3 else math.ceil(-5 / 2))")
	f.Fuzz(func(t *testing.T, text string) {
		x := Int(sym.Var("x"))
		formula := Parse(text, Names{Symbol: sym.Var, Path: func([]string) *Formula { return x }})
		if formula == nil {
			return
		}
		// Computing with a symbol, and with its value from the start, must agree.
		five := func(sym.Symbol) (sym.Expr, bool) { return sym.Int(5), true }
		late, lateOK := formula.Size(func(s sym.Symbol) (sym.Expr, bool) { return s.Expr(), true }).Subst(five).Const()
		early, earlyOK := formula.Size(five).Const()
		if logic := strings.ToLower(text); lateOK && earlyOK && late != early && !strings.Contains(logic, "and") && !strings.Contains(logic, "or") {
			t.Errorf("%s is %d and %d", text, late, early)
		}
	})
}
