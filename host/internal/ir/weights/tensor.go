// Package weights owns constant tensors. A tensor is a strided view of a file, of bytes in memory or of
// arithmetic on other tensors, and no element is read or computed until somebody asks for it.
package weights

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Tensor is an immutable constant. It is safe for concurrent use.
type Tensor struct {
	typ  dtype.Type
	dims []int64
	// Element i lies at offset + width*dot(i, strides) bytes in store.
	store   storage
	offset  int64
	strides []int64
	// cost counts the stored tensors that one element is computed from, with repeats.
	cost int
	// opened is the state of the file when the tensor was made, if store is a file.
	opened os.FileInfo
}

// storage is a run of bytes. All kinds are comparable.
type storage interface {
	// read fills dst from a byte offset. Both are aligned to elements.
	read(r *reader, dst []byte, offset int64) error
}

type memory struct{ data []byte }

func (m *memory) read(_ *reader, dst []byte, offset int64) error {
	copy(dst, m.data[offset:])
	return nil
}

// File is where the elements of tensors are stored: an *os.File, or a pointer to something that wraps one.
type File interface {
	io.ReaderAt
	Name() string
	Stat() (os.FileInfo, error)
}

type external struct{ File }

func (e external) read(_ *reader, dst []byte, offset int64) error {
	n, err := e.ReadAt(dst, offset)
	switch {
	case n == len(dst):
		return nil
	case err == io.EOF || err == io.ErrUnexpectedEOF:
		return errChanged(e.Name(), "was cut short")
	}
	return fmt.Errorf("cannot read the weights: %w", err)
}

// computed is storage whose bytes are worked out when they are read.
type computed struct {
	size     int64
	operands []*Tensor
	fill     func(r *reader, dst []byte, offset int64) error
	// joined is set if the operands lie side by side along an axis, and has the dims of the whole.
	joined []int64
	along  int
}

func (c *computed) read(r *reader, dst []byte, offset int64) error { return c.fill(r, dst, offset) }

// compute returns the row-major tensor whose bytes fill gives.
func compute(typ dtype.Type, dims []int64, operands []*Tensor, fill func(*reader, []byte, int64) error) *Tensor {
	c := &computed{operands: operands, fill: fill}
	t := over(c, typ, dims, 1)
	c.size = t.Size()
	for _, o := range operands {
		t.cost += o.cost
	}
	return t
}

// FromProto returns the tensor that p holds in memory. It shares p's raw data.
func FromProto(p *onnx.TensorProto) (*Tensor, error) {
	if !p.Type().Valid() || p.Type() == dtype.String {
		return nil, fmt.Errorf("a constant cannot have the element type %s", p.Type())
	}
	data, ok := p.Raw()
	if !ok {
		return nil, fmt.Errorf("the data of a constant does not match its type and dims, %s%v", p.Type(), p.GetDims())
	}
	return FromBytes(p.Type(), p.GetDims(), data), nil
}

// FromInts returns a tensor in memory. The type must have a codec, and there must be a value for each element.
func FromInts(t dtype.Type, dims, values []int64) *Tensor {
	return FromBytes(t, dims, onnx.IntTensor(t, nil, values).GetRawData())
}

// FromFloats is FromInts for floating-point values.
func FromFloats(t dtype.Type, dims []int64, values []float64) *Tensor {
	return FromBytes(t, dims, onnx.FloatTensor(t, nil, values).GetRawData())
}

// FromBytes returns the tensor whose row-major elements are data, which it shares.
func FromBytes(t dtype.Type, dims []int64, data []byte) *Tensor {
	return over(&memory{data}, t, dims, 1)
}

// FromFile returns a reference to elements in f, which must stay open until the tensor is written.
// The offset counts bytes. Strides count elements and are not negative; nil means row-major.
func FromFile(f File, offset int64, t dtype.Type, sizes, strides []int64) *Tensor {
	tensor := over(external{f}, t, sizes, 1)
	tensor.offset = offset
	tensor.opened, _ = f.Stat() // a file that cannot be examined fails when it is read
	if strides != nil {
		tensor.strides = slices.Clone(strides)
	}
	return tensor
}

// over returns the row-major tensor that fills a storage.
func over(s storage, t dtype.Type, dims []int64, cost int) *Tensor {
	return &Tensor{typ: t, dims: slices.Clone(dims), store: s, strides: rowMajor(dims), cost: cost}
}

func rowMajor(dims []int64) []int64 {
	strides := make([]int64, len(dims))
	step := int64(1)
	for i := len(dims) - 1; i >= 0; i-- {
		strides[i] = step
		step *= dims[i]
	}
	return strides
}

func product(dims []int64) int64 {
	count := int64(1)
	for _, d := range dims {
		count *= d
	}
	return count
}

// Type is the element type.
func (t *Tensor) Type() dtype.Type { return t.typ }

// Dims gives the sizes. Do not change the slice.
func (t *Tensor) Dims() []int64 { return t.dims }

// Count is the number of elements.
func (t *Tensor) Count() int64 { return product(t.dims) }

// Size is the number of bytes that the tensor takes when it is written.
func (t *Tensor) Size() int64 { return (t.Count()*int64(t.typ.Bits()) + 7) / 8 }

// Cost is the number of stored tensors that each element is computed from, counting repeats.
// The time that evaluation takes grows with it.
func (t *Tensor) Cost() int { return t.cost }

// Packed reports whether several elements share a byte. Such a tensor can be read and written, and no more.
func (t *Tensor) Packed() bool { return t.typ.Bits()%8 != 0 }

func (t *Tensor) width() int64 { return int64(t.typ.Bits() / 8) }

func (t *Tensor) contiguous() bool {
	step := int64(1)
	for i := len(t.dims) - 1; i >= 0; i-- {
		if t.dims[i] != 1 && t.strides[i] != step {
			return false
		}
		step *= t.dims[i]
	}
	return true
}

// Bytes evaluates the tensor and returns its elements as raw_data spells them. Do not change the slice.
func (t *Tensor) Bytes() ([]byte, error) {
	if m, ok := t.store.(*memory); ok && t.Count() > 0 && t.contiguous() {
		return m.data[t.offset:][:t.Size()], nil
	}
	data := make([]byte, t.Size())
	return data, new(reader).read(t, data, 0)
}

// Load returns the same tensor, evaluated and held in memory.
func (t *Tensor) Load() (*Tensor, error) {
	data, err := t.Bytes()
	if err != nil {
		return nil, err
	}
	return FromBytes(t.typ, t.dims, data), nil
}

// Proto evaluates the tensor into a message without a name.
func (t *Tensor) Proto() (*onnx.TensorProto, error) {
	data, err := t.Bytes()
	if err != nil {
		return nil, err
	}
	return &onnx.TensorProto{DataType: new(int32(t.typ)), Dims: t.dims, RawData: data}, nil
}

// Fact returns the tensor's fact. It reads the elements only if a fact holds them.
func (t *Tensor) Fact() (*fact.Fact, error) {
	if !fact.Holds(t.typ, t.Count()) {
		return fact.Tensor(t.typ, sym.Ints(t.dims...)...), nil
	}
	p, err := t.Proto()
	if err != nil {
		return nil, err
	}
	return fact.OfTensor(p), nil
}

// Key is equal for two tensors only if their types, dims and elements are.
type Key struct {
	store storage
	text  string
}

// Key identifies a tensor in memory by its content, and any other by what it refers to, so it reads no file.
func (t *Tensor) Key() Key {
	text := append(make([]byte, 0, 64), byte(t.typ), byte(len(t.dims)))
	for _, d := range t.dims {
		text = binary.AppendVarint(text, d)
	}
	if m, ok := t.store.(*memory); ok && t.Size() <= int64(len(m.data)) {
		data, _ := t.Bytes() // memory cannot fail to be read
		return Key{text: string(text) + string(data)}
	}
	text = binary.AppendVarint(text, t.offset)
	for i, s := range t.strides {
		if t.dims[i] != 1 {
			text = binary.AppendVarint(text, s)
		}
	}
	return Key{t.store, string(text)}
}
