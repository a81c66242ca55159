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
	inner := &onnx.GraphProto{Initializer: []*onnx.TensorProto{floats}}
	plain := &onnx.NodeProto{Input: []string{"x", ""}, OpType: new("Op"), Attribute: []*onnx.AttributeProto{onnx.Attr("i", 1)}, DocString: new("d")}
	nodes := []*onnx.NodeProto{plain, {Attribute: []*onnx.AttributeProto{onnx.Attr("g", inner)}}, plain}
	typ := &onnx.TypeProto{Denotation: new("t")}
	infos := []*onnx.ValueInfoProto{{Name: new("x"), Type: typ}, {Name: new("y"), Type: typ, DocString: new("d")}, {Name: new("z")}}
	data, err := proto.Marshal(&onnx.ModelProto{
		Graph:     &onnx.GraphProto{Node: nodes, ValueInfo: infos, SparseInitializer: []*onnx.SparseTensorProto{{Values: raw, Indices: ints}}},
		Functions: []*onnx.FunctionProto{{AttributeProto: []*onnx.AttributeProto{onnx.Attr("t", raw)}}},
	})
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
		t.Cleanup(f.Close)
	}
	return f, err
}

func encode(t *testing.T, f *File) ([]byte, error) {
	e, err := f.Encode()
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	if err = e.Write(t.Context(), &out); err == nil && int64(out.Len()) != e.Size() {
		t.Errorf("wrote %d bytes, but Size is %d", out.Len(), e.Size())
	}
	return out.Bytes(), err
}

func TestRoundTripKeepsEveryByte(t *testing.T) {
	for _, count := range []int{1, smallSize/4 - 1, smallSize / 4, smallSize/4 + 1, windowSize} {
		data := sample(t, count)
		f, err := open(t, data)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := encode(t, f); err != nil || !bytes.Equal(got, data) {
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
	if used := after.TotalAlloc - before.TotalAlloc; used > usualNodes+1<<20 {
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
		if proto.Unmarshal(data, &want) == nil && (proto.Unmarshal(written, &got) != nil || !proto.Equal(&want, &got)) {
			t.Error("the model changed")
		}
	})
}
