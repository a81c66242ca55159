package shape_test

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/internal/demo"
	"github.com/opdock/opdock/sdk/shape"
)

// Dims are symbolic integers, and a rule does arithmetic on them.
// demo.Try serves the rules and runs "opdock plugin try".
func Example() {
	twice := func(n *shape.Node) {
		n.Out(0).SetType(n.In(0).Type()) // first, since an unknown rank ends the rule
		dims := n.In(0).Dims()
		axis := n.Axis("axis", len(dims))
		dims[axis] = dims[axis].MulInt(2)
		n.Out(0).Set(dims...)
	}
	demo.Try([]sdk.Rule{sdk.Shape("com.acme::Twice", twice)}, "com.acme::Twice(x: f32[B,S], axis=-1)")
	// Output:
	// rule com.acme::Twice of plugin demo, at opset 18
	// output: f32[B,2*S]
}

// A dim that depends on data is a fresh symbol, shown as ?.
func ExampleNode_Fresh() {
	keepRows := func(n *shape.Node) {
		n.Out(0).SetType(n.In(0).Type()).Set(n.Fresh(), n.In(0).OfRank(2)[1])
	}
	demo.Try([]sdk.Rule{sdk.Shape("com.acme::KeepRows", keepRows)}, "com.acme::KeepRows(x: f32[N,4])")
	// Output:
	// rule com.acme::KeepRows of plugin demo, at opset 18
	// output: f32[?,4]
}

// A value lets the host fold the node when its inputs are constant. One that only moves elements also carries
// those of small tensors, which may be symbolic.
func ExampleOutput_SetMoved() {
	reverse := func(n *shape.Node) {
		n.Out(0).Like(n.In(0)).SetMoved(func() *shape.Value {
			x := n.In(0).Value()
			return x.Reshape(x.Count()).Slice(0, x.Count()-1, x.Count(), -1)
		})
	}
	demo.Try([]sdk.Rule{sdk.Shape("com.acme::Reverse", reverse).Pure()}, "com.acme::Reverse(i64[3]=[B,S,4])")
	// Output:
	// rule com.acme::Reverse of plugin demo, at opset 18
	// output: i64[3]=[4,S,B]
}
