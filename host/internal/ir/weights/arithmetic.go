package weights

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/x448/float16"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/element"
)

// The operations in this file take tensors whose types have a codec.

// elements views data as numbers. It assumes a little-endian processor.
func elements[E any](data []byte) []E {
	var e E
	count := len(data) / int(unsafe.Sizeof(e))
	if count == 0 {
		return nil
	}
	return unsafe.Slice((*E)(unsafe.Pointer(unsafe.SliceData(data))), count)
}

// A kernel gets matching runs of elements. dst may be the same memory as the first operand's run.
type kernel func(dst []byte, runs [][]byte) error

// elementwise returns the tensor of a type and dims that a kernel computes from operands broadcast to those dims.
func elementwise(typ dtype.Type, dims []int64, kernel kernel, operands ...*Tensor) *Tensor {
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
		return kernel(dst, runs)
	})
}

// ErrUndefined is the error of reading an element that its function has no value for.
var ErrUndefined = errors.New("an element of a constant is undefined")

// Map returns the tensor of a type and dims whose elements are f of the operands' elements, which are broadcast to dims.
// If any operand holds floats, f works in double precision and its result is rounded once. Integers wrap around.
func Map(f element.Func, typ dtype.Type, dims []int64, operands ...*Tensor) *Tensor {
	from := operands[0].typ
	kernel := fastKernel(f, typ, from, operands[len(operands)-1].typ)
	switch {
	case kernel != nil:
	case from == dtype.Uint64 && f == element.Same && typ.IsFloat(), slices.ContainsFunc(operands, func(o *Tensor) bool { return o.typ.IsFloat() }):
		kernel = mapKernel(f.Floats(typ), operands, dtype.Type.Float, typ.AppendFloat)
	default:
		kernel = mapKernel(f.Ints(from), operands, dtype.Type.Int, typ.AppendInt)
	}
	return elementwise(typ, dims, kernel, operands...)
}

// fastKernel returns a kernel that runs at the speed of memory for what is done to most weights, and otherwise nil.
func fastKernel(f element.Func, to, first, last dtype.Type) kernel {
	switch {
	case f == element.Same && first == dtype.Float32 && to == dtype.Float16:
		return each(float16.Fromfloat32)
	case f == element.Same && first == dtype.Float16 && to == dtype.Float32:
		return each(float16.Float16.Float32)
	case f == element.Same && first == dtype.BFloat16 && to == dtype.Float32:
		return each(func(bits uint16) uint32 { return uint32(bits) << 16 })
	case f == element.Mul && first == dtype.Float32 && last == first && to == first:
		return multiply
	}
	return nil
}

func each[From, To any](f func(From) To) kernel {
	return func(dst []byte, runs [][]byte) error {
		out := elements[To](dst)
		for i, v := range elements[From](runs[0]) {
			out[i] = f(v)
		}
		return nil
	}
}

func multiply(dst []byte, runs [][]byte) error {
	out := elements[float32](dst)
	a, b := elements[float32](runs[0])[:len(out)], elements[float32](runs[1])[:len(out)]
	for i := range out {
		out[i] = a[i] * b[i]
	}
	return nil
}

func mapKernel[N any](f func([]N) (N, bool), operands []*Tensor, get func(dtype.Type, []byte, int) N, put func([]byte, N) []byte) kernel {
	return func(dst []byte, runs [][]byte) error {
		x := make([]N, len(runs))
		for i, out := 0, dst[:0]; len(out) < len(dst); i++ {
			for k, run := range runs {
				x[k] = get(operands[k].typ, run, i)
			}
			v, defined := f(x)
			if !defined {
				return ErrUndefined
			}
			out = put(out, v)
		}
		return nil
	}
}

// Reduce combines the elements by f, as Map does, along the axes where dims is 1. dims has t's rank, and t is not empty.
// The result is kept once it is computed.
func (t *Tensor) Reduce(f element.Func, typ dtype.Type, dims []int64) *Tensor {
	var mutex sync.Mutex
	var result []byte
	return compute(typ, dims, []*Tensor{t}, func(r *reader, dst []byte, offset int64) (err error) {
		mutex.Lock()
		defer mutex.Unlock()
		switch {
		case result != nil:
		case t.typ.IsFloat():
			result, err = reduce(r, t, dims, f.Floats(typ), t.typ.Float, typ.AppendFloat)
		default:
			result, err = reduce(r, t, dims, f.Ints(t.typ), t.typ.Int, typ.AppendInt)
		}
		if err == nil {
			copy(dst, result[offset:])
		}
		return err
	})
}

func reduce[N any](r *reader, t *Tensor, dims []int64, f func([]N) (N, bool), get func([]byte, int) N, put func([]byte, N) []byte) (result []byte, err error) {
	totals := make([]N, 0, product(dims))
	steps := over(nil, t.typ, dims, 0).Broadcast(t.dims).strides
	index, target, pair := make([]int64, len(dims)), int64(0), make([]N, 2)
	size, chunk := t.Size(), t.chunkSize()
	block := r.borrow(min(size, chunk))
	defer r.release(block)
	for offset := int64(0); offset < size; offset += chunk {
		run := block[:min(chunk, size-offset)]
		if err := cmp.Or(r.cancelled(), r.read(t, run, offset)); err != nil {
			return nil, err
		}
		for i := range len(run) / int(t.width()) {
			defined := true
			if pair[1] = get(run, i); target == int64(len(totals)) { // the totals get their first elements in order
				totals = append(totals, pair[1])
			} else {
				pair[0] = totals[target]
				totals[target], defined = f(pair)
			}
			if !defined {
				return nil, ErrUndefined
			}
			for a := len(index) - 1; a >= 0; a-- {
				target += steps[a]
				if index[a]++; index[a] < t.dims[a] {
					break
				}
				index[a], target = 0, target-steps[a]*t.dims[a]
			}
		}
	}
	for _, total := range totals {
		result = put(result, total)
	}
	return result, nil
}
