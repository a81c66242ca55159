package onnxio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
)

const (
	// maxNodes is the most nodes in a file.
	maxNodes = 2_000_000
	// maxEntries is the same for all that graphs list: nodes, initializers and declared values.
	maxEntries = 5 * maxNodes
	// maxSkeleton is the most bytes in a file that are not skipped weights.
	maxSkeleton = 1 << 30
	// maxDepth is in messages. Each level of subgraph takes three.
	maxDepth = 300

	// smallSize is the size up to which a message is copied without a look inside.
	// Any tensor whose elements a fact holds is smaller.
	smallSize  = 4 << 10
	windowSize = 64 << 10
	// wholeSize is that up to which a file is read in one piece. Most are smaller, if their weights are external.
	wholeSize = 8 << 20
)

// scanner copies a model's encoding, and puts references in place of the elements of large tensors.
// It is written by hand because the protobuf library would read every weight into memory.
type scanner struct {
	source     *dataFile
	size       int64
	references *references
	// window holds the bytes of the file from offset on.
	window []byte
	offset int64

	nodes, entries int
	copied         int64
}

// scan returns the skeleton of a model: its encoding without the weights.
func scan(source *dataFile, r *references) ([]byte, error) {
	size := source.info.Size()
	s := &scanner{source: source, size: size, references: r}
	if size > wholeSize {
		s.window = make([]byte, 0, windowSize)
		return s.message(nil, modelKind, 0, size, 0)
	}
	// The skeleton is never longer than what has been scanned, so it can overwrite that.
	s.window = make([]byte, 0, size)
	return s.message(s.window, modelKind, 0, size, 0)
}

// message appends the fields from start to end, which make a message of kind k.
func (s *scanner) message(out []byte, k kind, start, end int64, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, diag.Errorf("the model's subgraphs are nested too deep")
	}
	if k == tensorKind {
		return s.tensor(out, start, end)
	}
	for start < end {
		f, err := s.field(start, end)
		if err != nil {
			return nil, err
		}
		inner := k.inside(f)
		if err := s.count(k, inner); err != nil {
			return nil, err
		}
		if out, err = s.member(out, f, inner, depth); err != nil {
			return nil, err
		}
		start = f.end
	}
	return out, nil
}

// member appends a field of the message at this depth.
func (s *scanner) member(out []byte, f field, inner kind, depth int) ([]byte, error) {
	if inner == otherKind || f.end-f.body <= smallSize && depth > 0 {
		return s.copy(out, f.start, f.end)
	}
	head := len(out)
	out = appendHead(out, f.number, f.end-f.body)
	body := len(out)
	out, err := s.message(out, inner, f.body, f.end, depth+1)
	if err != nil {
		return nil, err
	}
	return slices.Replace(out, head, body, appendHead(nil, f.number, int64(len(out)-body))...), nil
}

func (s *scanner) count(outer, inner kind) error {
	if inner == nodeKind {
		s.nodes++
	}
	if outer != attributeKind || inner != otherKind {
		s.entries++
	}
	if s.nodes > maxNodes || s.entries > maxEntries {
		return diag.Errorf("the model is past the limit of %d nodes, or of %d nodes and values", maxNodes, maxEntries)
	}
	return nil
}

// tensor skips the elements if they lie in one large field, as every common writer has them.
func (s *scanner) tensor(out []byte, start, end int64) ([]byte, error) {
	var data field
	for at := start; at < end; {
		f, err := s.field(at, end)
		if err != nil {
			return nil, err
		}
		if holdsElements(f.number) {
			if data.number != 0 || f.number == stringData || f.end-f.body <= smallSize {
				return s.copy(out, start, end)
			}
			data = f
		}
		at = f.end
	}
	if data.number == 0 {
		return s.copy(out, start, end)
	}
	out, err := s.copy(out, start, data.start)
	if err == nil {
		out, err = s.copy(out, data.end, end)
	}
	content := weights.FromFile(s.source, data.body, dtype.Uint8, []int64{data.end - data.body}, nil)
	return s.references.appendNew(out, elements{data.number, content, s.source, data.body}), err
}

// field reads the head of the field at start, which must end by end.
func (s *scanner) field(start, end int64) (field, error) {
	head, err := s.peek(start, min(end-start, 2*binary.MaxVarintLen64))
	if err != nil {
		return field{}, err
	}
	f, ok := parseField(head, start, end)
	if !ok {
		return f, fmt.Errorf("the field at byte %d of %d is malformed or runs past the end", start, s.size)
	}
	return f, nil
}

// peek returns bytes that last until the next call. They must fit in the window.
func (s *scanner) peek(start, length int64) ([]byte, error) {
	if start < s.offset || start+length > s.offset+int64(len(s.window)) {
		s.offset, s.window = start, s.window[:min(int64(cap(s.window)), s.size-start)]
		if err := readFull(s.source, s.window, start); err != nil {
			return nil, err
		}
	}
	return s.window[start-s.offset:][:length], nil
}

func (s *scanner) copy(out []byte, start, end int64) ([]byte, error) {
	if s.copied += end - start; s.copied > maxSkeleton {
		return nil, diag.Errorf("the model has more than %d bytes apart from its weights, which is the limit", maxSkeleton)
	}
	length := int(end - start)
	if length > cap(out)-len(out) {
		out = slices.Grow(out, max(length, len(out)))
	}
	if length > cap(s.window) {
		return out[:len(out)+length], readFull(s.source, out[len(out):len(out)+length], start)
	}
	data, err := s.peek(start, end-start)
	return append(out, data...), err
}

var errShrunk = errors.New("it was cut short while it was being read")

func readFull(r io.ReaderAt, data []byte, offset int64) error {
	n, err := r.ReadAt(data, offset)
	switch {
	case n == len(data):
		return nil
	case errors.Is(err, io.EOF):
		return errShrunk
	}
	return err
}
