package onnxio

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// exported has a small, a middling and a large constant. The last is read only in a subgraph.
func exported(opset int, typ dtype.Type) (*graph.Model, map[string][]byte) {
	contents := map[string][]byte{}
	value := func(name string, size int) *graph.Value {
		v := &graph.Value{Name: name, Fact: fact.Tensor(typ, sym.Var("batch").MulInt(2), sym.Int(3))}
		if size > 0 {
			contents[name] = bytes.Repeat([]byte(name[:1]), size)
			v.Data = weights.FromBytes(dtype.Uint8, []int64{int64(size)}, contents[name])
		}
		return v
	}
	x, sum, inner, y := value("x", 0), value("sum", 0), value("inner", 0), value("y", 0)
	body := &graph.Graph{Outputs: []*graph.Value{inner}}
	body.Nodes = []*graph.Node{{Op: "Op", Domain: "used", Inputs: []*graph.Value{nil, value("large", 3<<20+1)}, Outputs: body.Outputs}}
	g := &graph.Graph{Inputs: []*graph.Value{x}, Outputs: []*graph.Value{y}, Nodes: []*graph.Node{
		{Op: "Sum", Inputs: []*graph.Value{x, value("small", 8), value("middling", 300)}, Outputs: []*graph.Value{sum}},
		{
			Op: "Scan", Inputs: []*graph.Value{sum}, Outputs: []*graph.Value{y},
			Attrs: []*onnx.AttributeProto{onnx.Attr("num_scan_inputs", 1)}, Subgraphs: []graph.Subgraph{{Attr: "body", Graph: body}},
		},
	}}
	return &graph.Model{Graph: g, Opsets: map[string]int{"": opset, "used": 1, "unused": 1}, Metadata: map[string]string{"b": "2", "a": "1"}}, contents
}

func write(t *testing.T, m *graph.Model, o Options) (*onnx.ModelProto, []byte) {
	t.Helper()
	out := begin(t, nil)
	written, err := Write(t.Context(), m, out, o)
	if err != nil {
		t.Fatal(err)
	}
	file, _ := os.ReadFile(out.Path())
	var data []byte
	if o.ExternalData {
		data, _ = os.ReadFile(written.DataFiles[0])
	}
	p := &onnx.ModelProto{}
	if err := proto.Unmarshal(file, p); err != nil {
		t.Fatal(err)
	}
	if again, _ := proto.Marshal(p); !bytes.Equal(again, file) {
		t.Error("the file is not what the protobuf library writes for the same message")
	}
	if written.Bytes != int64(len(file)+len(data)) || written.Nodes != 3 || len(p.GetGraph().GetInitializer()) != 3 {
		t.Errorf("%d bytes were written, and the report is %+v", len(file)+len(data), written)
	}
	return p, data
}

func TestWeightsArriveInlineAndExternal(t *testing.T) {
	for _, external := range []bool{false, true} {
		m, contents := exported(11, dtype.Float32)
		p, data := write(t, m, Options{ExternalData: external})
		for _, tensor := range p.GetGraph().GetInitializer() {
			got, place := tensor.GetRawData(), tensor.GetExternalData()
			if (place != nil) != (external && tensor.GetName() != "small") {
				t.Fatalf("%s is in the wrong file", tensor.GetName())
			}
			if place != nil {
				offset, _ := strconv.Atoi(place[1].GetValue())
				length, _ := strconv.Atoi(place[2].GetValue())
				if got = data[offset:][:length]; offset%lineSize != 0 || length >= pageSize && offset%pageSize != 0 {
					t.Errorf("%s is at offset %d", tensor.GetName(), offset)
				}
			}
			if !bytes.Equal(got, contents[tensor.GetName()]) {
				t.Errorf("%s has the wrong bytes", tensor.GetName())
			}
		}
	}
}

func TestHeader(t *testing.T) {
	m, _ := exported(11, dtype.Float32)
	p, _ := write(t, m, Options{})
	g := p.GetGraph()
	got := fmt.Sprintln(p.GetProducerName(), len(p.GetOpsetImport()), p.GetMetadataProps()[0].GetKey(), len(g.GetInput()),
		g.GetValueInfo()[0].GetName(), g.GetOutput()[0].GetType().GetTensorType().GetShape().GetDim()[0].GetDimParam())
	if want := "opdock 2 a 1 sum 2*batch\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestIRVersionIsTheLowestThatFits(t *testing.T) {
	for _, c := range []struct {
		opset int
		typ   dtype.Type
		want  int64
	}{{9, dtype.Float32, 4}, {11, dtype.Float32, 6}, {18, dtype.BFloat16, 8}, {18, dtype.Int4, 10}} {
		m, _ := exported(c.opset, c.typ)
		if p, _ := write(t, m, Options{}); p.GetIrVersion() != c.want {
			t.Errorf("opset %d with %s: got %d, want %d", c.opset, c.typ, p.GetIrVersion(), c.want)
		}
	}
}
