package onnxfile

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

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
		err = f.Read()
	}
	return f, err
}

// memory is a file that counts the bytes written to it.
type memory struct {
	data    []byte
	written int
}

func (m *memory) WriteAt(p []byte, offset int64) (int, error) {
	m.data = append(m.data, make([]byte, max(0, int(offset)+len(p)-len(m.data)))...)
	m.written += copy(m.data[offset:], p)
	return len(p), nil
}

// encode writes the model as the infer job does, over a copy of the input.
func encode(t *testing.T, f *File) (*memory, error) {
	out := &memory{}
	if err := f.Copy(t.Context(), out); err != nil {
		return nil, err
	}
	e, err := f.Encode()
	if err != nil {
		t.Fatal(err)
	}
	out.written = 0
	err = e.Complete(t.Context(), out)
	if out.data = out.data[:min(e.Size(), int64(len(out.data)))]; err == nil && int64(len(out.data)) != e.Size() {
		t.Errorf("wrote %d bytes, but Size is %d", len(out.data), e.Size())
	}
	return out, err
}

// The graph's length comes before the lead. It takes a byte more from 16 KiB on, which a declaration may bring about.
func TestTheLeadIsWrittenOnceUnlessItMoves(t *testing.T) {
	moved := 0
	for size := 16<<10 - 100; size < 16<<10; size++ {
		w := &onnx.TensorProto{Name: new("w"), DataType: new(int32(dtype.Uint8)), Dims: []int64{int64(size)}, RawData: bytes.Repeat([]byte{7}, size)}
		model := &onnx.ModelProto{DocString: new("d"), Graph: &onnx.GraphProto{Name: new("g"), Node: []*onnx.NodeProto{{}}, Initializer: []*onnx.TensorProto{w}}}
		f, err := open(t, marshal(t, model))
		if err != nil {
			t.Fatal(err)
		}
		info := &onnx.ValueInfoProto{Name: new("a value"), Type: &onnx.TypeProto{Denotation: new("t")}}
		f.Declare(info.GetName(), marshal(t, info.Type))
		model.Graph.ValueInfo = append(model.Graph.ValueInfo, info)
		got, err := encode(t, f)
		if err != nil || !bytes.Equal(got.data, marshal(t, model)) {
			t.Fatalf("%d bytes: the model is wrong (error %v)", size, err)
		}
		if got.written > size {
			moved++
		}
	}
	if moved == 0 || moved > 20 {
		t.Errorf("the lead was written twice for %d sizes, and the declaration has 16 bytes", moved)
	}
}

func TestRoundTripKeepsEveryByte(t *testing.T) {
	for _, count := range []int{1, smallSize/4 - 1, smallSize / 4, smallSize/4 + 1, windowSize} {
		data := sample(t, count)
		f, err := open(t, data)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := encode(t, f); err != nil || !bytes.Equal(got.data, data) {
			t.Errorf("%d elements: the model changed (error %v)", count, err)
		}
		for tensor := range f.Tensors() {
			var raw bytes.Buffer
			size, _ := RawSize(tensor)
			if err := f.WriteRaw(t.Context(), &raw, tensor); err != nil || int64(raw.Len()) != size {
				t.Errorf("%d elements of %s: got %d bytes (error %v)", count, tensor.Type(), raw.Len(), err)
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
	if _, err := encode(t, f); err == nil || !strings.Contains(err.Error(), "cut short") {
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
	if _, err := encode(t, f); err == nil || !strings.Contains(err.Error(), "was changed") {
		t.Errorf("got error %v", err)
	}
}

func TestTooManyNodes(t *testing.T) {
	s := newScanner(bytes.NewReader(bytes.Repeat([]byte{0x0a, 0}, MaxNodes+1)), 2*(MaxNodes+1))
	if _, err := s.message(nil, graphKind, 0, s.size, 0); err == nil || !strings.Contains(err.Error(), "limit") {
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
		written, err := encode(t, file)
		if err != nil {
			t.Fatal(err)
		}
		// The library also refuses damaged elements, which the scanner passes on unread.
		var want, got onnx.ModelProto
		if proto.Unmarshal(data, &want) != nil {
			return
		}
		if proto.Unmarshal(written.data, &got) != nil || !proto.Equal(&want, &got) {
			t.Error("the model changed")
		}
		for i, tensor := range file.Model.Graph.Initializer {
			if _, skipped := file.skipped.of(tensor); !skipped && !proto.Equal(tensor, want.Graph.Initializer[i]) {
				t.Errorf("initializer %d was read as %v", i, tensor)
			}
		}
	})
}
