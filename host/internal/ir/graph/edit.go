package graph

import "slices"

// A graph is built by appending to its lists. To edit one, call Link, and from then on change what nodes read only
// through this file. It keeps each value's producer and uses, and removes the nodes that an edit leaves dead.
// The editor keeps the order of Graph.Nodes: it lists the nodes that it attaches, and drops those that are Removed.

// Use is one input of a node or, if the node is the Return of a graph, one of the graph's outputs.
type Use struct {
	Node  *Node
	Index int
}

type valueLinks struct {
	producer *Node
	uses     []Use
}

type nodeLinks struct {
	graph *Graph
	// slots parallels Inputs, and gives the place of each among its value's uses.
	slots   []int
	removed bool
}

type graphLinks struct {
	owner *Node
	// sink stands for the reader of the graph's outputs. Its Inputs are the graph's Outputs.
	sink *Node
}

// Link finds the producers and the uses of the values of g and of its subgraphs.
func (g *Graph) Link() {
	forget := func(values []*Value) {
		for _, v := range values {
			if v != nil {
				v.valueLinks = valueLinks{uses: v.uses[:0]}
			}
		}
	}
	forget(g.Outputs)
	forget(g.Inputs)
	for n := range g.All() {
		forget(n.Inputs)
		forget(n.Outputs)
		for _, sub := range n.Subgraphs {
			forget(sub.Graph.Outputs)
		}
	}
	g.link()
}

func (g *Graph) link() {
	for _, n := range g.Nodes {
		g.Attach(n)
	}
	g.sink = &Node{Inputs: g.Outputs, Pinned: true}
	g.Attach(g.sink)
}

// Attach links a new node, with its subgraphs, as one of g's.
func (g *Graph) Attach(n *Node) {
	n.nodeLinks = nodeLinks{graph: g, slots: make([]int, len(n.Inputs))}
	for i, v := range n.Inputs {
		n.use(i, v)
	}
	for _, v := range n.Outputs {
		if v != nil {
			v.producer = n
		}
	}
	for _, sub := range n.Subgraphs {
		sub.Graph.owner = n
		sub.Graph.link()
	}
}

// Absorb takes the nodes out of a subgraph, and returns them as nodes of g.
func (g *Graph) Absorb(sub *Graph) []*Node {
	nodes := sub.Nodes
	for _, n := range nodes {
		n.graph = g
	}
	sub.Nodes = nil
	return nodes
}

// Owner returns the node that g is a subgraph of, or nil.
func (g *Graph) Owner() *Node { return g.owner }

// Encloses reports whether other is g, or lies in it at any depth.
func (g *Graph) Encloses(other *Graph) bool {
	for other != g && other.owner != nil {
		other = other.owner.graph
	}
	return other == g
}

// Graph returns the graph that n belongs to.
func (n *Node) Graph() *Graph { return n.graph }

// Removed reports whether an edit has left n dead.
func (n *Node) Removed() bool { return n.removed }

// Input returns input i of n, or nil if it is absent.
func (n *Node) Input(i int) *Value {
	if i < len(n.Inputs) {
		return n.Inputs[i]
	}
	return nil
}

// Producer returns the node that computes v. It is nil for an input or a constant.
func (v *Value) Producer() *Node { return v.producer }

// Uses lists the places where v is read, in no order. The next edit may change the slice.
func (v *Value) Uses() []Use { return v.uses }

// Used reports whether anything reads v, which may be nil.
func (v *Value) Used() bool { return v != nil && len(v.uses) > 0 }

// IsOutputOf reports whether v is among the outputs of g.
func (v *Value) IsOutputOf(g *Graph) bool {
	if len(g.Outputs) < len(v.uses) {
		return slices.Contains(g.Outputs, v)
	}
	return slices.ContainsFunc(v.uses, func(u Use) bool { return u.Node == g.sink })
}

func (n *Node) use(i int, v *Value) {
	if n.Inputs[i] = v; v != nil {
		n.slots[i], v.uses = len(v.uses), append(v.uses, Use{n, i})
	}
}

func (n *Node) release(i int) {
	v := n.Inputs[i]
	last := v.uses[len(v.uses)-1]
	v.uses[n.slots[i]], last.Node.slots[last.Index] = last, n.slots[i]
	v.uses = v.uses[:len(v.uses)-1]
}

// ReplaceWith makes everything that reads v read other.
func (v *Value) ReplaceWith(other *Value) {
	if v == other {
		return
	}
	for _, u := range v.uses {
		u.Node.use(u.Index, other)
	}
	if v.uses = nil; v.producer != nil {
		v.producer.RemoveIfDead()
	}
}

// BecomeSizes turns n, whose result is known sizes, into a SizesOp node, which reads nothing.
func (n *Node) BecomeSizes() {
	inputs := n.Inputs
	for i := range inputs {
		n.release(i)
	}
	*n = Node{Domain: HostDomain, Op: SizesOp, Outputs: n.Outputs, Origin: n.Origin, nodeLinks: nodeLinks{graph: n.graph}}
	for _, v := range inputs {
		if v.producer != nil {
			v.producer.RemoveIfDead()
		}
	}
}

// RemoveIfDead removes n if nothing reads its outputs, and then the nodes that only it read.
func (n *Node) RemoveIfDead() {
	for suspects := []*Node{n}; len(suspects) > 0; {
		n, suspects = suspects[len(suspects)-1], suspects[:len(suspects)-1]
		if !n.removed && !n.Pinned && !slices.ContainsFunc(n.Outputs, (*Value).Used) {
			suspects = n.remove(suspects)
		}
	}
}

// remove unlinks n, and appends the producers of its inputs to suspects.
func (n *Node) remove(suspects []*Node) []*Node {
	n.removed = true
	for i, v := range n.Inputs {
		if v == nil {
			continue
		}
		if n.release(i); v.producer != nil && !v.Used() {
			suspects = append(suspects, v.producer)
		}
	}
	for _, sub := range n.Subgraphs {
		for _, inner := range append(slices.Clip(sub.Graph.Nodes), sub.Graph.sink) {
			if !inner.removed {
				suspects = inner.remove(suspects)
			}
		}
	}
	return suspects
}

// RemoveDead removes every node of g and of its subgraphs that no output depends on.
func (g *Graph) RemoveDead() {
	for n := range g.All() {
		n.RemoveIfDead()
	}
	g.DropRemoved()
}

// DropRemoved takes the removed nodes off the lists of g and of its subgraphs.
func (g *Graph) DropRemoved() {
	g.Nodes = slices.DeleteFunc(g.Nodes, (*Node).Removed)
	for _, n := range g.Nodes {
		for _, sub := range n.Subgraphs {
			sub.Graph.DropRemoved()
		}
	}
}
