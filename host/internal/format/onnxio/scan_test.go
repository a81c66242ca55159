package onnxio

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

// sample has a tensor of count elements in each place and each spelling.
func sample(t testing.TB, count int) []byte {
	tensor := func(typ dtype.Type) *onnx.TensorProto {
		return &onnx.TensorProto{Name: new("w"), DocString: new("d"), DataType: new(int32(typ)), Dims: []int64{int64(count)}}
	}
	raw, floats, ints := tensor(dtype.Float32), tensor(dtype.Float32), tensor(dtype.Int64)
	raw.RawData, floats.FloatData, ints.Int64Data = bytes.Repeat([]byte{1, 2, 3, 4}, count), make([]float32, count), make([]int64, count)
	for i := range count {
		floats.FloatData[i], ints.Int64Data[i] = float32(i), int64(-i)
	}
	usual := &onnx.TensorProto{
		Name: new("u"), DataType: raw.DataType, Dims: []int64{1, int64(count)}, RawData: raw.RawData,
		ExternalData: []*onnx.StringStringEntryProto{{Key: new("k"), Value: new("v")}}, DataLocation: onnx.TensorProto_DEFAULT.Enum(),
	}
	inner := &onnx.GraphProto{Initializer: []*onnx.TensorProto{floats}}
	plain := &onnx.NodeProto{Input: []string{"x", ""}, OpType: new("Op"), Attribute: []*onnx.AttributeProto{onnx.Attr("i", 1)}, DocString: new("d")}
	nodes := []*onnx.NodeProto{plain, {Attribute: []*onnx.AttributeProto{onnx.Attr("g", inner)}}, plain}
	typ := &onnx.TypeProto{Denotation: new("t")}
	infos := []*onnx.ValueInfoProto{{Name: new("x"), Type: typ}, {Name: new("y"), Type: typ, DocString: new("d")}, {Name: new("z")}}
	graph := &onnx.GraphProto{
		Node: nodes, ValueInfo: infos, Initializer: []*onnx.TensorProto{usual, raw, ints},
		SparseInitializer: []*onnx.SparseTensorProto{{Values: raw, Indices: ints}},
	}
	return marshal(t, &onnx.ModelProto{Graph: graph, Functions: []*onnx.FunctionProto{{AttributeProto: []*onnx.AttributeProto{onnx.Attr("t", raw)}}}})
}

func marshal(t testing.TB, m proto.Message) []byte {
	data, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func open(t *testing.T, data []byte) (*File, error) {
	path := filepath.Join(t.TempDir(), "m.onnx")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := Open(path)
	if err == nil {
		t.Cleanup(func() { _ = f.Close() })
	}
	return f, err
}

func begin(t *testing.T, source *File) *publish.Output {
	target := publish.Target{Path: filepath.Join(t.TempDir(), "out.onnx")}
	if source != nil {
		target.Source = source
	}
	out, err := publish.Begin(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(out.Close)
	return out
}

// saved writes the model as the infer job does, and returns the file's content.
func saved(t *testing.T, f *File) ([]byte, error) {
	out := begin(t, f)
	if _, err := f.Save(t.Context(), out, Storage{}); err != nil {
		return nil, err
	}
	return os.ReadFile(out.Path())
}

func TestRoundTripKeepsEveryByte(t *testing.T) {
	for _, count := range []int{1, smallSize/4 - 1, smallSize / 4, smallSize/4 + 1, windowSize, wholeSize / 16} {
		data := sample(t, count)
		f, err := open(t, data)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := saved(t, f); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%d elements: the model changed (error %v)", count, err)
		}
		for tensor := range f.tensors() {
			if weight, err := f.Weight(tensor); err != nil || weight.Count() != int64(count) {
				t.Errorf("%d elements of %s: got %v (error %v)", count, tensor.Type(), weight, err)
			}
		}
	}
}

func TestWeightsAreNotLoaded(t *testing.T) {
	data := sample(t, 2<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if _, err := open(t, data); err != nil {
		t.Fatal(err)
	}
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20 {
		t.Errorf("opening a model of %d bytes allocated %d", len(data), used)
	}
}

func TestInputCutWhileOpen(t *testing.T) {
	f, err := open(t, sample(t, windowSize))
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(f.path, windowSize); err != nil {
		t.Fatal(err)
	}
	if _, err := saved(t, f); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got error %v", err)
	}
}

func TestInputChangedWhileOpen(t *testing.T) {
	data := sample(t, 1)
	f, err := open(t, data)
	if err == nil {
		err = os.WriteFile(f.path, append(make([]byte, 1), data...), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	if _, err := saved(t, f); err == nil || !strings.Contains(err.Error(), "was changed") {
		t.Errorf("got error %v", err)
	}
}

func TestTooManyNodes(t *testing.T) {
	if _, err := open(t, protowire.AppendBytes([]byte{0x3a}, bytes.Repeat([]byte{0x0a, 0}, maxNodes+1))); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got error %v", err)
	}
}

// FuzzScan holds the scanner against the protobuf library: what it accepts comes back as the same message.
// Its seeds must be large, so run it with -fuzzminimizetime 0.
func FuzzScan(f *testing.F) {
	f.Add(sample(f, 1))
	f.Add(sample(f, smallSize/4+1))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := open(t, data)
		if err != nil {
			return
		}
		written, err := saved(t, file)
		if err != nil {
			t.Fatal(err)
		}
		// The library also refuses damaged elements, which the scanner passes on unread.
		var want, got onnx.ModelProto
		if proto.Unmarshal(data, &want) != nil {
			return
		}
		if proto.Unmarshal(written, &got) != nil || !proto.Equal(&want, &got) {
			t.Error("the model changed")
		}
		for i, n := range file.Model.Graph.Node {
			var again onnx.NodeProto
			if file.encodedNodes[i] != nil && (proto.Unmarshal(marshal(t, n), &again) != nil || !proto.Equal(&again, want.Graph.Node[i])) {
				t.Errorf("node %d was read as %v", i, n)
			}
		}
		for i, tensor := range file.Model.Graph.Initializer {
			if _, skipped := file.references.of(tensor); !skipped && !proto.Equal(tensor, want.Graph.Initializer[i]) {
				t.Errorf("initializer %d was read as %v", i, tensor)
			}
		}
	})
}
