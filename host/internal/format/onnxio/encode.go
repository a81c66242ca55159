package onnxio

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
)

// encoding is a model ready to be written: bytes in memory, between weights that have not been read yet.
type encoding struct {
	references *references
	pieces     []piece
	size       int64
	err        error
}

// piece is either bytes or a weight.
type piece struct {
	data   []byte
	weight *weights.Tensor
}

// encode marshals Model as it now is, and puts the elements that each reference stands for in its place.
func (f *File) encode() (*encoding, error) {
	e, g := &encoding{references: f.references}, f.Model.Graph
	f.Model.Graph = nil
	before, after := splitAt(e.marshal(f.Model), modelGraph)
	f.Model.Graph = g
	e.add(before)
	e.addField(modelGraph, func() { e.addMainGraph(g, f.encodedNodes) })
	e.addMessage(modelKind, after)
	return e, e.err
}

func (e *encoding) marshal(m proto.Message) []byte {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	e.err = cmp.Or(e.err, err)
	return encoded
}

// splitAt splits a marshalled message where a field of this number belongs.
func splitAt(message []byte, number protowire.Number) (before, after []byte) {
	for f := range fieldsOf(message) {
		if f.number >= number {
			return message[:f.start], message[f.start:]
		}
	}
	return message, nil
}

func (e *encoding) add(data []byte) {
	e.size += int64(len(data))
	if n := len(e.pieces); n > 0 && follows(e.pieces[n-1].data, data) {
		last := &e.pieces[n-1]
		last.data = last.data[:len(last.data)+len(data)]
	} else {
		e.pieces = append(e.pieces, piece{data: data})
	}
}

// follows reports whether b starts in memory where a ends, as the nodes of a file do.
func follows(a, b []byte) bool {
	return len(b) > 0 && cap(a) >= len(a)+len(b) && &a[:len(a)+1][len(a)] == &b[0]
}

// addField makes a field of what fill adds.
func (e *encoding) addField(number protowire.Number, fill func()) {
	e.pieces = append(e.pieces, piece{})
	head, before := len(e.pieces)-1, e.size
	fill()
	e.pieces[head].data = appendHead(nil, number, e.size-before)
	e.size += int64(len(e.pieces[head].data))
}

// addMessage adds fields of a message of kind k, with the elements in place of each reference.
func (e *encoding) addMessage(k kind, message []byte) {
	if k == tensorKind {
		e.addTensor(message)
		return
	}
	added := int64(0)
	for f := range fieldsOf(message) {
		if inner, content := k.inside(f), message[f.body:f.end]; inner != otherKind && bytes.Contains(content, e.references.mark) {
			e.add(message[added:f.start])
			e.addField(f.number, func() { e.addMessage(inner, content) })
			added = f.end
		}
	}
	e.add(message[added:])
}

func (e *encoding) addTensor(message []byte) {
	message, held, ok := e.references.cut(message)
	if !ok {
		e.add(message)
		return
	}
	before, after := splitAt(message, held.number+1)
	e.add(before)
	e.addField(held.number, func() {
		e.pieces, e.size = append(e.pieces, piece{weight: held.content}), e.size+held.content.Size()
	})
	e.add(after)
}

// write streams the weights into their places. Short pieces of bytes are joined, to save system calls.
func (e *encoding) write(ctx context.Context, w io.WriterAt) error {
	var placements []weights.Placement
	offset := int64(0)
	place := func(t *weights.Tensor) {
		placements = append(placements, weights.Placement{Tensor: t, Offset: offset})
		offset += t.Size()
	}
	var joined []byte
	for _, p := range e.pieces {
		if p.weight == nil && len(p.data) < windowSize {
			joined = append(joined, p.data...)
			continue
		}
		place(asTensor(joined))
		if joined = nil; p.weight == nil {
			p.weight = asTensor(p.data)
		}
		place(p.weight)
	}
	place(asTensor(joined))
	return weights.Write(ctx, w, placements)
}

func asTensor(data []byte) *weights.Tensor {
	return weights.FromBytes(dtype.Uint8, []int64{int64(len(data))}, data)
}
