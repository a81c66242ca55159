package dtype

import (
	"math"
	"slices"
	"testing"
)

func TestNames(t *testing.T) {
	for want := Float32; want.Valid(); want++ {
		if got, ok := Parse(want.String()); !ok || got != want {
			t.Errorf("Parse(%q) = %d", want, got)
		}
	}
	for _, bad := range []Type{Unknown, -1, 99} {
		if _, ok := Parse(bad.String()); ok || bad.Bits() != 0 || bad.Epsilon() != 0 || Set(0).With(Bool).Has(bad) {
			t.Errorf("%v is taken for a type", bad)
		}
	}
	if got := Set(0).With(Int64, Float32).String(); got != "f32, i64" {
		t.Errorf("set: %s", got)
	}
}

func TestPromote(t *testing.T) {
	for _, c := range [][3]Type{
		{Bool, Uint8, Uint8}, {Uint8, Int8, Int16}, {Uint8, Int32, Int32}, {Int64, Float16, Float16},
		{Float16, BFloat16, Float32}, {Float64, Complex64, Complex128}, {Uint32, Float16, Float16},
		{Uint16, Int64, Unknown}, {Bool, Uint64, Unknown}, {Float8E5M2, Float32, Unknown}, {String, Bool, Unknown},
	} {
		if Promote(c[0], c[1]) != c[2] || Promote(c[1], c[0]) != c[2] {
			t.Errorf("%v: got %v", c, Promote(c[0], c[1]))
		}
	}
}

func TestRound(t *testing.T) {
	for _, c := range []struct {
		t       Type
		v, want float64
	}{
		{Float16, 2049, 2048}, {Float16, 2049.0000001, 2050}, {Float16, 65519, 65504}, {Float16, -65520, math.Inf(-1)},
		{Float16, 0x1p-25, 0}, {BFloat16, 259, 260}, {Float32, 1e39, math.Inf(1)}, {Float32, 3.4028235e38, math.MaxFloat32},
		{Float8E4M3FN, math.Inf(1), 448}, {Float4E2M1, 2.5, 2}, {Float8E8M0, 5, 4},
	} {
		if got := c.t.Round(c.v); got != c.want {
			t.Errorf("%v.Round(%v) = %v, want %v", c.t, c.v, got, c.want)
		}
	}
}

func TestEveryNarrowFloatSurvivesItsCodec(t *testing.T) {
	for _, typ := range []Type{Float16, BFloat16, Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float8E8M0} {
		largest := 0.0
		for code := range uint64(1) << typ.Bits() {
			data := typ.appendBits(nil, code)
			v := typ.Float(data, 0)
			back := typ.AppendFloat(nil, v)
			if math.IsNaN(v) != math.IsNaN(typ.Float(back, 0)) || !math.IsNaN(v) && !slices.Equal(back, data) {
				t.Fatalf("%v: %x is %v, written as %x", typ, data, v, back)
			}
			if v > largest && !math.IsInf(v, 0) {
				largest = v
			}
		}
		if _, hi := typ.Limits(); hi != largest {
			t.Errorf("%v: limit %v, largest %v", typ, hi, largest)
		}
	}
}

func TestIntegers(t *testing.T) {
	for _, typ := range []Type{Int8, Uint8, Int16, Uint16, Int32, Uint32, Int64} {
		lo, hi := typ.IntLimits()
		data := typ.AppendInt(typ.AppendInt(nil, hi), hi+1)
		if typ.Int(data, 0) != hi || typ.Int(data, 1) != lo || typ.Float(data, 1) != float64(lo) {
			t.Errorf("%v: [%d, %d] written as %x", typ, lo, hi, data)
		}
	}
	if Bool.Wrap(256) != 1 || Int4.Wrap(8) != -8 || Bool.AppendFloat(nil, .5)[0] != 1 || Int8.AppendFloat(nil, -1.9)[0] != 0xff {
		t.Error("a conversion is wrong")
	}
}
