package weights

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/x448/float16"

	"github.com/opdock/opdock/sdk/dtype"
)

// The operations in this file take tensors whose types have a codec.

// elements views data as numbers. It assumes a little-endian processor.
func elements[E any](data []byte) []E {
	var e E
	return unsafe.Slice((*E)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(e)))
}

// elementwise returns the tensor of a type and dims that kernel computes from operands broadcast to those dims.
// The kernel gets matching runs of elements. dst may be the same memory as the first operand's run.
func elementwise(typ dtype.Type, dims []int64, kernel func(dst []byte, runs [][]byte), operands ...*Tensor) *Tensor {
	operands = slices.Clone(operands)
	for i, o := range operands {
		operands[i] = o.Broadcast(dims)
	}
	width := int64(typ.Bits() / 8)
	return compute(typ, dims, operands, func(r *reader, dst []byte, offset int64) error {
		first, count := offset/width, int64(len(dst))/width
		runs := make([][]byte, len(operands))
		for i, o := range operands {
			if runs[i] = dst; i > 0 || o.width() != width {
				runs[i] = r.borrow(count * o.width())
				defer r.release(runs[i])
			}
			if err := r.read(o, runs[i], first*o.width()); err != nil {
				return err
			}
		}
		kernel(dst, runs)
		return nil
	})
}

// Cast converts the elements as ONNX's Cast does, for types of 16 bits or more, 8-bit integers and Bool.
func (t *Tensor) Cast(to dtype.Type) *Tensor {
	if to == t.typ {
		return t
	}
	return elementwise(to, t.dims, func(dst []byte, runs [][]byte) { convert(dst, runs[0], to, t.typ) }, t)
}

func convert(dst, src []byte, to, from dtype.Type) {
	switch {
	case from == dtype.Float32 && to == dtype.Float16:
		each(dst, src, float16.Fromfloat32)
	case from == dtype.Float16 && to == dtype.Float32:
		each(dst, src, float16.Float16.Float32)
	case from == dtype.BFloat16 && to == dtype.Float32:
		each(dst, src, func(bits uint16) uint32 { return uint32(bits) << 16 })
	case from.IsFloat() || from == dtype.Uint64 && to.IsFloat():
		for i, out := 0, dst[:0]; len(out) < len(dst); i++ {
			out = to.AppendFloat(out, from.Float(src, i))
		}
	default:
		for i, out := 0, dst[:0]; len(out) < len(dst); i++ {
			out = to.AppendInt(out, from.Int(src, i))
		}
	}
}

func each[From, To any](dst, src []byte, f func(From) To) {
	out := elements[To](dst)
	for i, v := range elements[From](src) {
		out[i] = f(v)
	}
}

// MapFloats returns the tensor of a type and dims whose elements are f of the operands' elements,
// which are broadcast to dims. f works in double precision, and its result is rounded once.
func MapFloats(typ dtype.Type, dims []int64, f func(x []float64) float64, operands ...*Tensor) *Tensor {
	return mapElements(typ, dims, f, operands, dtype.Type.Float, typ.AppendFloat)
}

// MapInts is MapFloats for integers and Bool. The result wraps around.
func MapInts(typ dtype.Type, dims []int64, f func(x []int64) int64, operands ...*Tensor) *Tensor {
	return mapElements(typ, dims, f, operands, dtype.Type.Int, typ.AppendInt)
}

func mapElements[N any](typ dtype.Type, dims []int64, f func([]N) N, operands []*Tensor,
	get func(dtype.Type, []byte, int) N, put func([]byte, N) []byte,
) *Tensor {
	return elementwise(typ, dims, func(dst []byte, runs [][]byte) {
		x := make([]N, len(runs))
		for i, out := 0, dst[:0]; len(out) < len(dst); i++ {
			for k, run := range runs {
				x[k] = get(operands[k].typ, run, i)
			}
			out = put(out, f(x))
		}
	}, operands...)
}

// Scale returns t times factors, which are floating-point numbers that broadcast to t's dims.
// It is MapFloats of a product, at the speed of memory for the usual type.
func (t *Tensor) Scale(factors *Tensor) *Tensor {
	if t.typ != dtype.Float32 || factors.typ != dtype.Float32 {
		return MapFloats(t.typ, t.dims, func(x []float64) float64 { return x[0] * x[1] }, t, factors)
	}
	return elementwise(t.typ, t.dims, func(dst []byte, runs [][]byte) {
		out := elements[float32](dst)
		a, b := elements[float32](runs[0])[:len(out)], elements[float32](runs[1])[:len(out)]
		for i := range out {
			out[i] = a[i] * b[i]
		}
	}, t, factors)
}

// Reduction describes a sum or an extreme, in double precision.
type Reduction struct {
	Start float64
	Step  func(total, x float64) float64
	// Finish may be nil. count is the number of elements that went into the total.
	Finish func(total float64, count int64) float64
}

// Reduce reduces the axes where dims, which has t's rank, is 1. The result is kept once it is computed.
func (t *Tensor) Reduce(dims []int64, how Reduction) *Tensor {
	var mutex sync.Mutex
	var result []byte
	return compute(t.typ, dims, []*Tensor{t}, func(r *reader, dst []byte, offset int64) (err error) {
		mutex.Lock()
		defer mutex.Unlock()
		if result == nil {
			if result, err = r.reduce(t, dims, how); err != nil {
				return err
			}
		}
		copy(dst, result[offset:])
		return nil
	})
}

func (r *reader) reduce(t *Tensor, dims []int64, how Reduction) ([]byte, error) {
	totals := slices.Repeat([]float64{how.Start}, int(product(dims)))
	steps := over(nil, t.typ, dims, 0).Broadcast(t.dims).strides
	index, target := make([]int64, len(dims)), int64(0)
	size, chunk := t.Size(), t.chunkSize()
	block := r.borrow(min(size, chunk))
	defer r.release(block)
	for offset := int64(0); offset < size; offset += chunk {
		run := block[:min(chunk, size-offset)]
		if err := r.cancelled(); err != nil {
			return nil, err
		}
		if err := r.read(t, run, offset); err != nil {
			return nil, err
		}
		for i := range len(run) / int(t.width()) {
			totals[target] = how.Step(totals[target], t.typ.Float(run, i))
			for a := len(index) - 1; a >= 0; a-- {
				target += steps[a]
				if index[a]++; index[a] < t.dims[a] {
					break
				}
				index[a], target = 0, target-steps[a]*t.dims[a]
			}
		}
	}
	var result []byte
	for _, total := range totals {
		if how.Finish != nil {
			total = how.Finish(total, t.Count()/int64(len(totals)))
		}
		result = t.typ.AppendFloat(result, total)
	}
	return result, nil
}
