package weights

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/opdock/opdock/sdk/dtype"
)

// The writer cuts a tensor anywhere, so each range must have the bytes that the whole has there.
func TestNarrowedTensorsCanBeReadInAnyRange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float64, 37*45)
	for i := range values {
		values[i] = random.NormFloat64() / float64(1+i%45/44*9)
	}
	matrix, n := FromFloats(dtype.Float32, []int64{37, 45}, values), NewNarrower()
	tensors := []*Tensor{n.Halve("w", matrix)}
	for axis := range 2 {
		q := n.Quantize("w", matrix, Grid{Bits: 4, Axis: axis, Block: 16, Balanced: true, Levels: dtype.Uint8, Scales: dtype.Float32})
		tensors = append(tensors, q.Levels, q.Scales, q.Factors, q.Levels.Nibbles(dtype.Uint4), q.Zeros.Nibbles(dtype.Uint8), q.Zeros.Nibbles(dtype.Uint4))
	}
	for i, tensor := range tensors {
		whole, err := tensor.Bytes()
		if err != nil {
			t.Fatal(err)
		}
		width := max(int(tensor.width()), 1)
		for range 50 {
			start := random.IntN(len(whole) / width)
			part := make([]byte, width*(1+random.IntN(len(whole)/width-start)))
			if err := new(reader).read(tensor, part, int64(start*width)); err != nil || !bytes.Equal(part, whole[start*width:][:len(part)]) {
				t.Fatalf("tensor %d differs in %d bytes from element %d: %v", i, len(part), start, err)
			}
		}
	}
}
