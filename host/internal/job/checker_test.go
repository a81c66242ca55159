package job

import (
	"maps"
	"os"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

// checkModel holds a file to the structural rules of the ONNX format.
func checkModel(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	plugintest.Check(t, err)
	var model onnx.ModelProto
	plugintest.Check(t, proto.Unmarshal(data, &model))
	checkGraph(t, model.GetGraph(), map[string]bool{})
	for _, m := range messages(model.ProtoReflect()) {
		sound := true
		switch m := m.Interface().(type) {
		case *onnx.TensorProto:
			_, sound = m.Raw()
			sound = (sound || m.Type() == dtype.String) && !slices.ContainsFunc(m.GetDims(), func(d int64) bool { return d < 0 })
		case *onnx.TypeProto_Tensor:
			sound = dtype.Type(m.GetElemType()).Valid()
		case *onnx.TensorShapeProto_Dimension:
			sound = m.GetDimValue() >= 0
		case *onnx.AttributeProto:
			_, known := onnx.AttributeProto_AttributeType_name[int32(m.GetType())]
			sound = known && m.GetRefAttrName() == "" && (m.G != nil) == (m.GetType() == onnx.AttributeProto_GRAPH) &&
				(m.T != nil) == (m.GetType() == onnx.AttributeProto_TENSOR) && (m.I == nil || m.GetType() == onnx.AttributeProto_INT) && m.Graphs == nil
		}
		if !sound {
			t.Errorf("the model holds the malformed %s {%v}", m.Descriptor().Name(), m.Interface())
		}
	}
}

func checkGraph(t *testing.T, g *onnx.GraphProto, outer map[string]bool) {
	defined := maps.Clone(outer)
	define := func(name string) {
		if defined[name] {
			t.Errorf("%q is defined twice", name)
		}
		defined[name] = name != ""
	}
	for _, in := range g.GetInput() {
		define(in.GetName())
	}
	for _, constant := range g.GetInitializer() {
		define(constant.GetName())
	}
	for _, n := range g.GetNode() {
		for _, in := range n.GetInput() {
			if in != "" && !defined[in] {
				t.Errorf("%s reads %q, which is not defined", n.GetName(), in)
			}
		}
		attributes := map[string]bool{"": true}
		for _, a := range n.GetAttribute() {
			if attributes[a.GetName()] {
				t.Errorf("%s has the attribute %q twice, or without a name", n.GetName(), a.GetName())
			}
			attributes[a.GetName()] = true
			checkGraph(t, a.GetG(), defined)
		}
		for _, out := range n.GetOutput() {
			define(out)
		}
	}
	for _, out := range g.GetOutput() {
		if !defined[out.GetName()] || outer[out.GetName()] {
			t.Errorf("the output %q is not defined in its graph", out.GetName())
		}
	}
}
