// Package npz writes tensors as the archive that numpy.load reads.
package npz

import (
	"archive/zip"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
)

const (
	// mark is the comment of the archives that Write makes.
	mark = "opdock"
	// chunk is how many elements are in memory at a time.
	chunk = 1 << 20
	// alignment is that of an array's data, from the start of its entry.
	alignment = 64
)

// Array is a named tensor.
type Array struct {
	Name string
	Data *weights.Tensor
}

// IsOurs reports whether Write made the file at path.
func IsOurs(path string) bool {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return false
	}
	defer archive.Close()
	return archive.Comment == mark
}

// Write writes an archive. It is compressed, since state is mostly zeros. A type that NumPy lacks becomes unsigned
// integers with the same bits.
func Write(ctx context.Context, w io.Writer, arrays []Array) error {
	archive := zip.NewWriter(w)
	for _, a := range arrays {
		entry, err := archive.Create(a.Name + ".npy")
		if err == nil {
			err = writeArray(ctx, entry, a.Data)
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(archive.SetComment(mark), archive.Close())
}

func writeArray(ctx context.Context, w io.Writer, t *weights.Tensor) error {
	_, err := w.Write(header(t))
	flat := t.Reshape([]int64{t.Count()})
	for start := int64(0); start < t.Count() && err == nil; start += chunk {
		var data []byte
		if data, err = flat.Slice(0, start, min(chunk, t.Count()-start), 1).Bytes(); err == nil {
			_, err = w.Write(data)
		}
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

// header is the start of a .npy file of version 1.0.
func header(t *weights.Tensor) []byte {
	const magic = "\x93NUMPY\x01\x00"
	kind := 'u'
	switch typ := t.Type(); {
	case typ == dtype.Bool:
		kind = 'b'
	case typ == dtype.Float16 || typ == dtype.Float32 || typ == dtype.Float64:
		kind = 'f'
	case typ.IsInt() && typ.IsSigned():
		kind = 'i'
	}
	text := fmt.Appendf(nil, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (", kind, t.Type().Bits()/8)
	for _, size := range t.Dims() {
		text = fmt.Appendf(text, "%d,", size)
	}
	text = append(text, ")}"...)
	for (len(magic)+2+len(text)+1)%alignment != 0 {
		text = append(text, ' ')
	}
	text = append(text, '\n')
	return append(binary.LittleEndian.AppendUint16([]byte(magic), uint16(len(text))), text...)
}
