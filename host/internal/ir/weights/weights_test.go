package weights

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
	"github.com/opdock/opdock/sdk/onnx"
)

// dense is the plain tensor that lazy ones are compared with.
type dense struct {
	dims   []int64
	values []int64
}

func build(dims []int64, element func(index []int64) int64) dense {
	d, index := dense{dims: dims}, make([]int64, len(dims))
	for range product(dims) {
		d.values = append(d.values, element(index))
		for a := len(dims) - 1; a >= 0; a-- {
			if index[a]++; index[a] < dims[a] {
				break
			}
			index[a] = 0
		}
	}
	return d
}

// at returns the element at an index, with i in place of its entry for an axis.
func (d dense) at(index []int64, axis int, i int64) int64 {
	flat := int64(0)
	for a, n := range index {
		if a == axis {
			n = i
		}
		flat = flat*d.dims[a] + n
	}
	return d.values[flat]
}

func inFile(t testing.TB, data []byte) *os.File {
	path := filepath.Join(t.TempDir(), "weights")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

type buffer []byte

func (b buffer) WriteAt(p []byte, offset int64) (int, error) { return copy(b[offset:], p), nil }

// randomStep applies one random operation to both forms of a tensor.
func randomStep(random *rand.Rand, lazy *Tensor, d dense) (*Tensor, dense) {
	axis := random.IntN(len(d.dims))
	length, dims := d.dims[axis], slices.Clone(d.dims)
	switch random.IntN(7) {
	case 0:
		start, step := random.Int64N(length), []int64{1, 1, 2, 3, -1, -2}[random.IntN(6)]
		if dims[axis] = (length-start-1)/step + 1; step < 0 {
			dims[axis] = start/-step + 1
		}
		return lazy.Slice(axis, start, dims[axis], step), build(dims, func(i []int64) int64 { return d.at(i, axis, start+i[axis]*step) })
	case 1:
		other := random.IntN(len(dims))
		factor := []int64{2, 3, length}[random.IntN(3)]
		if length%factor == 0 {
			dims[axis] /= factor
			dims[other] *= factor
		}
		return lazy.Reshape(dims), dense{dims, d.values}
	case 2:
		dims[axis]++
		joined := Concat(axis, []*Tensor{lazy.Slice(axis, length-1, 1, 1), lazy})
		return joined, build(dims, func(i []int64) int64 { return d.at(i, axis, (i[axis]+length-1)%length) })
	case 3:
		indices := make([]int64, length)
		for i := range indices {
			indices[i] = random.Int64N(length)
		}
		return lazy.Gather(axis, indices), build(dims, func(i []int64) int64 { return d.at(i, axis, indices[i[axis]]) })
	case 4:
		sum := Map(element.Sub, lazy.Type(), dims, Map(element.Sub, lazy.Type(), dims, lazy, lazy.Slice(axis, 0, 1, 1)), lazy.Slice(axis, 0, 1, 1))
		return sum, build(dims, func(i []int64) int64 { return d.at(i, -1, 0) - 2*d.at(i, axis, 0) })
	}
	var perm []int64
	for i, p := range random.Perm(len(dims)) {
		perm, dims[i] = append(perm, int64(p)), d.dims[p]
	}
	old := make([]int64, len(dims))
	return lazy.Transpose(perm), build(dims, func(index []int64) int64 {
		for i, p := range perm {
			old[p] = index[i]
		}
		return d.at(old, -1, 0)
	})
}

func TestRandomOperationsMatchPlainOnes(t *testing.T) {
	shapes := [][]int64{{7}, {5, 6}, {4, 1, 6}, {3, 4, 2, 6}, {66, 129}, {12, 70, 9}, {2, 3000}}
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 1))
		typ := []dtype.Type{dtype.Int8, dtype.Int16, dtype.Int32, dtype.Int64}[seed%4]
		dims := shapes[random.IntN(len(shapes))]
		if seed < 12 { // several chunks and blocks
			dims = [][]int64{{530, 1100}, {3, 260, 700}, {5, 90001}}[seed%3]
		}
		d := build(dims, func([]int64) int64 { return random.Int64() })
		file := append([]byte("pad"), onnx.IntTensor(typ, nil, d.values).GetRawData()...)
		lazy := FromFile(inFile(t, file), 3, typ, dims, nil)
		for step := range 4 {
			lazy, d = randomStep(random, lazy, d)
			want := onnx.IntTensor(typ, nil, d.values).GetRawData()
			got := make(buffer, len(want)+1)
			if err := Write(t.Context(), got, []Placement{{lazy, 1}}); err != nil || !bytes.Equal(got[1:], want) {
				t.Fatalf("seed %d, step %d: wrong elements of %s%v (error: %v)", seed, step, typ, d.dims, err)
			}
			// A range that starts and ends inside rows.
			first := random.Int64N(lazy.Count()) * lazy.width()
			part := got[:random.Int64N((lazy.Size()-first)/lazy.width()+1)*lazy.width()]
			if err := new(reader).read(lazy, part, first); err != nil || !bytes.Equal(part, want[first:][:len(part)]) {
				t.Fatalf("seed %d, step %d: wrong elements from byte %d on (error: %v)", seed, step, first, err)
			}
		}
	}
}

func TestLargeTranspositions(t *testing.T) {
	for _, typ := range []dtype.Type{dtype.Int16, dtype.Int32} {
		for _, dims := range [][]int64{{1030, 2051}, {70001, 24}, {24, 70001}, {24601, 520}} {
			if typ == dtype.Int16 && dims[0]*dims[1] > 1<<22 {
				continue // one large enough to be written in tiles will do
			}
			d := build(dims, func(i []int64) int64 { return i[0]*7919 + i[1] })
			lazy := FromFile(inFile(t, onnx.IntTensor(typ, nil, d.values).GetRawData()), 0, typ, dims, nil).Transpose([]int64{1, 0})
			want := build(lazy.Dims(), func(i []int64) int64 { return i[1]*7919 + i[0] })
			got := make(buffer, lazy.Size())
			if err := Write(t.Context(), got, []Placement{{lazy, 0}}); err != nil || !bytes.Equal(got, onnx.IntTensor(typ, nil, want.values).GetRawData()) {
				t.Errorf("%s%v: wrong elements (error: %v)", typ, dims, err)
			}
		}
	}
}

func TestArithmetic(t *testing.T) {
	x := FromFloats(dtype.Float32, []int64{2, 2}, []float64{3, 4, -5, 12})
	cast := func(v float64, types ...dtype.Type) *Tensor {
		t := FromFloats(dtype.Float32, nil, []float64{v})
		for _, to := range types {
			t = Map(element.Same, to, nil, t)
		}
		return t
	}
	if _, err := cast(3e9, dtype.Int32).Load(); !errors.Is(err, ErrUndefined) {
		t.Errorf("a float beyond int32: %v", err)
	}
	for name, c := range map[string]struct {
		got  *Tensor
		want []float64
	}{
		"least of rows":  {x.Reduce(element.Min, dtype.Float32, []int64{2, 1}), []float64{3, -5}},
		"sum of columns": {x.Reduce(element.Add, dtype.Float32, []int64{1, 2}), []float64{-2, 16}},
		"scaled rows":    {Map(element.Mul, dtype.Float32, x.dims, x, FromFloats(dtype.Float32, []int64{2, 1}, []float64{2, -1})), []float64{6, 8, 5, -12}},
		"through half":   {cast(2049, dtype.Float16, dtype.Float32), []float64{2048}},
		"through bf16":   {cast(259, dtype.BFloat16, dtype.Float32), []float64{260}},
		"truncated":      {cast(-1.9, dtype.Int32), []float64{-1}},
		"stride 0":       {FromFile(inFile(t, []byte{1, 2}), 0, dtype.Uint8, []int64{2, 2}, []int64{1, 0}), []float64{1, 1, 2, 2}},
	} {
		f, err := c.got.Fact()
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := f.Floats(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestKeysCompareReferencesWithoutReading(t *testing.T) {
	empty := inFile(t, nil)
	at := func(offset int64) *Tensor { return FromFile(empty, offset, dtype.Float32, []int64{8, 8}, nil) }
	swap := []int64{1, 0}
	if at(0).Key() != at(0).Transpose(swap).Transpose(swap).Key() {
		t.Error("tied tensors have different keys")
	}
	if at(0).Key() == at(4).Key() || at(0).Key() == at(0).Transpose(swap).Key() {
		t.Error("different tensors have one key")
	}
}

func TestWriteFails(t *testing.T) {
	const size = 4 << 20
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, strides := range [][]int64{nil, {1, 1024}} {
		f := inFile(t, make([]byte, size))
		placements := []Placement{{FromFile(f, 0, dtype.Float32, []int64{1024, 1024}, strides), 0}}
		if err := Write(cancelled, make(buffer, size), placements); !errors.Is(err, context.Canceled) {
			t.Errorf("after a cancellation: %v", err)
		}
		for length, want := range map[int64]string{size - 1: "was cut short", size + 1: "changed"} {
			if err := f.Truncate(length); err != nil {
				t.Fatal(err)
			}
			if err := Write(t.Context(), make(buffer, size), placements); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("with %d bytes: got %v, want %q", length, err, want)
			}
		}
	}
}

func TestAPanicInAWriterIsAnError(t *testing.T) {
	broken := Map(element.Add, dtype.Float32, []int64{1}, FromFloats(dtype.Float32, []int64{1}, []float64{1}))
	if err := Write(t.Context(), make(buffer, 4), []Placement{{broken, 0}}); err == nil || !strings.Contains(err.Error(), "internal error") {
		t.Errorf("got %v", err)
	}
}

func TestFromProtoChecksSizes(t *testing.T) {
	if _, err := FromProto(onnx.IntTensor(dtype.Int64, []int64{3}, []int64{1, 2})); err == nil {
		t.Error("two elements filled three places")
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail for this process
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkWrite moves 512 MB of matrices from one file to another, beside the system's own copy.
func BenchmarkWrite(b *testing.B) {
	const total = 512 << 20
	in := inFile(b, bytes.Repeat([]byte("abcdefgh"), total/8))
	run := func(name string, move func(out *os.File) error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(total)
			b.ReportAllocs()
			var busy time.Duration
			defer func() { b.ReportMetric(busy.Seconds()/float64(b.N), "cpu-s/op") }()
			for b.Loop() {
				b.StopTimer()
				out := inFile(b, nil)
				b.StartTimer()
				start := processorTime()
				err := move(out)
				busy += processorTime() - start
				b.StopTimer()
				if err := errors.Join(err, out.Truncate(0)); err != nil {
					b.Fatal(err)
				}
				b.StartTimer()
			}
		})
	}
	run("cp", func(out *os.File) error {
		_, err := in.Seek(0, 0)
		if err == nil {
			_, err = out.ReadFrom(in)
		}
		return err
	})
	for _, c := range []struct {
		typ     dtype.Type
		dims    []int64
		strides []int64
	}{
		{dtype.Float32, []int64{4096, 4096}, nil},
		{dtype.Float32, []int64{1024, 1024}, []int64{1, 1024}},
		{dtype.Float32, []int64{4096, 4096}, []int64{1, 4096}},
		{dtype.Float16, []int64{4096, 16384}, []int64{1, 4096}},
		{dtype.Float32, []int64{1024, 131072}, []int64{1, 1024}},
	} {
		var placements []Placement
		for offset := int64(0); offset < total; offset += placements[0].Tensor.Size() {
			placements = append(placements, Placement{FromFile(in, offset, c.typ, c.dims, c.strides), offset})
		}
		run(fmt.Sprintf("%s/%dx%d/transposed=%t", c.typ, c.dims[0], c.dims[1], c.strides != nil), func(out *os.File) error {
			return Write(b.Context(), out, placements)
		})
	}
}
