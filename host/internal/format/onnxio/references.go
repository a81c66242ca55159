package onnxio

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/onnx"
)

// references lists the elements of the tensors that are not in memory. In place of its elements, such a tensor
// has an unknown field that holds mark and an index into the list. The field survives the protobuf library's
// copying and encoding, and the mark is random, so no field of a file's own is taken for a reference.
type references struct {
	mark []byte
	list []elements
}

// elements is the field of a TensorProto that holds them.
type elements struct {
	number protowire.Number
	// content is the field's bytes, without its tag and length.
	content *weights.Tensor
	// file and offset say where the content is, if the scanner skipped it.
	file   *dataFile
	offset int64
}

const indexSize = 4

func newReferences() *references {
	nonce := rand.Text()
	mark := protowire.AppendTag(nil, protowire.MaxValidNumber, protowire.BytesType)
	return &references{mark: append(protowire.AppendVarint(mark, uint64(len(nonce)+indexSize)), nonce...)}
}

// appendNew lists e, and appends the field that refers to it.
func (r *references) appendNew(out []byte, e elements) []byte {
	r.list = append(r.list, e)
	return binary.LittleEndian.AppendUint32(append(out, r.mark...), uint32(len(r.list)-1))
}

// cut splits the reference off the end of a tensor's encoding, or of its unknown fields.
func (r *references) cut(encoded []byte) (rest []byte, e elements, ok bool) {
	at := len(encoded) - indexSize
	if at < 0 || !bytes.HasSuffix(encoded[:at], r.mark) {
		return encoded, elements{}, false
	}
	return encoded[:at-len(r.mark)], r.list[binary.LittleEndian.Uint32(encoded[at:])], true
}

func (r *references) of(t *onnx.TensorProto) (elements, bool) {
	_, e, ok := r.cut(t.ProtoReflect().GetUnknown())
	return e, ok
}
