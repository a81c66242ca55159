package shape

import (
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

// HasAttr reports whether the node itself gives the attribute.
func (n *Node) HasAttr(name string) bool { return n.form.GetNode().Attr(name) != nil }

// Attr returns the node's attribute, or else the schema's default, or else nil. It must be of that kind.
func (n *Node) Attr(name string, kind onnx.AttributeProto_AttributeType) *onnx.AttributeProto {
	if a := n.form.GetNode().Attr(name); a != nil {
		if a.GetType() != kind && a.GetType() != onnx.AttributeProto_UNDEFINED {
			n.Invalid("attribute %q is of type %s, but must be %s", name, a.GetType(), kind)
		}
		return a
	}
	if n.form.schema != nil {
		if formal := n.form.schema.Attr(name); formal != nil {
			return formal.Default
		}
	}
	return nil
}

func (n *Node) required(name string, kind onnx.AttributeProto_AttributeType) *onnx.AttributeProto {
	a := n.Attr(name, kind)
	if a == nil {
		n.Invalid("attribute %q is missing", name)
	}
	return a
}

// Int returns an integer attribute, which must be given or have a default.
func (n *Node) Int(name string) int64 { return n.required(name, onnx.AttributeProto_INT).GetI() }

// IntOr returns an integer attribute, or fallback if it is not given and has no default.
func (n *Node) IntOr(name string, fallback int64) int64 {
	if a := n.Attr(name, onnx.AttributeProto_INT); a != nil {
		return a.GetI()
	}
	return fallback
}

// Positive returns an integer attribute that must be at least 1.
func (n *Node) Positive(name string) int64 {
	v := n.Int(name)
	if v < 1 {
		n.Invalid("attribute %q is %d, but must be at least 1", name, v)
	}
	return v
}

// Bool reports whether an integer attribute is there, given or by default, and is not 0.
func (n *Node) Bool(name string) bool { return n.IntOr(name, 0) != 0 }

// Float returns a floating-point attribute, which must be given or have a default.
func (n *Node) Float(name string) float64 {
	return float64(n.required(name, onnx.AttributeProto_FLOAT).GetF())
}

// Text returns a string attribute, which must be given or have a default.
func (n *Node) Text(name string) string {
	return string(n.required(name, onnx.AttributeProto_STRING).GetS())
}

// TextOr returns a string attribute, or fallback if it is not given and has no default.
func (n *Node) TextOr(name, fallback string) string {
	if a := n.Attr(name, onnx.AttributeProto_STRING); a != nil {
		return string(a.GetS())
	}
	return fallback
}

// Type returns an attribute that names an element type, which must be given or have a default.
func (n *Node) Type(name string) dtype.Type {
	v := n.Int(name)
	if t := dtype.Type(v); int64(t) != v || !t.Valid() {
		n.Invalid("attribute %q is %d, which is no element type", name, v)
	}
	return dtype.Type(v)
}

// TypeOr is like Type, but returns fallback if the attribute is absent or 0.
func (n *Node) TypeOr(name string, fallback dtype.Type) dtype.Type {
	if !n.Bool(name) {
		return fallback
	}
	return n.Type(name)
}

// Tensor returns a tensor attribute, which must be given. A large one comes without its data.
func (n *Node) Tensor(name string) *onnx.TensorProto {
	return n.required(name, onnx.AttributeProto_TENSOR).GetT()
}

// Ints returns a copy of a list of integers, which is empty if the attribute is absent.
func (n *Node) Ints(name string) []int64 {
	return slices.Clone(n.Attr(name, onnx.AttributeProto_INTS).GetInts())
}

// IntsOf returns a list of count integers. If the attribute is absent or empty, they are all fill.
func (n *Node) IntsOf(name string, count int, fill int64) []int64 {
	values := n.Ints(name)
	if len(values) == 0 {
		return slices.Repeat([]int64{fill}, count)
	}
	if len(values) != count {
		n.Invalid("attribute %q has %d values, but must have %d", name, len(values), count)
	}
	return values
}

// Floats returns a list of floating-point numbers, which is empty if the attribute is absent.
func (n *Node) Floats(name string) []float64 {
	var values []float64
	for _, v := range n.Attr(name, onnx.AttributeProto_FLOATS).GetFloats() {
		values = append(values, float64(v))
	}
	return values
}

// Texts returns a list of strings, which is empty if the attribute is absent.
func (n *Node) Texts(name string) []string {
	var values []string
	for _, v := range n.Attr(name, onnx.AttributeProto_STRINGS).GetStrings() {
		values = append(values, string(v))
	}
	return values
}

// Axis returns an attribute that names one of rank axes, counted from the front.
func (n *Node) Axis(name string, rank int) int { return n.Wrap(n.Int(name), rank) }

// Wrap counts an axis from the front. It must be one of rank axes.
func (n *Node) Wrap(axis int64, rank int) int {
	if axis < -int64(rank) || axis >= int64(rank) {
		n.Invalid("axis %d is out of range for rank %d", axis, rank)
	}
	if axis < 0 {
		return int(axis) + rank
	}
	return int(axis)
}

// WrapAll wraps each axis. None may be named twice.
func (n *Node) WrapAll(axes []int64, rank int) []int {
	var wrapped []int
	for _, axis := range axes {
		i := n.Wrap(axis, rank)
		if slices.Contains(wrapped, i) {
			n.Invalid("axis %d is named twice", i)
		}
		wrapped = append(wrapped, i)
	}
	return wrapped
}
