package pattern

import "testing"

func TestText(t *testing.T) {
	x, split := Any(), Op("Split", Computed(), Rest).Shared()
	for want, p := range map[string]*Pattern{
		"Div(a, Sqrt(Add(Pow(a, 2), scalar)))":                Op("Div", x, Op("Sqrt", Op("Add", Op("Pow", x, 2), Scalar()))),
		"Conv|Gemm(_, constant, (constant or None))":          Op("Conv|Gemm", x, Constant(), OrAbsent(Constant())),
		"Mul(a: shared Split(computed, ...), (a).1)":          Op("Mul", split, split.Output(1)),
		"Relu((Neg(a) or a))":                                 Op("Relu", Optional(Op("Neg", x))),
		"commutative Sum(result Abs(_), like_root, 0.5, ...)": Op("Sum", Op("Abs", x).Result(), Any().LikeRoot(), 0.5, Rest).Commutative(),
	} {
		if got := p.String(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
