package onnxfile

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
	"github.com/opdock/opdock/sdk/onnx"
)

// Encoding is a model ready to be written: bytes in memory, between spans that are still in the input.
type Encoding struct {
	pieces []piece
	size   int64
	// kept is the lead if that is where it was in the input, and is otherwise empty.
	kept   lead
	source *dataFile
}

type piece struct {
	data []byte
	span Span
}

// Encode encodes Model as it now is, with the skipped weights back in their places.
func (f *File) Encode() (*Encoding, error) {
	g := f.Model.Graph
	infos, err := encodeInfos(g.ValueInfo)
	if err != nil {
		return nil, err
	}
	name, nodes, initializers, declared := g.Name, g.Node, g.Initializer, g.ValueInfo
	g.Name, g.Node, g.Initializer, g.ValueInfo = nil, nil, nil, nil
	rest, err := proto.Marshal(f.Model)
	g.Name, g.Node, g.Initializer, g.ValueInfo = name, nodes, initializers, declared
	if err != nil {
		return nil, err
	}
	graph := firstFrom(rest, onnxfield.ModelGraph)
	e := &Encoding{source: &f.source}
	e.add(piece{data: rest[:graph.start]})
	var leadSize, graphSize int64
	e.nest(onnxfield.ModelGraph, func() {
		start, body := e.size, rest[graph.body:graph.end]
		at := firstFrom(body, onnxfield.GraphValueInfo).start
		err = f.encodeLead(e)
		leadSize = e.size - start
		f.expand(e, graphKind, body[:at])
		e.add(piece{data: infos})
		e.add(piece{data: f.declared})
		f.expand(e, graphKind, body[at:])
		graphSize = e.size - start
	})
	if start := e.size - graphSize; f.KeepsLead() && start == f.lead.start && start+leadSize == f.lead.end {
		e.kept = f.lead
	}
	f.expand(e, modelKind, rest[graph.end:])
	return e, err
}

func (f *File) encodeLead(e *Encoding) error {
	if err := f.encodeNodes(e); err != nil {
		return err
	}
	rest, asRead := &onnx.GraphProto{Name: f.Model.Graph.Name}, f.initializers
	if f.relocated {
		rest.Initializer, asRead = f.Model.Graph.Initializer, nil
	}
	encoded, err := proto.Marshal(rest)
	f.expand(e, graphKind, encoded)
	f.expand(e, graphKind, asRead)
	return err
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
func (e *Encoding) Write(ctx context.Context, to io.WriterAt) error { return e.write(ctx, to, lead{}) }

// Complete is Write for a file that holds a copy of the input. It writes only what may differ.
// The file must then be cut to Size.
func (e *Encoding) Complete(ctx context.Context, to io.WriterAt) error {
	return e.write(ctx, to, e.kept)
}

func (e *Encoding) write(ctx context.Context, to io.WriterAt, omitted lead) error {
	w := bufio.NewWriterSize(io.NewOffsetWriter(to, 0), 16<<10)
	at := int64(0)
	for _, p := range e.pieces {
		start := at
		if at += int64(len(p.data)) + p.span.Length; start >= omitted.start && start < omitted.end {
			if err := w.Flush(); err != nil {
				return err
			}
			w.Reset(io.NewOffsetWriter(to, at))
			continue
		}
		if _, err := w.Write(p.data); err != nil {
			return err
		}
		if err := p.span.write(ctx, w); err != nil {
			return err
		}
	}
	return cmp.Or(w.Flush(), e.source.unchanged())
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
	e.pieces[head].data = onnxfield.AppendHead(nil, number, e.size-before)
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
		next, _ := parseField(message[at:], at, end) // it was checked, or is Marshal's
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
