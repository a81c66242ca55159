package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var sequenceShapes = []sdk.Rule{
	sdk.Shape("ConcatFromSequence", concatFromSequenceShape),
	sdk.Shape("SequenceAt", sequenceAtShape),
	sdk.Shape("SequenceConstruct", sequenceConstructShape),
	sdk.Shape("SequenceEmpty", sequenceEmptyShape),
	sdk.Shape("SequenceErase", sequenceEraseShape),
	sdk.Shape("SequenceInsert", sequenceInsertShape),
	sdk.Shape("SequenceLength", sequenceLengthShape),
	sdk.Shape("SplitToSequence", splitToSequenceShape),
}

// maxSequenceItems bounds the items that a fact lists, since every node that reads it gets them all.
const maxSequenceItems = 256

func sequenceFact(elem *fact.Fact, length sym.Expr) *fact.Fact {
	return &fact.Fact{Kind: fact.KindSequence, Elem: elem, Length: length}
}

func sequenceOfItems(t dtype.Type, items []*fact.Fact) *fact.Fact {
	f := sequenceFact(fact.Unranked(t), sym.Int(int64(len(items))))
	for i, item := range items {
		if i == 0 {
			f.Elem = item.WithoutElements()
		}
		f.Elem = infer.Join(f.Elem, item)
	}
	if len(items) <= maxSequenceItems {
		f.Items = items
	}
	return f
}

// itemPosition returns the position in an input, or last if the node has none, counted from the front.
// It is false unless the sequence lists its items and the position is a number. It may be at most last.
func itemPosition(n *shape.Node, input int, seq *fact.Fact, last int) (int, bool) {
	if !seq.Length.Is(int64(len(seq.Items))) {
		return 0, false
	}
	at, known := int64(last), true
	if n.Has(input) {
		at, known = n.In(input).Scalar().Const()
	}
	if !known {
		return 0, false
	}
	if at < -int64(len(seq.Items)) || at > int64(last) {
		n.Invalid("position %d is out of range for a sequence of %d", at, len(seq.Items))
	}
	if at < 0 {
		at += int64(len(seq.Items))
	}
	return int(at), true
}

func sequenceEmptyShape(n *shape.Node) {
	n.Out(0).SetFact(sequenceOfItems(n.TypeOr("dtype", dtype.Float32), nil))
}

func sequenceConstructShape(n *shape.Node) {
	var items []*fact.Fact
	for _, in := range n.Inputs() {
		items = append(items, in.Fact())
	}
	n.Out(0).SetFact(sequenceOfItems(n.In(0).Type(), items))
}

func sequenceAtShape(n *shape.Node) {
	seq := n.In(0).Sequence()
	if at, ok := itemPosition(n, 1, seq, len(seq.Items)-1); ok {
		n.Out(0).SetFact(seq.Items[at])
	} else {
		n.Out(0).SetFact(seq.Elem)
	}
}

func sequenceInsertShape(n *shape.Node) {
	seq, item := n.In(0).Sequence(), n.In(1).Fact()
	if at, ok := itemPosition(n, 2, seq, len(seq.Items)); ok {
		n.Out(0).SetFact(sequenceOfItems(item.Type, slices.Concat(seq.Items[:at], []*fact.Fact{item}, seq.Items[at:])))
	} else if seq.Length.Is(0) {
		n.Out(0).SetFact(sequenceOfItems(item.Type, []*fact.Fact{item}))
	} else {
		n.Out(0).SetFact(sequenceFact(infer.Join(seq.Elem, item), seq.Length.AddInt(1)))
	}
}

func sequenceEraseShape(n *shape.Node) {
	seq := n.In(0).Sequence()
	if at, ok := itemPosition(n, 1, seq, len(seq.Items)-1); ok {
		n.Out(0).SetFact(sequenceOfItems(seq.Elem.Type, slices.Concat(seq.Items[:at], seq.Items[at+1:])))
	} else {
		n.Out(0).SetFact(sequenceFact(seq.Elem, seq.Length.AddInt(-1)))
	}
}

func sequenceLengthShape(n *shape.Node) { n.Out(0).SetFact(fact.Scalar(n.In(0).Sequence().Length)) }

func concatFromSequenceShape(n *shape.Node) {
	seq := n.In(0).Sequence()
	out := n.Out(0).SetType(seq.Elem.Type)
	if !seq.Elem.Ranked {
		n.Stop()
	}
	dims := slices.Clone(seq.Elem.Dims)
	if n.Bool("new_axis") {
		out.Set(slices.Insert(dims, n.Axis("axis", len(dims)+1), seq.Length)...)
		return
	}
	axis := n.Axis("axis", len(dims))
	if len(seq.Items) == 0 {
		dims[axis] = dims[axis].Mul(seq.Length)
		out.Set(dims...)
		return
	}
	var parts [][]sym.Expr
	for _, item := range seq.Items {
		parts = append(parts, item.Dims)
	}
	out.Set(infer.ConcatDims(n, parts, axis)...)
}

func splitToSequenceShape(n *shape.Node) {
	t := n.In(0).Type()
	n.Out(0).SetFact(sequenceFact(fact.Unranked(t), sym.Unknown()))
	dims := n.In(0).Dims()
	axis := n.Axis("axis", len(dims))
	piece := func(size sym.Expr) *fact.Fact {
		if !n.Has(1) && !n.Bool("keepdims") {
			return fact.Tensor(t, slices.Concat(dims[:axis], dims[axis+1:])...)
		}
		return fact.Tensor(t, slices.Concat(dims[:axis], []sym.Expr{size}, dims[axis+1:])...)
	}
	n.Out(0).SetFact(sequenceFact(piece(sym.Unknown()), sym.Unknown()))
	var sizes []sym.Expr
	if n.Has(1) && n.In(1).Rank() > 0 {
		sizes = infer.Sizes(n, n.In(1))
	} else {
		chunk := sym.Int(1)
		if n.Has(1) {
			chunk = infer.Size(n, n.In(1))
		}
		length := dims[axis].CeilDiv(chunk)
		count, ok := length.Const()
		if !ok || count < 1 || count > maxSequenceItems {
			if _, even := dims[axis].ExactDiv(chunk); !even {
				chunk = sym.Unknown()
			}
			n.Out(0).SetFact(sequenceFact(piece(chunk), length))
			return
		}
		sizes = append(slices.Repeat([]sym.Expr{chunk}, int(count-1)), dims[axis].Sub(chunk.MulInt(count-1)))
	}
	items := make([]*fact.Fact, len(sizes))
	for i, size := range sizes {
		items[i] = piece(size)
	}
	n.Out(0).SetFact(sequenceOfItems(t, items))
}
