package main

import (
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// torch.onnx.ops.symbolic, with which a program spells out an ONNX node itself.
var symbolicNodes = []sdk.Rule{
	sdk.Lower("onnx_symbolic::_symbolic", symbolicNode),
	sdk.Lower("onnx_symbolic::_symbolic_multi_out", symbolicNode),
}

func symbolicNode(b *lower.Builder, c lower.Call) []lower.Value {
	node := lower.Node{
		Domain: onnx.CanonicalDomain(c.String("domain")), Op: c.String("op_type"), Inputs: c.Tensors("inputs"),
		Outputs: c.Results(), Attrs: symbolicAttrs(b, c), Metadata: map[string]string{},
	}
	if c.Has("version") {
		node.Version = c.Int("version")
	}
	if node.Domain == "" {
		checkStandardNode(b, node)
	}
	keys, values := c.Strings("metadata_props_keys"), c.Strings("metadata_props_values")
	for i := range min(len(keys), len(values)) {
		node.Metadata[keys[i]] = values[i]
	}

	types := c.Ints(c.Arg(2))
	var shapes [][]sym.Expr
	if c.Has("shapes") {
		shapes = c.SizeLists("shapes")
	} else {
		shapes = [][]sym.Expr{c.Sizes("shape")}
	}
	if len(types) != node.Outputs || len(shapes) != node.Outputs {
		b.Fail("it has %d outputs, %d types and %d shapes", node.Outputs, len(types), len(shapes))
	}
	outputs := b.Emit(node)
	for i, out := range outputs {
		b.Declare(out, dtype.Type(types[i]), shapes[i]...)
	}
	return outputs
}

// checkStandardNode declines a node of the default domain that would mean something else, or nothing, at the target opset.
func checkStandardNode(b *lower.Builder, node lower.Node) {
	target := schema.ONNX("", node.Op, b.Opset())
	if target == nil {
		b.Decline("opset %d has no operator %s; a custom one needs a domain, as in \"acme::%[2]s\"", b.Opset(), node.Op)
	}
	if declared := schema.ONNX("", node.Op, node.Version); node.Version != 0 && (declared == nil || declared.Since > target.Since) {
		b.Decline("the node is %s as of opset %d", node.Op, node.Version)
	}
}

// symbolicAttrs unpacks the attributes, each of which is a range of the list for its kind.
func symbolicAttrs(b *lower.Builder, c lower.Call) lower.Attrs {
	keys, kinds, ranges := c.Strings("attr_keys"), c.Strings("attr_types"), c.SizeLists("attr_pos")
	ints, floats, texts := c.Ints("attr_ints"), c.Floats("attr_floats"), c.Strings("attr_strs")
	if len(kinds) != len(keys) || len(ranges) < len(keys) {
		b.Fail("its lists of attribute names, kinds and positions differ in length")
	}
	attrs := lower.Attrs{}
	for i, key := range keys {
		bounds, _ := sym.Consts(ranges[i])
		switch kind := kinds[i]; kind {
		case "i", "is":
			attrs[key] = attributeRange(b, ints, bounds, kind == "i")
		case "f", "fs":
			attrs[key] = attributeRange(b, floats, bounds, kind == "f")
		case "s", "ss":
			attrs[key] = attributeRange(b, texts, bounds, kind == "s")
		default:
			b.Fail("the attribute %s has the unknown kind %q", key, kind)
		}
	}
	return attrs
}

func attributeRange[T any](b *lower.Builder, values []T, bounds []int64, single bool) any {
	if len(bounds) != 2 || bounds[0] < 0 || bounds[0] > bounds[1] || bounds[1] > int64(len(values)) || single && bounds[0] == bounds[1] {
		b.Fail("an attribute lies at %v in a list of %d", bounds, len(values))
	}
	if single {
		return values[bounds[0]]
	}
	return values[bounds[0]:bounds[1]]
}
