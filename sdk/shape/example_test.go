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
