package unmutate

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/sym"
)

// memory is a tree of tensors, each a view of its parent.
//
// A write stays with the tensor that it was made to, the owner, until something above that is read.
// The owner's ancestors are then behind: their values are right except for the part that leads to the owner.
// Any other tensor that has not seen the last write is stale, and is taken from its parent again when read.
type memory struct {
	root, owner *tensor
	writes      int
}

// tensor is one Python tensor, which has a value after each write.
type tensor struct {
	memory *memory
	value  *program.Value
	seen   int // how many writes the value includes
	behind bool

	// For a view.
	parent *tensor
	family *family
	result int
}

// family is the views that one node takes.
type family struct {
	node  *program.Node
	views []*tensor // by result
	// base is set if the views are disjoint parts of one parent. It is the value of the parent that all their
	// values agree with. A write to one part then leaves the others as they are, and N writes cost N, not N*N.
	base *program.Value
}

// update is an input or a weight that a graph writes to.
type update struct {
	input, final *program.Value
	origin       *graph.Origin // of the first write to a weight
}

type rewriter struct {
	*pass
	nodes   []*program.Node
	tensors map[*program.Value]*tensor // by the values of the original graph
	weights []update
}

func (u *pass) rewrite(g *program.Graph, views []bool) ([]update, error) {
	r := &rewriter{pass: u, tensors: map[*program.Value]*tensor{}}
	for i, n := range g.Nodes {
		original, written := slices.Clone(n.Inputs), u.written(n)
		for j, in := range n.Inputs {
			n.Inputs[j] = r.current(in)
		}
		r.nodes = append(r.nodes, n)
		if views[i] {
			r.track(n, original)
		} else if u.operator(n).writer != nil {
			if err := r.apply(n, written); err != nil {
				return nil, err
			}
		}
	}
	for i, out := range g.Outputs {
		g.Outputs[i] = r.current(out)
	}
	var updates []update
	for _, in := range g.Inputs {
		if t := r.tensors[in]; t != nil && t.memory.writes > 0 {
			updates = append(updates, update{in, r.read(t), nil})
		}
	}
	for _, w := range r.weights {
		updates = append(updates, update{w.input, r.current(w.input), w.origin})
	}
	g.Nodes = r.nodes
	return updates, nil
}

func (r *rewriter) current(v *program.Value) *program.Value {
	if t := r.tensors[v]; t != nil {
		return r.read(t)
	}
	return v
}

// tensor gives the tensor that a value of the original graph names. One not yet known has its memory to itself.
func (r *rewriter) tensor(v *program.Value) *tensor {
	t := r.tensors[v]
	if t == nil {
		t = &tensor{memory: &memory{}, value: v}
		t.memory.root, r.tensors[v] = t, t
	}
	return t
}

// track notes that the results of n are views.
func (r *rewriter) track(n *program.Node, inputs []*program.Value) {
	f := &family{node: n, views: make([]*tensor, len(n.Outputs))}
	if whole := viewed(n, 0); whole >= 0 && r.operator(n).view.GetDisjoint() {
		f.base = n.Inputs[whole]
	}
	for i, out := range n.Outputs {
		if out == nil || viewed(n, i) < 0 {
			continue
		}
		parent := r.tensor(inputs[viewed(n, i)])
		f.views[i] = &tensor{memory: parent.memory, value: out, seen: parent.memory.writes, parent: parent, family: f, result: i}
		r.tensors[out] = f.views[i]
	}
}

// successor makes a value for the same tensor as v, with other elements.
func successor(v *program.Value) *program.Value {
	next := &program.Value{Name: v.Name, Layout: v.Layout}
	if v.Recorded != nil {
		next.Recorded = v.Recorded.WithoutElements()
	}
	return next
}

// apply gives a node that writes a result for each new value, and makes those the values of the tensors.
func (r *rewriter) apply(n *program.Node, written []*program.Value) error {
	var returned []*program.Value
	if r.operator(n).writer.GetReturnsWritten() {
		returned, n.Outputs = n.Outputs, nil
	}
	targets := make(map[*tensor]bool, len(written))
	for i, v := range written {
		t := r.tensor(v)
		if targets[t] {
			return unfollowed(n).Detailf("it writes to one tensor twice")
		}
		targets[t] = true
		next := successor(v)
		if i < len(returned) && returned[i] != nil {
			next = successor(returned[i])
			r.tensors[returned[i]] = t
		}
		n.Outputs = append(n.Outputs, next)
		if err := r.write(n, t, next); err != nil {
			return err
		}
	}
	return nil
}

func (r *rewriter) write(n *program.Node, t *tensor, next *program.Value) error {
	m := t.memory
	if m.root.value.Data != nil && m.writes == 0 {
		r.weights = append(r.weights, update{input: m.root.value, origin: n.Origin})
	}
	if old := r.read(t); (t.parent != nil || old.Data != nil) && resized(old, next) {
		return unfollowed(n).Detailf("it resizes a view or a weight")
	}
	// Those already behind were checked by an earlier write.
	for a := t; a != nil && !a.behind; a = a.parent {
		if a.parent != nil && overlaps(a.value.InMemory()) {
			return unfollowed(a.family.node).Detailf("several elements of its result are one place in memory, and %s writes to them", n.Call.GetOp())
		}
		a.behind = a != t
	}
	m.writes++
	m.owner, t.value, t.seen = t, next, m.writes
	return nil
}

func resized(old, next *program.Value) bool {
	if old.Recorded == nil || next.Recorded == nil || !old.Recorded.Ranked || !next.Recorded.Ranked {
		return false
	}
	return !slices.EqualFunc(old.Recorded.Dims, next.Recorded.Dims, func(a, b sym.Expr) bool { return a.Eq(b) != sym.No })
}

// read brings the value of t up to date.
func (r *rewriter) read(t *tensor) *program.Value {
	m := t.memory
	var stale []*tensor
	top := t
	for ; top.seen != m.writes && !top.behind; top = top.parent {
		stale = append(stale, top)
	}
	for top.behind {
		r.writeBack(m.owner)
	}
	for _, view := range slices.Backward(stale) {
		r.replay(view)
	}
	return t.value
}

// again adds a copy of the node that took a view, on the present value of what it views.
func (r *rewriter) again(t *tensor) *program.Node {
	first := t.family.node
	n := &program.Node{Call: copyCall(first), Inputs: slices.Clone(first.Inputs), Origin: first.Origin}
	n.Inputs[viewed(n, t.result)] = t.parent.value
	r.nodes = append(r.nodes, n)
	return n
}

// writeBack passes the owner's value on to its parent, which becomes the owner.
func (r *rewriter) writeBack(owner *tensor) {
	n, parent := r.again(owner), owner.parent
	next := successor(parent.value)
	if owner.family.base == parent.value {
		owner.family.base = next
	}
	parent.value, parent.seen, parent.behind, parent.memory.owner = next, owner.seen, false, parent
	n.WriteBack, n.View = true, owner.result
	n.Inputs, n.Outputs = append(n.Inputs, owner.value), []*program.Value{parent.value}
}

// replay takes a stale view from its parent again, along with the stale ones that the same node takes from it.
func (r *rewriter) replay(t *tensor) {
	f := t.family
	if f.base == t.parent.value {
		t.seen = t.memory.writes
		return
	}
	if f.base != nil {
		f.base = t.parent.value
	}
	n := r.again(t)
	n.Outputs = make([]*program.Value, len(f.views))
	for i, s := range f.views {
		if s != nil && viewed(n, i) == viewed(n, t.result) && s.seen != t.memory.writes {
			s.value, s.seen = successor(s.value), t.memory.writes
			n.Outputs[i] = s.value
		}
	}
}
