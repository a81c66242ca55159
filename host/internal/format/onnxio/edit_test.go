package onnxio

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

func parse(t *testing.T, text string) *onnx.ModelProto {
	t.Helper()
	text = strings.ReplaceAll(text, "FLOATS", `type { tensor_type { elem_type: 1 shape { dim { dim_param: "n" denotation: "DATA_BATCH" } } } }`)
	text = strings.ReplaceAll(text, "ONE", `data_type: 1 dims: 1 raw_data: "abcd"`)
	p := &onnx.ModelProto{}
	if err := prototext.Unmarshal([]byte(text), p); err != nil {
		t.Fatal(err)
	}
	return p
}

// rewrite reads a model for editing, lets change edit it, and returns what Write makes of it.
func rewrite(t *testing.T, p *onnx.ModelProto, o Options, change func(*Model)) *onnx.ModelProto {
	t.Helper()
	f, err := open(t, marshal(t, p))
	if err != nil {
		t.Fatal(err)
	}
	m, err := Edit(f, sym.Var)
	if err != nil {
		t.Fatal(err)
	}
	change(m)
	out := begin(t, f)
	o.Source = f
	if _, err := Write(t.Context(), &m.Model, out, o); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(out.Path())
	got := &onnx.ModelProto{}
	if err := proto.Unmarshal(data, got); err != nil {
		t.Fatal(err)
	}
	return got
}

func unchanged(*Model) {}

func wantModel(t *testing.T, got, want *onnx.ModelProto) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Errorf("got\n%.4000s\nwant\n%.4000s", got, want)
	}
}

// outline gives the initializers and nodes of a graph by name.
func outline(g *onnx.GraphProto) (text string) {
	for _, t := range g.Initializer {
		text += t.GetName() + "; "
	}
	for _, n := range g.Node {
		text += fmt.Sprint(n.Output, "=", n.GetOpType(), n.Input, " ")
		for _, a := range n.Attribute {
			if a.G != nil {
				text += "{" + outline(a.G) + "} "
			}
		}
	}
	return strings.TrimSpace(text)
}

func TestWhatIsNotEditedIsKept(t *testing.T) {
	p := parse(t, `ir_version: 10 producer_name: "p" doc_string: "d" model_version: 3
		opset_import { domain: "x" version: 2 } opset_import { domain: "ai.onnx" version: 18 } opset_import { domain: "idle" version: 1 }
		metadata_props { key: "b" value: "1" } metadata_props { key: "a" value: "2" }
		functions { domain: "x" name: "F" overload: "o" } functions { domain: "x" name: "Idle" node { domain: "x" op_type: "G" } }
		functions { domain: "x" name: "G" }
		graph { name: "g" doc_string: "d" metadata_props { key: "k" }
			input { name: "x" doc_string: "d" FLOATS } input { name: "default" FLOATS }
			output { name: "y" doc_string: "d" FLOATS }
			value_info { name: "a" doc_string: "d" FLOATS }
			initializer { name: "default" ONE }
			initializer { name: "w" doc_string: "d" metadata_props { key: "k" } data_type: 1 dims: 2000 }
			initializer { name: "text" data_type: 8 dims: 1 string_data: "s" }
			initializer { name: "nibbles" data_type: 22 dims: 3 raw_data: "ab" }
			initializer { name: "scale" ONE }
			sparse_initializer { dims: 4 values { name: "sparse" ONE } indices { data_type: 7 dims: 1 int64_data: 2 } }
			quantization_annotation { tensor_name: "a" quant_parameter_tensor_names { key: "SCALE_TENSOR" value: "scale" } }
			node { name: "n" doc_string: "d" metadata_props { key: "k" } domain: "x" op_type: "F" overload: "o"
				input: ["x", "", "w", "text", "nibbles", "sparse", "default"] output: ["a", ""]
				attribute { name: "t" type: TENSOR t { data_type: 7 dims: 2000 } } }
			node { domain: "ai.onnx" op_type: "Constant" output: "s" attribute { name: "value_string" type: STRING s: "s" } }
			node { domain: "x" op_type: "Switch" input: ["a", "s"] output: "y"
				attribute { name: "cases" doc_string: "d" type: GRAPHS
					graphs { name: "first" initializer { name: "c" ONE } node { op_type: "Add" input: ["a", "c"] output: "r" } output { name: "r" FLOATS } }
					graphs { name: "second" initializer { name: "c" ONE } node { op_type: "Mul" input: ["c", "w"] output: "r" } output { name: "r" FLOATS } } } } }`)
	g := p.Graph
	g.Initializer[1].RawData = bytes.Repeat([]byte{1, 2, 3, 4}, 2000)
	g.Node[0].Attribute[0].T.Int64Data = slices.Repeat([]int64{-1}, 2000)
	for _, m := range []proto.Message{p, g, g.Node[0], g.Node[2].Attribute[0], g.Initializer[1], g.Input[0], g.ValueInfo[0], g.ValueInfo[0].Type} {
		m.ProtoReflect().SetUnknown([]byte("\xc2\x3e\x03new"))
	}
	wantModel(t, rewrite(t, p, Options{}, unchanged), p)
	wantModel(t, rewrite(t, p, Options{}, func(m *Model) { m.Graph.Nodes[0].Outputs[0].Fact = fact.Tensor(dtype.Float32, sym.Var("n")) }), p)
}

const branching = `opset_import { version: 18 } graph { name: "g"
	input { name: "x" FLOATS } output { name: "y" FLOATS } initializer { name: "unused" ONE }
	node { op_type: "Constant" output: "k" attribute { name: "value_ints" type: INTS ints: [1, 2] } }
	node { op_type: "If" input: "k" output: "y"
		attribute { name: "then_branch" type: GRAPH g { initializer { name: "c" ONE }
			node { op_type: "Add" input: ["x", "c"] output: "r" } output { name: "r" } } }
		attribute { name: "else_branch" type: GRAPH g { output { name: "c" }
			node { op_type: "Constant" output: "c" attribute { name: "value" type: TENSOR t { ONE } } } } } } }`

func TestConstantsBecomeInitializersOfTheirGraphs(t *testing.T) {
	got := rewrite(t, parse(t, "ir_version: 8 "+branching), Options{}, unchanged)
	if want := "k; [y]=If[k] {c; [r]=Add[x c]} {c;}"; outline(got.Graph) != want || len(got.Graph.Input) != 1 {
		t.Errorf("got %s, want %s", outline(got.Graph), want)
	}
	wantModel(t, rewrite(t, got, Options{}, unchanged), got)
}

func TestBeforeIRVersion4AnInitializerIsAnInput(t *testing.T) {
	got := rewrite(t, parse(t, "ir_version: 3 "+branching), Options{}, unchanged)
	want := "k; [y]=If[k] {[c]=Constant[] [r]=Add[x c]} {[c]=Constant[]}"
	if outline(got.Graph) != want || got.GetIrVersion() != 3 || got.Graph.Input[1].GetName() != "k" {
		t.Errorf("got %s", got)
	}
	wantModel(t, rewrite(t, got, Options{}, unchanged), got)
}

func TestEditsGetNamesAndPlaces(t *testing.T) {
	got := rewrite(t, parse(t, "ir_version: 8 "+branching), Options{FixDims: true}, func(m *Model) {
		branches := m.Graph.Nodes[0].Subgraphs
		add, y := branches[0].Graph.Nodes[0], m.Graph.Outputs[0]
		fresh := &graph.Value{Data: weights.FromInts(dtype.Int64, nil, []int64{7})}
		y.Fact = fact.Tensor(dtype.Float32, sym.Int(5))
		m.Graph.Nodes = []*graph.Node{add, {Op: "Sum", Inputs: []*graph.Value{add.Outputs[0], branches[1].Graph.Outputs[0], fresh}, Outputs: []*graph.Value{y}}}
	})
	if want := "c; c_1; value; [r]=Add[x c] [y]=Sum[r c_1 value]"; outline(got.Graph) != want {
		t.Errorf("got %s, want %s", outline(got.Graph), want)
	}
	if dim := got.Graph.Output[0].Type.GetTensorType().Shape.Dim[0]; dim.GetDimValue() != 5 || dim.GetDenotation() == "" {
		t.Errorf("the output's dim is %s", dim)
	}
}

func TestAnInlinedFunctionIsRemoved(t *testing.T) {
	p := parse(t, `ir_version: 8 opset_import { version: 18 } opset_import { domain: "x" version: 1 }
		functions { domain: "x" name: "F" input: "a" output: "b" attribute: "k"
			node { op_type: "Constant" output: "c" attribute { name: "value_float" type: FLOAT ref_attr_name: "k" } }
			node { op_type: "Add" input: ["a", "c"] output: "b" } }
		graph { input { name: "x" FLOATS } output { name: "y" FLOATS }
			node { domain: "x" op_type: "F" input: "x" output: "y" attribute { name: "k" type: FLOAT f: 2 } } }`)
	got := rewrite(t, p, Options{}, func(m *Model) {
		body, err := m.Body(m.Graph.Nodes[0])
		if err != nil {
			t.Fatal(err)
		}
		m.Graph.Nodes = body.Graph.Nodes
		m.Graph.Nodes[0].Inputs[0], m.Graph.Nodes[0].Outputs = m.Graph.Inputs[0], m.Graph.Outputs
	})
	if floats, _ := got.Graph.Initializer[0].Floats(); outline(got.Graph) != "c; [y]=Add[x c]" || len(got.Functions) > 0 || floats[0] != 2 {
		t.Errorf("got %s", got)
	}
}

func TestAFunctionMayNotCallItself(t *testing.T) {
	const call = `node { domain: "x" op_type: "F" }`
	for _, body := range []string{
		call,
		`node { op_type: "If" attribute { name: "then_branch" g { ` + call + ` } } }`,
		`node { domain: "x" op_type: "Switch" attribute { name: "cases" graphs { ` + call + ` } } }`,
		`node { op_type: "If" attribute { name: "then_branch" ref_attr_name: "g" } } attribute_proto { name: "g" g { ` + call + ` } }`,
	} {
		f, err := open(t, marshal(t, parse(t, `ir_version: 10 opset_import { version: 18 } graph { `+call+` } functions { domain: "x" name: "F" `+body+` }`)))
		if err == nil {
			_, err = Edit(f, sym.Var)
		}
		if err == nil || !strings.Contains(err.Error(), "calls itself") {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestFixedDimsAreDeclaredInsideAnOptional(t *testing.T) {
	const model = `ir_version: 8 opset_import { version: 18 } graph {
		input { name: "x" type { optional_type { elem_type { tensor_type { elem_type: 1 shape { dim { %s } } } } } } } }`
	got := rewrite(t, parse(t, fmt.Sprintf(model, `dim_param: "n"`)), Options{FixDims: true}, func(m *Model) {
		m.Graph.Inputs[0].Fact = &fact.Fact{Kind: fact.KindOptional, Elem: fact.Tensor(dtype.Float32, sym.Int(2))}
	})
	wantModel(t, got, parse(t, fmt.Sprintf(model, "dim_value: 2")))
}

func TestTrainingGraphsKeepTheirOpset(t *testing.T) {
	f, err := open(t, marshal(t, parse(t, `ir_version: 7 opset_import { version: 11 } graph { initializer { name: "w" ONE } }
		training_info { algorithm { node { op_type: "ReduceSum" input: "w" output: "v" attribute { name: "axes" type: INTS ints: 0 } } } }`)))
	if err != nil {
		t.Fatal(err)
	}
	m, err := Edit(f, sym.Var)
	if err == nil {
		m.Opsets[""] = 18
		_, err = Write(t.Context(), &m.Model, begin(t, f), Options{Source: f})
	}
	if err == nil || !strings.Contains(err.Error(), "training_info") {
		t.Errorf("got %v", err)
	}
}
