package weights

import (
	"bytes"
	"cmp"
	"context"
	"slices"
)

// Diagonal returns a few elements of a matrix that is not empty. Its transpose gives the same.
func (t *Tensor) Diagonal() (string, error) {
	const samples = 4
	side := slices.Min(t.dims)
	data := make([]byte, samples*t.width())
	for i := range int64(samples) {
		at := (side - 1) * i / (samples - 1)
		if err := new(reader).read(t, data[i*t.width():][:t.width()], (at*t.dims[1]+at)*t.width()); err != nil {
			return "", err
		}
	}
	return string(data), nil
}

// Equal reports whether two tensors have the same type, dims and bytes. It reads them only if their keys differ.
func (t *Tensor) Equal(ctx context.Context, other *Tensor) (bool, error) {
	if t.typ != other.typ || !slices.Equal(t.dims, other.dims) {
		return false, nil
	} else if t.Key() == other.Key() {
		return true, nil
	}
	r, most := &reader{ctx: ctx}, min(max(t.chunkSize(), other.chunkSize()), keptSize)
	var a, b []byte
	// Most tensors that differ do so at once.
	for offset, size := int64(0), int64(cacheLine); offset < t.Size(); offset, size = offset+size, most {
		count := int(min(size, t.Size()-offset))
		a, b = slices.Grow(a[:0], count)[:count], slices.Grow(b[:0], count)[:count]
		if err := cmp.Or(r.cancelled(), r.read(t, a, offset), r.read(other, b, offset)); err != nil || !bytes.Equal(a, b) {
			return false, err
		}
	}
	return true, nil
}
