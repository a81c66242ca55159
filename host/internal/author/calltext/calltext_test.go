package calltext

import (
	"fmt"
	"strings"
	"testing"
)

func spell(value any) string {
	switch x := value.(type) {
	case *Tensor:
		return fmt.Sprintf("%s:%s/%t", x.Label, FormatFact(x.Fact), x.Constant != nil)
	case *Call:
		return fmt.Sprintf("%s:%s@%d(%s)->%d", x.Label, x.Op, x.Version, spell(x.Args[0].Value), x.Results)
	case []any:
		var items []string
		for _, item := range x {
			items = append(items, spell(item))
		}
		return fmt.Sprint(items)
	}
	return fmt.Sprintf("%T(%v)", value, value)
}

func TestArguments(t *testing.T) {
	for text, want := range map[string]string{
		`x: f32[B, 3]`:           `=x:f32[B,3]/false`,
		`w = f16[...]`:           `w=:f16[...]/false`,
		`i64[2]=[B,-1]`:          `=:i64[2]=[B,-1]/false`,
		`k: i64[]=3`:             `=k:i64[]=[3]/true`,
		`f32[2] = [1, 0.1]`:      `=:f32[2]=[1,0.1]/true`,
		`s: seq(f32[?,2])`:       `=s:seq(f32[?,2])/false`,
		`m: map(i64,f32[])`:      `=m:map(i64,f32[])/false`,
		`f32[min(B,4),?]`:        `=:f32[min(4,B),?]/false`,
		`[a: bool[2], None,]`:    `=[a:bool[2]/false <nil>(<nil>)]`,
		`f32[3]=0.5`:             `=:f32[3]=[0.5,0.5,0.5]/true`,
		`w: f16[64,64]=...`:      `=w:f16[64,64]/true`,
		`y: Split(x) -> 2`:       `=y:Split@0(sym.Expr(x))->2`,
		`acme::gate@2(y.1)`:      `=:acme::gate@2(calltext.Output({y 1}))->-1`,
		`min(B,4)`:               `=sym.Expr(min(4,B))`,
		`size=[2*B, -1]`:         `size=[sym.Expr(2*B) int64(-1)]`,
		`[1e-5, -inf, True, u8]`: `=[float64(1e-05) float64(-Inf) bool(true) dtype.Type(u8)]`,
		`["a,)\"", 'ij->j']`:     `=[string(a,)") string(ij->j)]`,
	} {
		calls, err := Parse("aten::op.x(" + text + ") -> 2")
		if c := calls[0]; err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := c.Args[0].Name + "=" + spell(c.Args[0].Value); got != want || c.Op != "aten::op.x" || c.Results != 2 {
			t.Errorf("%s: got %s in %+v, want %s", text, got, c, want)
		}
	}
}

func TestMistakesArePlaced(t *testing.T) {
	for text, want := range map[string]string{
		``:                              "the name of an operator",
		`Relu`:                          "expected (\n  at its end",
		`Relu(x: float[3])`:             "element type such as f32, f16, i64 or bool\n  at character 9: float[3])",
		`Relu(x: f32[-1])`:              "expected a dim",
		`Relu(x: f32[3]`:                "a comma or )",
		`Relu(x: f32[3]=[1,2])`:         "has 3 elements, not 2",
		`Relu(x: u8[1]=[300])`:          "cannot hold",
		`Relu(x: i64[B]=[1])`:           "cannot be given elements",
		`Relu(mode="a)`:                 "not closed",
		`Relu(a b)`:                     "expected a number",
		`Relu(f32[99999,99999]=...)`:    "more than 4194304 elements",
		`Relu(x);;`:                     "the name of an operator",
		strings.Repeat("F(", 1e6):       "nested",
		`Relu() -> 99999`:               "up to 4096",
		"F(" + strings.Repeat("[", 1e6): "nested",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	const call = `a::b@1(x: seq(f32[?,B[1:]]), y=[i64[2]=[B,1], 'a', "b", 1.5], bool[]=True, z: F(x.1, u8[2]=...)) -> 2; G(z)`
	for end := range len(call) + 1 {
		f.Add(call[:end])
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse(text); err == nil && !strings.Contains(text, ")") {
			t.Errorf("%q was taken for a whole call", text)
		}
	})
}
