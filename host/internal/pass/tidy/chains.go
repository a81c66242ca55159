package tidy

import (
	"math"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/sym"
)

// joinTransposes makes one Transpose of two.
func joinTransposes(s *simplifier, n *graph.Node) outcome {
	if n.Op != "Transpose" || n.Attr("perm") == nil {
		return unchanged
	}
	inner := s.producer(n.Inputs[0], "Transpose")
	if inner == nil || inner.Attr("perm") == nil {
		return unchanged
	}
	perm := slices.Clone(n.Attr("perm").GetInts())
	for i, axis := range perm {
		perm[i] = inner.Attr("perm").GetInts()[axis]
	}
	setAttr(n, "perm", perm)
	return s.reread(n, inner.Inputs[0])
}

// transposeBeforeWidening moves a Transpose into a weight that is stored narrow and widened when the model runs.
func transposeBeforeWidening(s *simplifier, n *graph.Node) outcome {
	if n.Op != "Transpose" || n.Attr("perm") == nil {
		return unchanged
	}
	inner := s.producer(n.Inputs[0], "Cast", "DequantizeLinear")
	if inner == nil || inner.Inputs[0].Data == nil || inner.Inputs[0].Data.Packed() || inner.Attr("block_size").GetI() != 0 {
		return unchanged
	}
	perm := n.Attr("perm").GetInts()
	weight := s.derive(inner.Inputs[0].Data.Transpose(perm), transposedName(inner.Inputs[0].Name))
	n.Op, n.Attrs = inner.Op, inner.Attrs
	if axis := n.Attr("axis"); axis != nil {
		// A scale for the whole tensor may come with an axis that is out of range.
		if moved := slices.Index(perm, int64(normalAxis(axis.GetI(), len(perm)))); moved >= 0 {
			setAttr(n, "axis", moved)
		}
	}
	return s.reread(n, append([]*graph.Value{weight}, inner.Inputs[1:]...)...)
}

// joinCasts skips a Cast that loses nothing, where another follows.
func joinCasts(s *simplifier, n *graph.Node) outcome {
	if n.Op != "Cast" {
		return unchanged
	}
	inner := s.producer(n.Inputs[0], "Cast")
	if inner == nil {
		return unchanged
	}
	from, through, to := inner.Inputs[0].Fact.Type, n.Inputs[0].Fact.Type, n.Outputs[0].Fact.Type
	// An integer wraps around where the same number as a float does not.
	wraps := from.IsInt() && through.IsFloat() && to.IsInt() && !holdsAll(to, from)
	if !holdsAll(through, from) || !plain(to) || wraps {
		return unchanged
	}
	return s.reread(n, inner.Inputs[0])
}

// plain reports whether t is Bool, an integer of whole bytes or a float of at least 16 bits.
func plain(t dtype.Type) bool { return t.HasCodec() && (!t.IsFloat() || t.Bits() >= 16) }

// holdsAll reports whether every value of type narrow is one of type wide.
func holdsAll(wide, narrow dtype.Type) bool {
	if !plain(wide) || !plain(narrow) {
		return false
	}
	lo, hi := wide.Limits()
	least, most := narrow.Limits()
	switch {
	case least < lo || most > hi:
		return false
	case narrow.IsFloat():
		return wide.IsFloat() && wide.Epsilon() <= narrow.Epsilon()
	}
	return !wide.IsFloat() || math.Max(-least, most) <= 2/wide.Epsilon()
}

// joinSizes turns arithmetic on sizes into a size, so that it shares nodes with the others.
func joinSizes(s *simplifier, n *graph.Node) outcome {
	out := n.Outputs[0]
	if len(n.Inputs) == 0 || len(n.Outputs) > 1 || out.Fact.Type != dtype.Int64 || len(out.Fact.Ints) == 0 ||
		len(out.Fact.Dims) > 1 || slices.ContainsFunc(out.Fact.Ints, sym.Expr.IsUnknown) || out.Fact.Any(s.introduces) {
		return unchanged
	}
	for _, v := range n.Inputs {
		if v == nil || v.Data != nil {
			continue
		}
		if p := s.state(v).producer; p == nil || !isSizes(p) {
			return unchanged
		}
	}
	n.Domain, n.Op, n.Attrs = graph.SizesDomain, graph.SizesOp, nil
	return s.reread(n)
}
