package lower

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// Attrs gives a node's attributes by name: an int, bool, float64, string or dtype.Type, a slice of ints,
// floats or strings, an *onnx.TensorProto, a Subgraph, or the *onnx.AttributeProto of a matched node.
//
// For Builder.Op it may also name an input, which is how to pass what moved between opsets: "axes", "split",
// "pads", "k", "min". Such an entry may be a Value, a sym.Expr or a []sym.Expr; where the target still
// wants an attribute and the entry is not constant, the builder declines. An entry that is nil or None is left out,
// and so is one that the target does not have yet and that holds its later default.
type Attrs map[string]any

func attribute(name string, value any) *onnx.AttributeProto {
	if g, ok := value.(Subgraph); ok {
		return &onnx.AttributeProto{Name: &name, Type: onnx.AttributeProto_GRAPH.Enum(), I: &g.index}
	}
	if a, ok := value.(*onnx.AttributeProto); ok {
		a = proto.CloneOf(a)
		a.Name = &name
		return a
	}
	return onnx.Attr(name, value)
}

// placeAttrs makes each entry of the node's Attrs what the schema wants it to be: an attribute, an input or nothing.
func (b *Builder) placeAttrs(node *Node, s *schema.Op) {
	for _, name := range slices.Sorted(maps.Keys(node.Attrs)) {
		value := node.Attrs[name]
		delete(node.Attrs, name)
		if v, ok := value.(Value); value == nil || ok && v.IsNone() {
			continue
		}
		if attr := s.Attr(name); attr != nil {
			node.Attrs[name] = b.attributeValue(s, attr, value)
			continue
		}
		at := inputNamed(s, name)
		if at < 0 {
			b.checkLaterDefault(s, name, value)
			continue
		}
		for len(node.Inputs) <= at {
			node.Inputs = append(node.Inputs, Value{})
		}
		node.Inputs[at] = b.operand(value)
		if s.Name == "TopK" && node.Inputs[at].number {
			node.Inputs[at] = b.Sizes(b.SizeOf(value)) // the one scalar attribute that became a vector
		}
	}
}

// attributeValue converts a value to the Go type that gives an attribute of the schema's type.
func (b *Builder) attributeValue(s *schema.Op, attr *schema.Attr, value any) any {
	if sizes, ok := value.([]sym.Expr); ok && attr.Type == onnx.AttributeProto_INTS {
		if ints, constant := sym.Consts(sizes); constant {
			return ints // there may be more than a fact holds
		}
	}
	switch v := value.(type) {
	case int:
		if attr.Type == onnx.AttributeProto_FLOAT {
			return float64(v)
		}
	case Value, sym.Expr, []sym.Expr:
		f := b.operand(value).Fact()
		floats, ok := f.Floats()
		if !ok {
			b.Decline("%s takes only a constant %s at opset %d", s.Name, attr.Name, b.Opset())
		}
		ints, _ := sym.Consts(f.Ints)
		switch {
		case attr.Type == onnx.AttributeProto_INTS:
			return ints
		case attr.Type == onnx.AttributeProto_INT && len(ints) == 1:
			return ints[0]
		case attr.Type == onnx.AttributeProto_FLOAT && len(floats) == 1:
			if f.Type != dtype.Float64 || dtype.Float32.Round(floats[0]) == floats[0] || b.operand(value).number {
				return floats[0]
			}
			b.Decline("%s takes only a float32 %s at opset %d", s.Name, attr.Name, b.Opset())
		}
		return floats
	}
	return value
}

// checkLaterDefault declines unless leaving out an attribute that the target lacks changes nothing.
func (b *Builder) checkLaterDefault(s *schema.Op, name string, value any) {
	for opset := b.Opset() + 1; s.Domain == "" && opset <= onnx.LatestOpset; opset++ {
		later := schema.ONNX("", s.Name, opset)
		if later == nil || later.Attr(name) == nil {
			continue
		}
		attr := later.Attr(name)
		if attr.Default != nil && proto.Equal(attr.Default, attribute(name, b.attributeValue(later, attr, value))) {
			return
		}
		b.Decline("%s takes %s only from opset %d", s.Name, name, opset)
	}
	b.Decline("%s does not take %s at opset %d", s.Name, name, b.Opset())
}
