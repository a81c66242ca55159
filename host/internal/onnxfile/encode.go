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
	skeleton, err := proto.Marshal(f.Model)
	if err != nil {
		return nil, err
	}
	e := &Encoding{}
	f.expand(e, modelKind, skeleton)
	return e, nil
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
		e.add(piece{})
		head, before := len(e.pieces)-1, e.size
		f.expand(e, inner, message[next.body:next.end])
		e.pieces[head].data = protowire.AppendVarint(protowire.AppendTag(nil, next.number, next.wireType), uint64(e.size-before))
		e.size += int64(len(e.pieces[head].data))
		added = next.end
	}
	e.add(piece{data: message[added:]})
}

// expandTensor puts the elements among the other fields by number, where Marshal would have put them.
func (f *File) expandTensor(e *Encoding, message []byte) {
	message, data, _ := f.skipped.cut(message)
	at, end := int64(0), int64(len(message))
	for at < end {
		next, _ := parseField(message[at:], at, end)
		if next.number > data.number {
			break
		}
		at = next.end
	}
	e.add(piece{data: message[:at], span: f.inline(data.start, data.end)})
	e.add(piece{data: message[at:]})
}
