package simplify

import (
	"bytes"
	"hash/maphash"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// merger finds the nodes that compute the same as an earlier one.
type merger struct {
	opsets map[string]int
	seed   maphash.Seed
	// earlier holds nodes of this sweep by their hash.
	earlier map[uint64]*graph.Node
	// byFact holds nodes of this sweep whose fact gives all their elements, by that fact.
	byFact map[string]*graph.Node
	key    []byte
}

func newMerger(opsets map[string]int) merger {
	return merger{opsets: opsets, seed: maphash.MakeSeed(), earlier: map[uint64]*graph.Node{}, byFact: map[string]*graph.Node{}}
}

func (m *merger) forgetNodes() {
	clear(m.earlier)
	clear(m.byFact)
}

// merge replaces n with an earlier node that computes the same.
func (p *simplifier) merge(n *graph.Node) bool {
	inScope := func(first *graph.Node) bool {
		return first != nil && !first.Removed() && first.Graph().Encloses(n.Graph())
	}
	var first *graph.Node
	if n.IsHost(graph.SizesOp) || p.FromFile && isSizes(n) {
		key := string(wire.EncodeFact(n.Outputs[0].Fact))
		if first = p.byFact[key]; !inScope(first) {
			p.byFact[key] = n
			return false
		}
	} else {
		hash := p.hash(n)
		if first = p.earlier[hash]; !inScope(first) || !p.same(first, n) {
			p.earlier[hash] = n
			return false
		}
	}
	p.replace(n, first.Outputs)
	p.count(changeMerged, 1)
	return true
}

// isSizes reports whether n gives one tensor whose elements are all known, and are not all numbers.
func isSizes(n *graph.Node) bool {
	if len(n.Outputs) != 1 || n.Outputs[0] == nil {
		return false
	}
	elements := n.Outputs[0].Fact.Ints
	_, numbers := sym.Consts(elements)
	return !numbers && !slices.ContainsFunc(elements, sym.Expr.IsUnknown)
}

func (p *simplifier) replace(n *graph.Node, values []*graph.Value) {
	for i, old := range n.Outputs {
		if old != nil {
			old.ReplaceWith(values[i])
		}
	}
}

// hash is equal for nodes that are the same.
func (m *merger) hash(n *graph.Node) uint64 {
	hash := maphash.String(m.seed, n.Op)
	for _, v := range n.Inputs {
		hash = hash*31 + maphash.Comparable(m.seed, v)
	}
	if len(n.Attrs) > 0 {
		m.key = m.appendAttrs(m.key[:0], n)
		if len(m.key) > 0 {
			hash += maphash.Bytes(m.seed, m.key)
		}
	}
	return hash
}

func (m *merger) same(a, b *graph.Node) bool {
	bothOrNeither := func(x, y *graph.Value) bool { return (x == nil) == (y == nil) }
	return a.HasOpOf(b) && slices.Equal(a.Inputs, b.Inputs) && slices.EqualFunc(a.Outputs, b.Outputs, bothOrNeither) &&
		bytes.Equal(m.appendAttrs(nil, a), m.appendAttrs(nil, b))
}

// appendAttrs leaves out the attributes that only spell out their default.
func (m *merger) appendAttrs(key []byte, n *graph.Node) []byte {
	op := schema.ONNX(n.Domain, n.Op, m.opsets[n.Domain])
	for _, a := range n.Attrs {
		start := len(key)
		key = graph.AppendAttr(key, a)
		if op == nil {
			continue
		}
		if formal := op.Attr(a.GetName()); formal != nil && formal.Default != nil {
			if both := graph.AppendAttr(key, formal.Default); bytes.Equal(both[start:len(key)], both[len(key):]) {
				key = key[:start]
			}
		}
	}
	return key
}
