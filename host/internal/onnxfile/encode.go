package onnxfile

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/onnxfield"
	"github.com/opdock/opdock/sdk/onnx"
)

// Writes go through the large buffer if there are weights to copy.
const smallBuffer, largeBuffer = 16 << 10, 1 << 20

// Encoding is a model, or its lead, ready to be written: bytes in memory, between spans that are still in the input.
type Encoding struct {
	pieces []piece
	size   int64
	// lead is the place in the file of the main graph's nodes, name and initializers.
	lead struct{ start, end int64 }
	// sparse means that pieces holds only the lead.
	sparse bool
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
	e := &Encoding{}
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
	e.lead.start = e.size - graphSize
	e.lead.end = e.lead.start + leadSize
	f.expand(e, modelKind, rest[graph.end:])
	return e, err
}

// Lead returns the part of the model that shapes do not change, at the place where Encode will most likely
// put it. It is nearly all of the file, so writing it can start before the rest is known.
// Lead is nil if a node has a subgraph, whose shapes lie among the nodes.
func (f *File) Lead() *Encoding {
	m, e := f.Model, &Encoding{sparse: true}
	for i, n := range m.Graph.Node {
		if !f.nodes.plain[i] && slices.ContainsFunc(n.Attribute, holdsGraph) {
			return nil
		}
	}
	if f.encodeLead(e) != nil {
		return nil // Encode reports it
	}
	before := proto.Size(&onnx.ModelProto{
		IrVersion: m.IrVersion, ProducerName: m.ProducerName, ProducerVersion: m.ProducerVersion,
		Domain: m.Domain, ModelVersion: m.ModelVersion, DocString: m.DocString,
	})
	e.lead.start = int64(before + len(onnxfield.AppendHead(nil, onnxfield.ModelGraph, e.size)))
	e.lead.end = e.lead.start + e.size
	return e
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

// Write writes the model to a file. If that already holds a lead, in its right place, it writes only the rest.
// The File must still be open, and no tensor may have been relocated since the lead was taken.
func (e *Encoding) Write(ctx context.Context, file io.WriterAt, written *Encoding) error {
	at, size := int64(0), int64(smallBuffer)
	if e.sparse {
		at = e.lead.start
	}
	omits := written != nil && written.lead == e.lead
	if !omits && slices.ContainsFunc(e.pieces, func(p piece) bool { return p.span.Length > 0 }) {
		size = largeBuffer
	}
	w := bufio.NewWriterSize(io.NewOffsetWriter(file, at), int(min(size, e.size)))
	for _, p := range e.pieces {
		start := at
		at += int64(len(p.data)) + p.span.Length
		if omits && start >= e.lead.start && start < e.lead.end {
			if err := w.Flush(); err != nil {
				return err
			}
			w.Reset(io.NewOffsetWriter(file, at))
			continue
		}
		if _, err := w.Write(p.data); err != nil {
			return err
		}
		if err := p.span.write(ctx, w); err != nil {
			return err
		}
	}
	return w.Flush()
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
