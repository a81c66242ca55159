package sym

import (
	"slices"
	"strconv"
	"sync"
	"testing"
)

func decode(t testing.TB, text string) Expr {
	t.Helper()
	e, err := Decode(text)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// read takes either syntax.
func read(text string) Expr {
	if e, err := Decode(text); err == nil {
		return e
	}
	return Parse(text, nil)
}

func TestSimplify(t *testing.T) {
	for _, row := range [][2]string{
		{"(a+b)*(a-b)", "a*a-b*b"},
		{"((h-1)//2+1-1)//2+1", "(h+3)//4"},
		{"(h-1)//4+1", "(h+3)//4"},
		{"-(-h//4)", "(h+3)//4"},
		{"(4*a+b+9)//4", "a+(b+1)//4+2"},
		{"(6*a+3)//4", "(3*a+1)//2"},
		{"(a*b)//a", "b"},
		{"(a*b+c)//a", "b+c//a"},
		{"(6*a*b)//(4*a)", "(3*b)//2"},
		{"(b*(p+s)*768)//((p+s)*64)", "12*b"},
		{"(b*(p+s))//((p+s)*2)", "b//2"},
		{"(c*(p+s))//(b*(p+s))", "c//b"},
		{"((h//2+1)*(w//2+1)*64)//(w//2+1)", "64*(h//2)+64"},
		{"(s%8)%4", "s-4*(s//4)"},
		{"(s%7)//7", "0"},
		{"(h+(7-h%7)%7)%7", "0"},
		{"(h+(7-h%7)%7)//7", "(h+6)//7"},
		{"(a%b)%b", "-b*(a//b)+a"},
		{"s[0:7]//8", "0"},
		{"min(a,min(a,b))", "min(a,b)"},
		{"min(a,max(a,b))", "a"},
		{"min(s,s+p)", "s"},
		{"min(9223372036854775807,s)", "s"},
		{"min(9223372036854775807,s+p)", "p+s"},
		{"max(0,s-9223372036854775807)", "0"},
		{"max(-1,s-9223372036854775808)", "-1"},
		{"max(0,s)", "s"},
		{"max(0,s-min(s,1))", "s-min(1,s)"},
		{"min(min(s,5)+1,3)", "min(3,s+1)"},
		{"min(s,max(s-1,0))", "max(0,s-1)"},
		{"min(s,s//2)", "s//2"},
		{"min(a*b[1:],a)", "a"},
		{"broadcast(a,a)", "a"},
		{"broadcast(1,a)", "a"},
		{"broadcast(a,3)", "3"},
		{"broadcast(a,0)", "0"},
		{"broadcast(a,b+2)", "b+2"},
		{"broadcast(a,2*b)", "2*b"},
		{"broadcast(b,a)", "broadcast(a,b)"},
		{"broadcast(a,broadcast(a,b))", "broadcast(a,b)"},
		{"broadcast(broadcast(c,a),b)", "broadcast(a,b,c)"},
		{"broadcast(min(a,1),a)", "a"},
		{"broadcast(min(a,512),a)", "a"},
		{"broadcast(min(a,1),broadcast(a,b))", "broadcast(a,b)"},
		{"broadcast(min(broadcast(a,b),1),broadcast(a,b))", "broadcast(a,b)"},
		{"broadcast(a+1,b+1)", "max(a+1,b+1)"},
		{"broadcast(a+1,broadcast(c,b+1))", "broadcast(c,max(a+1,b+1))"},
		{"broadcast(2,3)", "unknown()"},
		{"s//0", "unknown()"},
		{"9223372036854775807+1", "unknown()"},
		{"s*4294967296*4294967296", "unknown()"},
		{"unknown()*0", "unknown()"},
	} {
		if got := read(row[0]).Encode(); got != row[1] {
			t.Errorf("%s is %s, want %s", row[0], got, row[1])
		}
	}
}

func TestCompare(t *testing.T) {
	ops := map[string]func(a, b Expr) Truth{"==": Expr.Eq, "<": Expr.Less, "<=": Expr.LessEq, ">=": Expr.GreaterEq}
	for _, row := range []struct {
		a, op, b string
		want     Truth
	}{
		{"min(s,512)", "<=", "s", Yes},
		{"s-min(s,1)", ">=", "0", Yes},
		{"2*(s//2)", "<=", "s", Yes},
		{"s%7", "<=", "6", Yes},
		{"s%7", ">=", "0", Yes},
		{"s%7", "<", "6", Maybe},
		{"a%b", "<", "b", Yes},
		{"a%b", ">=", "0", Yes},
		{"a//b", "<=", "a", Yes},
		{"s", "<=", "9223372036854775807", Yes},
		{"s", "<", "9223372036854775807", Maybe},
		{"s-min(s,1)", "==", "max(s-1,0)", Yes},
		{"b*(s-min(s,1))", "==", "b*max(s-1,0)", Yes},
		{"s//2+(s+1)//2", "==", "s", Yes},
		{"min(s,5)//2", "<=", "s//2", Yes},
		{"3*min(s//4,p)", "<=", "3*(s//4)", Yes},
		{"(h+6)//7*7", ">=", "h", Yes},
		{"broadcast(a,b)", "<=", "a+b", Yes},
		{"broadcast(a,b)", ">=", "a", Maybe},
		{"2*a", "==", "2*b+1", No},
		{"a", "==", "b", Maybe},
		{"a+1", "<=", "a", No},
		{"unknown()", "==", "unknown()", Maybe},
		{"unknown()", "<=", "9223372036854775807", Maybe},
	} {
		if got := ops[row.op](read(row.a), read(row.b)); got != row.want {
			t.Errorf("%s %s %s is %v, want %v", row.a, row.op, row.b, got, row.want)
		}
	}
}

func TestPow(t *testing.T) {
	for _, row := range [][3]string{
		{"a+1", "2", "a*a+2*a+1"}, {"a", "0", "1"}, {"-2", "63", "-9223372036854775808"},
		{"2", "63", "unknown()"}, {"a", "-1", "unknown()"}, {"2", "a", "unknown()"},
	} {
		if got := read(row[0]).Pow(read(row[1])).Encode(); got != row[2] {
			t.Errorf("%s to the power %s is %s, want %s", row[0], row[1], got, row[2])
		}
	}
}

func TestAssumingPositive(t *testing.T) {
	for _, row := range [][2]string{
		{"d+min(d,1)-1", "d"},
		{"max(d[0:9]-1,0)", "d[0:9]-1"},
		{"broadcast(a,b)", "max(a,b)"},
		{"min(d,2)", "min(2,d)"},
		{"min(d[-1:],1)", "min(1,d[-1:])"},
	} {
		if got := decode(t, row[0]).AssumingPositive().Encode(); got != row[1] {
			t.Errorf("%s gives %s, want %s", row[0], got, row[1])
		}
	}
}

func TestSymbols(t *testing.T) {
	e := decode(t, `b*min(b,"?1")+a[2:5]`)
	want := []Symbol{{"?1", 0, PosInf}, {"a", 2, 5}, {"b", 0, PosInf}}
	if got := e.Symbols(); !slices.Equal(got, want) || !e.HasFresh() {
		t.Errorf("got %v, fresh %v", got, e.HasFresh())
	}
	if same := e.Subst(func(s Symbol) (Expr, bool) { return s.Expr(), true }); same.p != e.p {
		t.Error("a substitution that changes nothing made a new expression")
	}
	named := e.Subst(func(s Symbol) (Expr, bool) { return Var("b"), s.Fresh() })
	if named.HasFresh() || named.Encode() != "b*b+a[2:5]" {
		t.Errorf("got %s, fresh %v", named.Encode(), named.HasFresh())
	}
	if _, ok := e.Eval(func(s Symbol) (int64, bool) { return 2, !s.Fresh() }); ok {
		t.Error("evaluated without a value for every symbol")
	}
}

func TestSizeCap(t *testing.T) {
	e := Int(1)
	for i := range 20 {
		e = e.Mul(Var("s" + strconv.Itoa(i)).AddInt(1))
	}
	if same := e; !e.IsUnknown() || e.Equal(same) {
		t.Errorf("got %v", e)
	}
}

func TestCheapOperationsDoNotAllocate(t *testing.T) {
	s, p := Var("s"), Var("p")
	total := s.Add(p)
	if n := testing.AllocsPerRun(10, func() {
		c, _ := Decode("-12")
		c = Product(c, c).Sub(c).CeilDiv(Int(5)).ModInt(7)
		c, _ = Broadcast(Max(c, Int(4)), Int(1)).ExactDiv(Int(2))
		Broadcast(s, c)
		Min(Max(total, Int(0)), Int(PosInf)).AddInt(1).Eq(total)
		total.Encode()
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestConcurrentUse(t *testing.T) {
	e := read("s%7")
	var wg sync.WaitGroup
	for i := range int64(8) {
		wg.Go(func() {
			shifted := e.AddInt(i + 1)
			lo, hi := shifted.Bounds()
			if text := shifted.Encode(); lo != i+1 || hi != i+7 || text != "s-7*(s//7)+"+strconv.FormatInt(i+1, 10) {
				t.Errorf("%s in [%d, %d]", text, lo, hi)
			}
		})
	}
	wg.Wait()
}

func BenchmarkOperations(b *testing.B) {
	batch, s, p := Var("batch"), Var("seq"), Var("past")
	total, half := s.Add(p), s.CeilDiv(Int(2))
	for _, row := range []struct {
		name string
		run  func()
	}{
		{"Add", func() { s.Add(p) }},
		{"Conv", func() { half.AddInt(-1).DivInt(2).AddInt(1) }},
		{"Reshape", func() { Product(batch, total, Int(768)).ExactDiv(Product(batch, Int(64))) }},
		{"Slice", func() { Max(s.Sub(Min(s, Int(1))), Int(0)) }},
		{"Broadcast", func() { Broadcast(batch, s) }},
		{"DecodeSymbol", func() { decode(b, "batch") }},
		{"DecodeSum", func() { decode(b, "batch*past+batch*seq") }},
	} {
		b.Run(row.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				row.run()
			}
		})
	}
}
