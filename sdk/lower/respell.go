package lower

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
)

// Respell builds a matched node of another opset anew at the target opset. It goes by the two schemas: it moves what has
// become an input or an attribute, writes out a default that has changed, and declines what the target cannot say.
// It knows nothing of changes in meaning. For those, changes gives inputs and attributes by name, and nil removes one.
func (b *Builder) Respell(n *MatchedNode, changes Attrs) []Value {
	from, name := n.schema, n.wire.GetNode().GetOpType()
	to := b.schema("", name)
	if from == nil || to == nil {
		b.declineAbsent(name)
	}
	node := Node{Op: name, Attrs: n.respelledAttrs(to), Outputs: n.wantedOutputs(to)}
	for i, in := range n.Inputs() {
		p := from.Input(i)
		at := inputNamed(to, p.Name)
		if _, changed := changes[p.Name]; changed || in.IsNone() {
			continue
		}
		if at < 0 && to.Attr(strings.ToLower(p.Name)) != nil {
			node.Attrs[strings.ToLower(p.Name)] = in
			continue
		}
		if at < 0 || p.Variadic {
			at = i // only its name has changed
		}
		if to.Input(at) == nil {
			b.Decline("%s does not take %s at opset %d", name, p.Name, b.Opset())
		}
		node.Inputs = append(node.Inputs, make([]Value, max(at+1-len(node.Inputs), 0))...)
		node.Inputs[at] = in
	}
	maps.Copy(node.Attrs, changes)
	b.placeAttrs(&node, to)
	b.checkOperands(n, node, to)
	if slices.ContainsFunc(node.Inputs, Value.IsNumber) || !b.takesAsBefore(n, node, to) {
		return padded(b.emitTyped(node, to), len(n.Outputs()))
	}
	return padded(b.Emit(node), len(n.Outputs()))
}

func padded(values []Value, count int) []Value {
	return append(values, make([]Value, count-len(values))...)
}

func inputNamed(s *schema.Op, name string) int {
	return slices.IndexFunc(s.Inputs, func(p schema.Param) bool { return strings.EqualFold(p.Name, name) })
}

// respelledAttrs returns the attributes that the other version needs to be told.
func (n *MatchedNode) respelledAttrs(to *schema.Op) Attrs {
	attrs := Attrs{}
	for _, formal := range n.schema.Attrs {
		given, a, other := n.wire.GetNode().Attr(formal.Name) != nil, n.Attr(formal.Name), to.Attr(formal.Name)
		switch {
		case a == nil:
		case other != nil:
			if given || formal.Default != nil && !proto.Equal(formal.Default, other.Default) {
				attrs[formal.Name] = a
			}
		case !given:
		case inputNamed(to, formal.Name) >= 0:
			attrs[formal.Name] = n.b.attributeOperand(a)
		case !proto.Equal(a, n.byDefault(formal.Name)):
			attrs[formal.Name] = a // declined later, unless the rule removes it
		}
	}
	return attrs
}

func (b *Builder) attributeOperand(a *onnx.AttributeProto) any {
	switch a.GetType() {
	case onnx.AttributeProto_INT:
		return a.GetI()
	case onnx.AttributeProto_FLOAT:
		return float64(a.GetF())
	case onnx.AttributeProto_FLOATS:
		return b.Floats(dtype.Float32, float64s(a.GetFloats())...)
	default:
		return b.Tensor(onnx.IntTensor(dtype.Int64, []int64{int64(len(a.GetInts()))}, a.GetInts()))
	}
}

func float64s(values []float32) (wide []float64) {
	for _, x := range values {
		wide = append(wide, float64(x))
	}
	return wide
}

// wantedOutputs returns how many outputs the new node needs, and declines if the other version has fewer.
func (n *MatchedNode) wantedOutputs(to *schema.Op) int {
	outputs := n.Outputs()
	for len(outputs) > to.MaxOutputs {
		if last := len(outputs) - 1; n.Wanted(last) {
			n.b.Decline("%s does not give %s at opset %d", to.Name, n.schema.Output(last).Name, n.b.Opset())
		}
		outputs = outputs[:len(outputs)-1]
	}
	return len(outputs)
}

// checkOperands declines a node whose inputs or results no cast can make fit the schema.
func (b *Builder) checkOperands(old *MatchedNode, node Node, to *schema.Op) {
	bound := map[string]dtype.Type{}
	check := func(v Value, p *schema.Param, castable bool) {
		if v.IsNone() || v.IsNumber() {
			return
		}
		f := v.Fact()
		if !p.Takes(f) && (!castable || f.Kind != fact.KindTensor) {
			b.Decline("%s does not take %s for %s at opset %d", to.Name, f, p.Name, b.Opset())
		}
		if f.Kind == fact.KindTensor && f.Type != dtype.Unknown && !p.Heterogeneous {
			if other, ok := bound[p.TypeVar]; ok && other != f.Type {
				b.Decline("%s does not take both %s and %s at opset %d", to.Name, other, f.Type, b.Opset())
			}
			bound[p.TypeVar] = f.Type
		}
	}
	for i := range max(len(node.Inputs), to.MinInputs) {
		if (i >= len(node.Inputs) || node.Inputs[i].IsNone()) && !to.Input(i).Optional {
			b.Decline("%s needs its input %s at opset %d", to.Name, to.Input(i).Name, b.Opset())
		} else if i < len(node.Inputs) {
			check(node.Inputs[i], to.Input(i), true)
		}
	}
	for i, out := range old.Outputs()[:node.Outputs] {
		_, castBack := bound[to.Output(i).TypeVar]
		check(out, to.Output(i), castBack)
	}
}

// takesAsBefore reports whether the node needs no cast. A type that ONNX Runtime did not run before is no reason for one.
func (b *Builder) takesAsBefore(old *MatchedNode, node Node, to *schema.Op) bool {
	for i, in := range node.Inputs {
		if in.IsNone() || in.Type() == dtype.Unknown {
			continue
		}
		p, was := to.Input(i), old.schema.Input(i)
		ranBefore := was == nil || runs(old.schema, old.Version(), was.TypeVar, in.Type())
		if !p.Tensors.Has(in.Type()) || ranBefore && !runs(to, b.Opset(), p.TypeVar, in.Type()) {
			return false
		}
	}
	return true
}
