package onnxfile

import (
	"context"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/opdock/opdock/host/internal/format/onnxfield"
)

// The lead of a model is the nodes, name and initializers of its main graph. It is nearly all of the file, and
// shapes do not change it. So the output can start as a copy of the input, made while that is still being read.

// lead is the place of the lead in a file.
type lead struct {
	start, end int64
	// scattered means that its fields are not in one stretch, in the order in which Encode writes them.
	scattered bool
	last      protowire.Number
}

// add takes note of the main graph's next field.
func (l *lead) add(f field) {
	if f.number != onnxfield.GraphNode && f.number != onnxfield.GraphName && f.number != onnxfield.GraphInitializer {
		return
	}
	if l.last == 0 {
		l.start, l.end = f.start, f.start
	}
	l.scattered = l.scattered || f.start != l.end || f.number < l.last || f.wireType != protowire.BytesType
	l.end, l.last = f.end, f.number
}

// Size is the number of bytes in the file.
func (f *File) Size() int64 { return f.source.info.Size() }

// Copy writes the file as it is. It may run alongside any other method.
func (f *File) Copy(ctx context.Context, to io.WriterAt) error {
	return f.inline(0, f.Size()).write(ctx, io.NewOffsetWriter(to, 0))
}

// KeepsLead reports whether a copy of the file is of any use to Encoding.Complete, as long as no tensor is relocated.
func (f *File) KeepsLead() bool {
	for i, n := range f.Model.Graph.Node {
		if !f.nodes.plain[i] && slices.ContainsFunc(n.Attribute, holdsGraph) {
			return false // its shapes lie among the nodes
		}
	}
	return !f.lead.scattered && !f.relocated
}
