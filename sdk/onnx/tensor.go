package onnx

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
)

// IntTensor builds a tensor in raw_data from integers. The type must have a codec (dtype.Type.HasCodec).
func IntTensor(t dtype.Type, dims, values []int64) *TensorProto {
	return rawTensor(t, dims, encode(values, t.Bits(), t.AppendInt))
}

// FloatTensor builds a tensor in raw_data from floats. The type must have a codec (dtype.Type.HasCodec).
func FloatTensor(t dtype.Type, dims []int64, values []float64) *TensorProto {
	return rawTensor(t, dims, encode(values, t.Bits(), t.AppendFloat))
}

func rawTensor(t dtype.Type, dims []int64, data []byte) *TensorProto {
	return &TensorProto{DataType: new(int32(t)), Dims: slices.Clone(dims), RawData: data}
}

// Type is the element type.
func (x *TensorProto) Type() dtype.Type { return dtype.Type(x.GetDataType()) }

// Count is the number of elements, or false if a dim is negative or the product overflows.
func (x *TensorProto) Count() (int64, bool) {
	dims := x.GetDims()
	if len(dims) > 0 {
		if least := slices.Min(dims); least <= 0 {
			return 0, least == 0
		}
	}
	count := int64(1)
	for _, d := range dims {
		if count > math.MaxInt64/d {
			return 0, false
		}
		count *= d
	}
	return count, true
}

// Ints returns the elements of a Bool tensor or an integer tensor of whole bytes. It is false for any
// other type, and where Raw is. A Uint64 past MaxInt64 keeps its bits.
func (x *TensorProto) Ints() ([]int64, bool) {
	if x.Type().IsFloat() {
		return nil, false
	}
	return decode(x, x.Type().Int)
}

// Floats returns the elements of a floating-point tensor of whole bytes. It is false for any other type,
// and where Raw is.
func (x *TensorProto) Floats() ([]float64, bool) {
	if !x.Type().IsFloat() {
		return nil, false
	}
	return decode(x, x.Type().Float)
}

// Raw returns the elements as raw_data spells them, sharing that field's memory if it is set. It is false
// for strings, for external data, and if the data is not exactly as long as the dims say.
func (x *TensorProto) Raw() ([]byte, bool) {
	bits := int64(x.Type().Bits())
	count, ok := x.Count()
	if !ok || bits == 0 || count >= math.MaxInt64/128 || x.GetDataLocation() == TensorProto_EXTERNAL {
		return nil, false
	}
	data := x.RawData
	if len(data) == 0 {
		data = x.typedData()
	}
	if int64(len(data)) != (count*bits+7)/8 {
		return nil, false
	}
	return data, true
}

// typedData encodes the repeated field that ONNX assigns to the element type.
func (x *TensorProto) typedData() []byte {
	t := x.Type()
	switch t {
	case dtype.Float32, dtype.Complex64:
		return encode(x.FloatData, 32, func(b []byte, v float32) []byte {
			return binary.LittleEndian.AppendUint32(b, math.Float32bits(v))
		})
	case dtype.Float64, dtype.Complex128:
		return encode(x.DoubleData, 64, dtype.Float64.AppendFloat)
	case dtype.Int64:
		return encode(x.Int64Data, 64, t.AppendInt)
	case dtype.Uint32, dtype.Uint64:
		return encode(x.Uint64Data, t.Bits(), func(b []byte, v uint64) []byte { return t.AppendInt(b, int64(v)) })
	case dtype.Float6E2M3, dtype.Float6E3M2:
		return packSixBits(x.Int32Data)
	case dtype.Float16, dtype.BFloat16:
		t = dtype.Uint16
	default:
		if t != dtype.Bool && t.Bits() <= 8 {
			t = dtype.Uint8 // an entry holds the bits of one byte, already packed
		}
	}
	return encode(x.Int32Data, t.Bits(), func(b []byte, v int32) []byte { return t.AppendInt(b, int64(v)) })
}

func packSixBits(codes []int32) []byte {
	data := make([]byte, (6*len(codes)+7)/8)
	for i, code := range codes {
		at, bits := 6*i/8, code&0x3f<<(6*i%8)
		data[at] |= byte(bits)
		if bits > 0xff {
			data[at+1] |= byte(bits >> 8)
		}
	}
	return data
}

func encode[T any](values []T, bits int, put func([]byte, T) []byte) []byte {
	data := make([]byte, 0, len(values)*bits/8)
	for _, v := range values {
		data = put(data, v)
	}
	return data
}

func decode[T any](x *TensorProto, get func([]byte, int) T) ([]T, bool) {
	if !x.Type().HasCodec() {
		return nil, false
	}
	data, ok := x.Raw()
	if !ok {
		return nil, false
	}
	values := make([]T, len(data)/(x.Type().Bits()/8))
	for i := range values {
		values[i] = get(data, i)
	}
	return values, true
}
