package onnx

import (
	"slices"
	"testing"

	"github.com/opdock/opdock/sdk/dtype"
)

func TestEveryDataTypeHasADtype(t *testing.T) {
	for number, name := range TensorProto_DataType_name {
		if number != 0 && !dtype.Type(number).Valid() {
			t.Errorf("package dtype lacks %s", name)
		}
	}
}

func TestAttr(t *testing.T) {
	n := &NodeProto{Attribute: []*AttributeProto{Attr("b", true), Attr("to", dtype.Int64), Attr("axes", []int{}), Attr("s", "")}}
	if n.Attr("b").GetI() != 1 || n.Attr("to").GetI() != 7 || n.Attr("axes").GetType() != AttributeProto_INTS ||
		n.Attr("s").S == nil || n.Attr("none") != nil {
		t.Errorf("got %v", n)
	}
}

func TestTypedFieldsReadAsRawData(t *testing.T) {
	for typ, c := range map[dtype.Type]struct {
		tensor *TensorProto
		want   []byte
	}{
		dtype.Int16:      {&TensorProto{Int32Data: []int32{-1, 2}}, []byte{0xff, 0xff, 2, 0}},
		dtype.Float16:    {&TensorProto{Int32Data: []int32{0x3c00, 0xc000}}, []byte{0, 0x3c, 0, 0xc0}},
		dtype.Float32:    {&TensorProto{FloatData: []float32{0, 2}}, []byte{0, 0, 0, 0, 0, 0, 0, 0x40}},
		dtype.Uint32:     {&TensorProto{Uint64Data: []uint64{1, 2}}, []byte{1, 0, 0, 0, 2, 0, 0, 0}},
		dtype.Int4:       {&TensorProto{Int32Data: []int32{0xf1}}, []byte{0xf1}},
		dtype.Float6E2M3: {&TensorProto{Int32Data: []int32{1, 0x3f}}, []byte{0xc1, 0x0f}},
	} {
		c.tensor.DataType, c.tensor.Dims = new(int32(typ)), []int64{2}
		if got, ok := c.tensor.Raw(); !ok || !slices.Equal(got, c.want) {
			t.Errorf("%v: got %x, want %x", typ, got, c.want)
		}
	}
}

func TestElements(t *testing.T) {
	ints, floats := IntTensor(dtype.Int8, []int64{2}, []int64{-3, 4}), FloatTensor(dtype.BFloat16, nil, []float64{1.5})
	if got, _ := ints.Ints(); !slices.Equal(got, []int64{-3, 4}) {
		t.Errorf("Ints: %v", got)
	}
	if got, _ := floats.Floats(); !slices.Equal(got, []float64{1.5}) {
		t.Errorf("Floats: %v", got)
	}
	if _, ok := IntTensor(dtype.Int64, []int64{1 << 62, 4, 0}, nil).Ints(); !ok {
		t.Error("an empty tensor is refused")
	}
	ints.DataLocation = TensorProto_EXTERNAL.Enum()
	for name, x := range map[string]*TensorProto{
		"nil": nil, "float": floats, "external": ints,
		"short":    IntTensor(dtype.Int64, []int64{2}, []int64{1}),
		"negative": IntTensor(dtype.Int64, []int64{-1, -1}, []int64{1}),
		"overflow": IntTensor(dtype.Int64, []int64{1 << 32, 1 << 32}, nil),
	} {
		if got, ok := x.Ints(); ok {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestIRVersion(t *testing.T) {
	for opset, want := range map[int]int64{2: 3, 9: 4, 14: 7, 18: 8, 21: 10} {
		if got := IRVersion("ai.onnx", opset); got != want {
			t.Errorf("opset %d: got %d, want %d", opset, got, want)
		}
	}
	if IRVersion("ai.onnx.ml", 3) != 8 || IRVersion("acme", 99) != 3 {
		t.Error("another domain is wrong")
	}
}
