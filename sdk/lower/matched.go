package lower

import (
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// MatchedNode is a node of a Match. Its attributes have their defaults filled in.
type MatchedNode struct {
	b      *Builder
	wire   *wire.MatchedNode
	schema *schema.Op
	read   map[string]bool
}

// Op returns the operator: "Concat", "com.microsoft::Gelu".
func (n *MatchedNode) Op() string {
	if node := n.wire.GetNode(); node.GetDomain() != "" {
		return node.GetDomain() + "::" + node.GetOpType()
	}
	return n.wire.GetNode().GetOpType()
}

// Version returns the version of the operator's domain that the node is spelled for. In an Expand rule it may
// differ from Builder.Opset.
func (n *MatchedNode) Version() int { return int(n.wire.GetVersion()) }

// Wanted reports whether the root has an output i, and something reads it.
func (n *MatchedNode) Wanted(i int) bool {
	return i < len(n.wire.GetOutputs()) && n.b.matched(n.wire.GetOutputs()[i]).wanted()
}

// Inputs returns the inputs, with None for an absent one.
func (n *MatchedNode) Inputs() []Value { return n.values(n.wire.GetInputs()) }

// Outputs returns the outputs, with None for an omitted one.
func (n *MatchedNode) Outputs() []Value { return n.values(n.wire.GetOutputs()) }

func (n *MatchedNode) values(ids []int32) []Value {
	values := make([]Value, len(ids))
	for i, id := range ids {
		values[i] = n.b.matched(id)
	}
	return values
}

// Input returns input i, or None.
func (n *MatchedNode) Input(i int) Value {
	if ids := n.wire.GetInputs(); i < len(ids) {
		return n.b.matched(ids[i])
	}
	return Value{}
}

// IsConstant reports whether input i is a weight or another constant.
func (n *MatchedNode) IsConstant(i int) bool { return n.Input(i).isMatchedConstant() }

// Result returns the first output.
func (n *MatchedNode) Result() Value { return n.b.matched(n.wire.GetOutputs()[0]) }

// Ignore marks attributes as having no effect on the rewrite.
func (n *MatchedNode) Ignore(names ...string) {
	for _, name := range names {
		n.read[name] = true
	}
}

// Attr returns an attribute or its default. It is nil if there is neither.
func (n *MatchedNode) Attr(name string) *onnx.AttributeProto {
	if n.read[name] = true; n.wire.GetNode().Attr(name) != nil {
		return n.wire.GetNode().Attr(name)
	}
	return n.byDefault(name)
}

func (n *MatchedNode) byDefault(name string) *onnx.AttributeProto {
	if n.schema == nil {
		return nil
	}
	return n.schema.Default(name, func(i int) ([]sym.Expr, bool) {
		if v := n.Input(i); !v.IsNone() {
			return v.Fact().Dims, v.Fact().Ranked
		}
		return nil, false
	})
}

// Int returns an integer attribute, or 0.
func (n *MatchedNode) Int(name string) int { return int(n.Attr(name).GetI()) }

// Float returns a floating-point attribute, or 0.
func (n *MatchedNode) Float(name string) float64 { return float64(n.Attr(name).GetF()) }

// String returns a text attribute, or nothing.
func (n *MatchedNode) String(name string) string { return string(n.Attr(name).GetS()) }

// Ints returns a list that is an attribute or, as "axes" is at later opsets, an input of that name.
// It is nil if the node has neither. It declines if the input's elements are not known numbers.
func (n *MatchedNode) Ints(name string) []int {
	list := n.Attr(name).GetInts()
	if n.schema != nil {
		at := inputNamed(n.schema, name)
		if at >= 0 && !n.Input(at).IsNone() {
			elements, known := n.Input(at).Fact().Elements()
			var numbers bool
			if list, numbers = sym.Consts(elements); !known || !numbers {
				declineDynamic(name)
			}
		}
	}
	var ints []int
	for _, x := range list {
		ints = append(ints, int(x))
	}
	return ints
}

// Copy returns the node as it is, to be changed and given to Builder.Emit. All its attributes then count as read.
func (n *MatchedNode) Copy() Node {
	node := n.wire.GetNode()
	copied := Node{
		Domain: node.GetDomain(), Version: int(n.wire.GetVersion()), Op: node.GetOpType(),
		Inputs: n.Inputs(), Outputs: len(n.wire.GetOutputs()), Attrs: Attrs{},
	}
	for _, a := range node.GetAttribute() {
		copied.Attrs[a.GetName()], n.read[a.GetName()] = a, true
	}
	return copied
}
