package onnxfile

import (
	"bytes"
	"context"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Encoding is a model ready to be written: bytes in memory, between spans that are still in the input.
type Encoding struct {
	pieces []piece
	size   int64
}

type piece struct {
	data []byte
	span Span
}

// Encode encodes Model as it now is, with the skipped weights back in their places.
func (f *File) Encode() (*Encoding, error) {
	g := f.Model.Graph
	declared, err := encodeInfos(g.ValueInfo)
	if err != nil {
		return nil, err
	}
	nodes, infos := g.Node, g.ValueInfo
	g.Node, g.ValueInfo = nil, nil
	rest, err := proto.Marshal(f.Model)
	g.Node, g.ValueInfo = nodes, infos
	if err != nil {
		return nil, err
	}
	graph := firstFrom(rest, modelGraph)
	e := &Encoding{}
	e.add(piece{data: rest[:graph.start]})
	e.nest(modelGraph, func() {
		body := rest[graph.body:graph.end]
		at := firstFrom(body, graphInfo).start
		err = f.encodeNodes(e)
		f.expand(e, graphKind, body[:at])
		e.add(piece{data: declared})
		f.expand(e, graphKind, body[at:])
	})
	f.expand(e, modelKind, rest[graph.end:])
	return e, err
}

// firstFrom returns the first field with at least this number in Marshal's output, or an empty one at its end.
func firstFrom(message []byte, number protowire.Number) field {
	end := int64(len(message))
	for at := int64(0); at < end; {
		next, _ := parseField(message[at:], at, end)
		if next.number >= number {
			return next
		}
		at = next.end
	}
	return field{start: end, body: end, end: end}
}

// Size is the number of bytes that Write writes.
func (e *Encoding) Size() int64 { return e.size }

// Write writes the model. The File must still be open.
func (e *Encoding) Write(ctx context.Context, w io.Writer) error {
	for _, p := range e.pieces {
		if len(p.data) > 0 {
			if _, err := w.Write(p.data); err != nil {
				return err
			}
		}
		if err := p.span.write(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

func (e *Encoding) add(p piece) {
	e.pieces = append(e.pieces, p)
	e.size += int64(len(p.data)) + p.span.Length
}

// nest makes a field of the pieces that fill adds.
func (e *Encoding) nest(number protowire.Number, fill func()) {
	e.add(piece{})
	head, before := len(e.pieces)-1, e.size
	fill()
	e.pieces[head].data = protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(e.size-before))
	e.size += int64(len(e.pieces[head].data))
}

// expand adds an encoded message of kind k, with each reference in it replaced by what it stands for.
func (f *File) expand(e *Encoding, k kind, message []byte) {
	if k == tensorKind {
		f.expandTensor(e, message)
		return
	}
	added, end := int64(0), int64(len(message))
	for at := int64(0); at < end && len(f.skipped.fields) > 0; {
		next, _ := parseField(message[at:], at, end) // Marshal's output is well formed
		at = next.end
		inner := k.inside(next.number, next.wireType)
		if inner == otherKind || !bytes.Contains(message[next.body:next.end], f.skipped.mark) {
			continue
		}
		e.add(piece{data: message[added:next.start]})
		e.nest(next.number, func() { f.expand(e, inner, message[next.body:next.end]) })
		added = next.end
	}
	e.add(piece{data: message[added:]})
}

// expandTensor puts the elements among the other fields by number, where Marshal would have put them.
func (f *File) expandTensor(e *Encoding, message []byte) {
	message, data, _ := f.skipped.cut(message)
	at := firstFrom(message, data.number+1).start
	e.add(piece{data: message[:at], span: f.inline(data.start, data.end)})
	e.add(piece{data: message[at:]})
}
