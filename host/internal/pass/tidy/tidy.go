// Package tidy turns a lowered graph into the one that is written: what a vendor's parser or a quantizer
// expects, with no node that a person would have left out. It is the one place where the host knows
// ONNX operators. Every pass takes time in proportion to the graph.
package tidy

import (
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Run tidies m in place. Every value of m has a fact, and each output is a named value that an Identity produces.
// Afterwards every node and value has a name of its own, and no graph.SizesOp is left.
func Run(m *graph.Model) error {
	t := &tidier{
		main: m.Graph, opset: m.Opsets[""],
		states:    make([]*state, 0, 2*len(m.Graph.Nodes)),
		constants: map[weights.Key]*graph.Value{},
	}
	// Dead nodes stay until the sizes are computed, since one may be the only source of a size that depends on data.
	for _, pass := range []func(*tidier){
		countUses,
		simplify, // spells out attributes, merges duplicates and applies the rewrites
		countUses,
		computeSizes,
		countUses,
		removeDead,
		connectOutputs,
		nameValues,
		nameDims,
	} {
		if pass(t); t.err != nil {
			return t.err
		}
	}
	return nil
}

// tidier is what the passes share.
type tidier struct {
	main      *graph.Graph
	opset     int
	states    []*state // by graph.Value.Mark
	constants map[weights.Key]*graph.Value
	// spare holds states that are allocated and not yet used.
	spare []state
	key   []byte
	err   error
}

// state is what the passes have learnt about a value.
type state struct {
	value    *graph.Value
	producer *graph.Node
	// alias takes the value's place in every later node.
	alias *graph.Value
	// uses counts the live nodes and the outputs that read the value, as of the last countUses.
	// Rewrites keep it roughly right, and rely on it only to judge what pays.
	uses int
	// inexact marks a value whose dims may differ from its fact's on a run where it is empty.
	inexact bool
	// interned marks the one constant that stands for all those equal to it.
	interned bool
	// folded marks a constant that tidying computed, and copied counts the bytes computed from this one.
	folded bool
	copied int64
	// named is set once the value has its final name.
	named bool
	// unfolded is the constant that the value equals, if that is larger than the worth, in bytes,
	// of the nodes and constants that compute it.
	unfolded *graph.Value
	worth    int64
}

func (t *tidier) state(v *graph.Value) *state {
	if v.Mark < len(t.states) && t.states[v.Mark].value == v {
		return t.states[v.Mark]
	}
	if len(t.spare) == 0 {
		t.spare = make([]state, 256)
	}
	s := &t.spare[0]
	s.value, v.Mark = v, len(t.states)
	t.spare, t.states = t.spare[1:], append(t.states, s)
	return s
}

func (t *tidier) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

// resolve returns the value that stands for v, which may be nil.
func (t *tidier) resolve(v *graph.Value) *graph.Value {
	if v == nil {
		return nil
	}
	s := t.state(v)
	if s.alias == nil && v.Data != nil && !s.interned {
		key := v.Data.Key()
		if first := t.constants[key]; first != nil {
			t.redirect(v, first)
		} else {
			t.constants[key], s.interned = v, true
		}
	}
	if s.alias == nil {
		return v
	}
	return s.alias
}

func (t *tidier) resolveAll(values []*graph.Value) {
	for i, v := range values {
		values[i] = t.resolve(v)
	}
}

// redirect makes later nodes read to, which is resolved, instead of from.
func (t *tidier) redirect(from, to *graph.Value) {
	s := t.state(from)
	s.alias = to
	t.state(to).uses += s.uses
}

// ints returns the constant with these int64 elements: a vector, or a scalar if rank is 0.
func (t *tidier) ints(rank int, values ...int64) *graph.Value {
	dims := []int64{int64(len(values))}[:rank]
	f := fact.Tensor(dtype.Int64, sym.Ints(dims...)...)
	f.Ints = sym.Ints(values...)
	return t.resolve(&graph.Value{Fact: f, Data: weights.FromInts(dtype.Int64, dims, values)})
}

// newNode returns a standard node with one new output.
func (t *tidier) newNode(op string, origin *graph.Origin, result *fact.Fact, inputs []*graph.Value, attrs ...*onnx.AttributeProto) *graph.Node {
	n := &graph.Node{Op: op, Attrs: attrs, Inputs: inputs, Outputs: []*graph.Value{{Fact: result}}, Origin: origin}
	t.spellOut(n)
	return n
}

func isSizes(n *graph.Node) bool { return n.Domain == graph.SizesDomain && n.Op == graph.SizesOp }

// input returns input i of n, or nil if it is absent.
func input(n *graph.Node, i int) *graph.Value {
	if i < len(n.Inputs) {
		return n.Inputs[i]
	}
	return nil
}

// scoped is a map that forgets, on leaving a subgraph, what was put in it there.
type scoped[V any] struct {
	entries map[string]V
	undo    []func()
	depth   int
}

func (s *scoped[V]) put(key string, value V) {
	if s.entries == nil {
		s.entries = map[string]V{}
	}
	if old, had := s.entries[key]; s.depth > 0 && had {
		s.undo = append(s.undo, func() { s.entries[key] = old })
	} else if s.depth > 0 {
		s.undo = append(s.undo, func() { delete(s.entries, key) })
	}
	s.entries[key] = value
}

// enter opens a scope, and returns the function that closes it.
func (s *scoped[V]) enter() (leave func()) {
	mark := len(s.undo)
	s.depth++
	return func() {
		for ; len(s.undo) > mark; s.undo = s.undo[:len(s.undo)-1] {
			s.undo[len(s.undo)-1]()
		}
		s.depth--
	}
}
