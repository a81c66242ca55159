package lower

import (
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// Node is an ONNX node exactly as it is to be written. Most rules use Builder.Op instead.
type Node struct {
	// Domain is empty for standard ONNX. Version is the one to import another domain at; 0 means 1.
	Domain  string
	Version int
	Op      string
	// Inputs has None for an absent input.
	Inputs   []Value
	Outputs  int
	Attrs    Attrs
	Metadata map[string]string
}

// Emit adds a node as it is and returns its outputs.
func (b *Builder) Emit(n Node) []Value {
	node := &onnx.NodeProto{OpType: &n.Op}
	step := &wire.Step{Kind: &wire.Step_Node{Node: node}}
	if domain := onnx.CanonicalDomain(n.Domain); domain != "" {
		node.Domain, step.DomainVersion = &domain, int32(max(n.Version, 1))
	}
	for _, name := range slices.Sorted(maps.Keys(n.Attrs)) {
		node.Attribute = append(node.Attribute, attribute(name, n.Attrs[name]))
	}
	for _, key := range slices.Sorted(maps.Keys(n.Metadata)) {
		node.MetadataProps = append(node.MetadataProps, &onnx.StringStringEntryProto{Key: &key, Value: new(n.Metadata[key])})
	}
	return b.emit(step, n.Inputs, n.Outputs)
}

// Op adds a node of an ONNX operator ("Relu", "com.microsoft::Gelu") and returns its output. The arguments
// are its inputs in order (operands, []int or []sym.Expr for an int64 vector, nil for an absent one) and any Attrs.
//
// For an operator whose schema it knows, Op follows the target opset. It declines if the operator is not
// there yet. It moves what Attrs names between attribute and input. Where the schema or ONNX Runtime's
// CPU kernels lack an element type, it casts to a type that holds every value and back, or declines.
func (b *Builder) Op(op string, args ...any) Value { return b.OpN(1, op, args...)[0] }

// OpN is Op for a node with n outputs.
func (b *Builder) OpN(n int, op string, args ...any) []Value {
	node := Node{Outputs: n, Attrs: Attrs{}}
	node.Domain, node.Op = splitOp(op)
	for _, arg := range args {
		if attrs, ok := arg.(Attrs); ok {
			maps.Copy(node.Attrs, attrs)
		} else {
			node.Inputs = append(node.Inputs, b.operand(arg))
		}
	}
	s := b.schema(node.Domain, node.Op)
	if s == nil {
		if node.Domain == "" {
			b.declineAbsent(node.Op)
		}
		return b.Emit(node)
	}
	node.Version = b.version(node.Domain)
	b.placeAttrs(&node, s)
	for len(node.Inputs) > 0 && node.Inputs[len(node.Inputs)-1].IsNone() {
		node.Inputs = node.Inputs[:len(node.Inputs)-1]
	}
	return b.emitTyped(node, s)
}

// Has reports whether the target opset has a standard ONNX operator.
func (b *Builder) Has(op string) bool {
	s := schema.ONNX("", op, b.Opset())
	return s != nil && !s.RuntimeOnly
}

func splitOp(op string) (domain, name string) {
	if domain, name, ok := strings.Cut(op, "::"); ok {
		return onnx.CanonicalDomain(domain), name
	}
	return "", op
}

func (b *Builder) version(domain string) int {
	if domain == "" {
		return b.Opset()
	}
	return 1
}

// schema returns the operator's schema at the target. What ONNX Runtime adds to the default domain
// is left out, since onnx's checker rejects it.
func (b *Builder) schema(domain, op string) *schema.Op {
	if domain == "" && !b.Has(op) {
		return nil
	}
	return schema.ONNX(domain, op, b.version(domain))
}

func (b *Builder) declineAbsent(op string) {
	if first := schema.FirstOpset("", op); first > b.Opset() {
		b.Decline("%s first appears in opset %d", op, first)
	}
	b.Decline("opset %d has no operator %s", b.Opset(), op)
}

// binding is the type that a type variable stands for in one node.
type binding struct {
	typeVar     string
	given, used dtype.Type
}

// emitTyped gives numbers their types, casts around those that the operator lacks, and emits the node.
func (b *Builder) emitTyped(node Node, s *schema.Op) []Value {
	var bindings []binding
	bound := func(p *schema.Param) int {
		return slices.IndexFunc(bindings, func(bi binding) bool { return bi.typeVar == p.TypeVar })
	}
	// Tensors bind their type variables first, then numbers those that are left.
	for _, numbers := range []bool{false, true} {
		for i, in := range node.Inputs {
			p := s.Input(i)
			if in.IsNone() || p == nil || p.Heterogeneous || in.number != numbers || in.Type() == dtype.Unknown {
				continue
			}
			at := bound(p)
			if at < 0 {
				given := in.Type()
				if numbers {
					given = numberType(given, p.Tensors)
				}
				at, bindings = len(bindings), append(bindings, binding{p.TypeVar, given, b.usableType(s, p, given)})
			}
			if numbers {
				in = b.Cast(in, bindings[at].given)
			}
			if in.Type() == bindings[at].given { // otherwise the host reports the mismatch
				node.Inputs[i] = b.Cast(in, bindings[at].used)
			}
		}
	}
	outputs := b.Emit(node)
	for i, out := range outputs {
		p := s.Output(i)
		if p == nil || p.Heterogeneous {
			continue
		}
		if at := bound(p); at >= 0 {
			out.typ = bindings[at].used
			outputs[i] = b.Cast(out, bindings[at].given)
		} else if types := p.Tensors.Types(); len(types) == 1 && p.Sequences == 0 {
			out.typ = types[0]
		}
	}
	return outputs
}

// numberType returns the type for a number that no tensor shares a type variable with.
func numberType(own dtype.Type, allowed dtype.Set) dtype.Type {
	if own == dtype.Float64 && allowed.Has(dtype.Float32) {
		return dtype.Float32
	}
	if types := allowed.Types(); !allowed.Has(own) && len(types) > 0 {
		return types[0]
	}
	return own
}

// usableType returns t, or the nearest type that holds all its values and that the operator takes.
func (b *Builder) usableType(s *schema.Op, p *schema.Param, t dtype.Type) dtype.Type {
	usable := func(t dtype.Type) bool { return p.Tensors.Has(t) && runs(s, b.version(s.Domain), p.TypeVar, t) }
	if usable(t) {
		return t
	}
	wider := widerTypes(t)
	if i := slices.IndexFunc(wider, usable); i >= 0 {
		return wider[i]
	}
	if p.Tensors.Has(t) && t == dtype.Float64 {
		b.Decline("ONNX Runtime cannot run %s on %s at opset %d; compute this part in float32", s.Name, t, b.Opset())
	}
	if p.Tensors.Has(t) {
		b.Decline("ONNX Runtime cannot run %s on %s at opset %d", s.Name, t, b.Opset())
	}
	b.Decline("%s does not take %s at opset %d", s.Name, t, b.Opset())
	return t
}
