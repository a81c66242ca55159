package schema

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/opdock/opdock/sdk/dtype"
)

func TestEveryTorchLineParses(t *testing.T) {
	var writing []string
	for _, line := range slices.Collect(torchTable.withPrefix(""))[1:] {
		want, err := ParseSignature(line)
		if err != nil {
			t.Error(err)
			continue
		}
		name := want.FullName()
		if !reflect.DeepEqual(Torch(name), want) || !slices.Contains(Overloads(want.Name), name) {
			t.Errorf("%s is not found by name", name)
		}
		if strings.HasPrefix(name, "aten::") && slices.ContainsFunc(want.Args, func(a Arg) bool { return a.Written }) {
			writing = append(writing, name)
		}
	}
	var listed []string
	for name, written := range Writing() {
		listed = append(listed, name)
		var want []string
		for _, a := range Torch(name).Args {
			if a.Written {
				want = append(want, a.Name)
			}
		}
		if !slices.Equal(written, want) {
			t.Errorf("%s writes to %v, not %v", name, want, written)
		}
	}
	if len(writing) == 0 || !slices.Equal(listed, writing) {
		t.Errorf("Writing lists %d operators, the signatures %d", len(listed), len(writing))
	}
}

func TestUnknownOperators(t *testing.T) {
	for _, op := range []string{"", "aten::", "aten::fli", "aten::add.t", "aten::add_.Tensor(Tensor", "zzz::z"} {
		if Torch(op) != nil || Overloads(op) != nil {
			t.Errorf("%q is known", op)
		}
	}
}

func TestArgs(t *testing.T) {
	for text, want := range map[string]Arg{
		"Tensor(a -> *) x":      {Type: "Tensor", Aliased: true},
		"Tensor(a!)[] x":        {Type: "Tensor", List: true, Aliased: true, Written: true},
		"Tensor?[] x":           {Type: "Tensor", List: true, OptionalItems: true},
		"int[][] x":             {Type: "int[]", List: true},
		"*, SymInt[1]? x":       {Type: "SymInt", List: true, Len: 1, Optional: true, KeywordOnly: true},
		"Tensor? x=None":        {Type: "Tensor", Optional: true},
		"int[2] x=1":            {Type: "int", List: true, Len: 2, Default: []int64{1, 1}},
		"int[2] x=[]":           {Type: "int", List: true, Len: 2, Default: []int64{}},
		"float[] x=[1, .5]":     {Type: "float", List: true, Default: []float64{1, .5}},
		"bool[] x=[True,False]": {Type: "bool", List: true, Default: []int64{1, 0}},
		"float x=1":             {Type: "float", Default: 1.0},
		"Scalar x=1":            {Type: "Scalar", Default: int64(1)},
		"Scalar x=1.":           {Type: "Scalar", Default: 1.0},
		"int x = Mean":          {Type: "int", Default: int64(1)},
		"ScalarType x=4":        {Type: "ScalarType", Default: dtype.Int64},
		"ScalarType x=float":    {Type: "ScalarType", Default: dtype.Float32},
		"MemoryFormat x=0":      {Type: "MemoryFormat", Default: "contiguous_format"},
		`str x='a, "b")=\''`:    {Type: "str", Default: `a, "b")='`},
	} {
		want.Name, want.HasDefault = "x", strings.Contains(text, "=")
		s, err := ParseSignature("acme::f.g(" + text + ") -> (Tensor(a) y, int)")
		if err != nil {
			t.Error(err)
		} else if got := *s.Arg("x"); !reflect.DeepEqual(got, want) || s.Overload != "g" || len(s.Returns) != 2 {
			t.Errorf("%s: got %+v", text, s)
		}
	}
}

func TestBadSignatures(t *testing.T) {
	for text, want := range map[string]string{
		"f(int x) -> int":                    "namespace::name",
		"a::f":                               "parentheses",
		"a::f(int x -> int":                  "parentheses",
		"a::f(int x)":                        "results must follow",
		"a::f(int) -> int":                   "name of its own",
		"a::f(int x, int x) -> int":          "name of its own",
		"a::f(int x,) -> int":                "start with a type",
		"a::f(int x y) -> int":               "unexpected",
		"a::f(int x=1.5) -> int":             "default of type int",
		"a::f(int[] x=1) -> int":             "must be a list",
		"a::f(int[9999999999] x=1) -> int":   "length",
		"a::f(int x) -> Dict(Tensor, float)": "dictionaries",
	} {
		if _, err := ParseSignature(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestDamagedSignaturesDoNotPanic(t *testing.T) {
	const text = `a::f.g(Tensor(a!)? x, *, int[2] k=[1, 2], str s="\"") -> (Tensor(a!)[] y, int)`
	for i := range len(text) {
		for j := i; j <= len(text); j++ {
			if s, err := ParseSignature(text[:i] + text[j:]); (s == nil) == (err == nil) {
				t.Fatalf("%s: got %v, %v", text[:i]+text[j:], s, err)
			}
		}
	}
}
