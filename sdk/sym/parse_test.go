package sym

import (
	"slices"
	"strings"
	"testing"
)

var parseRows = [][2]string{
	{"past + seq", "past+seq"},
	{" s ", "s"},
	{"größe*2", "2*größe"},
	{"floor(h/2)", "h//2"},
	{"floor(h/2 - 1/2) + 1", "(h+1)//2"},
	{"floor(floor(h/2)/2)", "h//4"},
	{"ceiling(h/3)", "(h+2)//3"},
	{"floor(a*b/c)", "(a*b)//c"},
	{"Min(6, s)", "min(6,s)"},
	{"Mod(s, 8)", "s-8*(s//8)"},
	{"FloorDiv(s, 2)", "s//2"},
	{"-s**2", "-s*s"},
	{"4*s/2", "2*s"},
	{"-7//2", "-4"},
	{"7%-2", "-1"},
	{"-(s//2)", "-(s//2)"},
	{"max(a,b)*min(1,a,b)", "max(a,b)*min(1,a,b)"},
	{"c//max(a,b)*min(1,a,b)", "(c//max(a,b))*min(1,a,b)"},
	{"max(2,s)*min(1,2,s)", "min(1,s)*max(2,s)"},
}

func TestParse(t *testing.T) {
	for _, row := range parseRows {
		e := Parse(row[0], nil)
		if s, ok := e.Symbol(); e.String() != row[1] || ok && !isIdentifier(s.Name) {
			t.Errorf("%q reads as %s, want %s", row[0], e.Encode(), row[1])
		}
	}
}

func TestOtherTextIsOneName(t *testing.T) {
	for _, text := range []string{
		"", "?", "batch size", "h/2", "a.b", "f(x)", "a+", "(a", "2x", "1.5", "007", "a//0", "a[1:2]", `"a"`, "2**s",
		"min()", "min(a//0,b)", "max(a,b//0)", "99999999999999999999", "\xff", strings.Repeat("(", 1<<20),
	} {
		var asked []string
		e := Parse(text, func(name string) Expr {
			asked = append(asked, name)
			return Var(name)
		})
		if !e.Equal(Var(text)) || !slices.Equal(asked, []string{text}) {
			t.Errorf("%.20q reads as %.40s after asking for %.20q", text, e.Encode(), asked)
		}
		if !decode(t, e.Encode()).Equal(e) || e.String() != text {
			t.Errorf("the name %.20q is not kept", text)
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	for _, text := range []string{
		"", "-", "+1", "a b", "a/2", "a[3:2]", "a[1", `"a`, "f(a)", "min()", "9223372036854775808",
		strings.Repeat("-", 1<<20), strings.Repeat("min(", 1<<20), strings.Repeat("a+", 1<<20) + "a",
	} {
		if e, err := Decode(text); err == nil {
			t.Errorf("%.20q decodes as %v", text, e)
		} else if len(err.Error()) > 200 {
			t.Errorf("the error for %.20q is %d bytes long", text, len(err.Error()))
		}
	}
}

func TestLargestExpressionsSurviveText(t *testing.T) {
	a, b := Var("a"), Var("b")
	for _, grow := range []func(Expr) Expr{
		func(e Expr) Expr { return e.Mul(a) },
		func(e Expr) Expr { return e.MulInt(-3).AddInt(1).DivInt(7) },
		func(e Expr) Expr { return Int(-5).FloorDiv(e.Neg().AddInt(-1)).Neg() },
		func(e Expr) Expr { return Broadcast(e.Mul(b), a) },
	} {
		e := a
		for next := grow(e); !next.IsUnknown() && !next.Equal(e); next = grow(e) {
			e = next
		}
		if !decode(t, e.Encode()).Equal(e) || !Parse(e.String(), nil).Equal(e) {
			t.Errorf("%v does not survive", e)
		}
	}
}

func FuzzText(f *testing.F) {
	for _, row := range parseRows {
		f.Add(row[0])
	}
	f.Add(`broadcast("?1",a[1:9])//(b[:]-9223372036854775808)`)
	f.Fuzz(func(t *testing.T, text string) {
		parsed := Parse(text, nil)
		if parsed.IsUnknown() {
			t.Fatal("Parse gave Unknown")
		}
		decoded, _ := Decode(text)
		for _, e := range []Expr{parsed, decoded} {
			if again := decode(t, e.Encode()); again.Encode() != e.Encode() {
				t.Errorf("%s decodes as %s", e.Encode(), again.Encode())
			}
		}
	})
}
