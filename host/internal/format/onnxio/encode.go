package onnxio

import (
	"bytes"
	"context"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
)

// encoding is a model ready to be written: bytes in memory, between weights that have not been read yet.
type encoding struct {
	references *references
	pieces     []piece
	size       int64
}

// piece is some bytes, followed by a weight if there is one.
type piece struct {
	data   []byte
	weight *weights.Tensor
}

// encode marshals Model as it now is, and puts the elements that each reference stands for in its place.
func (f *File) encode() (*encoding, error) {
	skeleton, err := proto.MarshalOptions{Deterministic: true}.Marshal(f.Model)
	if err != nil {
		return nil, err
	}
	e := &encoding{references: f.references}
	e.addMessage(modelKind, skeleton)
	return e, nil
}

func (e *encoding) add(p piece) {
	e.pieces = append(e.pieces, p)
	if e.size += int64(len(p.data)); p.weight != nil {
		e.size += p.weight.Size()
	}
}

// addMessage adds an encoded message of kind k. A field that holds a reference gets its real length.
func (e *encoding) addMessage(k kind, message []byte) {
	if k == tensorKind {
		e.addTensor(message)
		return
	}
	added := int64(0)
	for f := range fieldsOf(message) {
		inner, content := k.inside(f), message[f.body:f.end]
		if inner == otherKind || len(e.references.list) == 0 || !bytes.Contains(content, e.references.mark) {
			continue
		}
		e.add(piece{data: message[added:f.start]})
		e.add(piece{})
		head, before := len(e.pieces)-1, e.size
		e.addMessage(inner, content)
		e.pieces[head].data = appendHead(nil, f.number, e.size-before)
		e.size += int64(len(e.pieces[head].data))
		added = f.end
	}
	e.add(piece{data: message[added:]})
}

// addTensor puts the elements among the other fields by number, where the protobuf library would have put them.
func (e *encoding) addTensor(message []byte) {
	message, held, ok := e.references.cut(message)
	if !ok {
		e.add(piece{data: message})
		return
	}
	at := int64(0)
	for f := range fieldsOf(message) {
		if f.number > held.number {
			break
		}
		at = f.end
	}
	e.add(piece{data: message[:at]})
	e.add(piece{data: appendHead(nil, held.number, held.content.Size()), weight: held.content})
	e.add(piece{data: message[at:]})
}

// write streams the weights into their places, and writes the bytes between two of them in one go.
func (e *encoding) write(ctx context.Context, w io.WriterAt) error {
	var placements []weights.Placement
	offset := int64(0)
	place := func(t *weights.Tensor) {
		placements = append(placements, weights.Placement{Tensor: t, Offset: offset})
		offset += t.Size()
	}
	var between []byte
	for i, p := range e.pieces {
		if len(between) == 0 {
			between = p.data[:len(p.data):len(p.data)] // appending to it must make a copy
		} else {
			between = append(between, p.data...)
		}
		if p.weight != nil || i == len(e.pieces)-1 {
			place(weights.FromBytes(dtype.Uint8, []int64{int64(len(between))}, between))
			between = nil
		}
		if p.weight != nil {
			place(p.weight)
		}
	}
	return weights.Write(ctx, w, placements)
}
