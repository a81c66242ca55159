package graph

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// randomGraph makes nodes that read what is in scope, some with absent inputs, repeated ones or a subgraph.
func randomGraph(random *rand.Rand, outer []*Value, depth int) *Graph {
	g := &Graph{Inputs: []*Value{{}}}
	scope := slices.Concat(outer, g.Inputs)
	for range 1 + random.IntN(12>>depth) {
		n := &Node{Outputs: []*Value{{}, nil, {}}[:1+random.IntN(3)], Pinned: random.IntN(16) == 0}
		for range random.IntN(4) {
			if n.Inputs = append(n.Inputs, nil); random.IntN(8) > 0 {
				n.Inputs[len(n.Inputs)-1] = scope[len(scope)-1-random.IntN(min(len(scope), 5))]
			}
		}
		if depth < 2 && random.IntN(5) == 0 {
			n.Subgraphs = []Subgraph{{Graph: randomGraph(random, scope, depth+1)}}
		}
		g.Nodes, scope = append(g.Nodes, n), append(scope, present(n.Outputs)...)
	}
	g.Outputs = []*Value{scope[len(scope)-1], scope[random.IntN(len(scope))]}
	return g
}

func present(values []*Value) []*Value {
	return slices.DeleteFunc(slices.Clone(values), func(v *Value) bool { return v == nil })
}

func graphsOf(g *Graph) []*Graph {
	graphs := []*Graph{g}
	for n := range g.All() {
		for _, sub := range n.Subgraphs {
			graphs = append(graphs, sub.Graph)
		}
	}
	return graphs
}

// checkLinks compares the links with what the lists say.
func checkLinks(t *testing.T, main *Graph) {
	t.Helper()
	reads, defined := map[*Value]int{}, map[*Value]bool{}
	for _, g := range graphsOf(main) {
		for _, v := range g.Inputs {
			defined[v] = true
		}
		for _, v := range g.Outputs {
			if reads[v]++; !v.IsOutputOf(g) {
				t.Fatal("an output is not known as one")
			}
		}
		for _, n := range g.Nodes {
			if n.Graph() != g || !main.Encloses(g) || n.Removed() || !n.Pinned && !slices.ContainsFunc(n.Outputs, (*Value).Used) {
				t.Fatal("a listed node is in another graph, removed or dead")
			}
			for _, v := range present(n.Inputs) {
				reads[v]++
			}
			for _, v := range present(n.Outputs) {
				if defined[v] = true; v.Producer() != n || v.IsOutputOf(g) != slices.Contains(g.Outputs, v) {
					t.Fatal("a result has the wrong producer, or is taken for an output")
				}
			}
		}
	}
	for v := range reads {
		if !defined[v] {
			t.Fatal("a value is read, and its producer is gone")
		}
	}
	for v := range defined {
		distinct := map[Use]bool{}
		for _, u := range v.Uses() {
			if distinct[u] = true; u.Node.Removed() || u.Node.Inputs[u.Index] != v {
				t.Fatal("a use is stale")
			}
		}
		if len(v.Uses()) != reads[v] || len(distinct) != reads[v] {
			t.Fatalf("a value is read %d times, and has %d uses", reads[v], len(v.Uses()))
		}
	}
}

// editAtRandom replaces one result by an earlier value or by that of a new node, or a node by its subgraph.
func editAtRandom(random *rand.Rand, main *Graph) {
	graphs := graphsOf(main)
	g := graphs[random.IntN(len(graphs))]
	if len(g.Nodes) == 0 {
		return
	}
	at := random.IntN(len(g.Nodes))
	n, earlier := g.Nodes[at], slices.Concat(main.Inputs, g.Inputs)
	for _, before := range g.Nodes[:at] {
		earlier = append(earlier, present(before.Outputs)...)
	}
	with := earlier[random.IntN(len(earlier))]
	added := &Node{Inputs: []*Value{with, nil, with}, Outputs: []*Value{{}}}
	switch {
	case len(n.Subgraphs) > 0 && !n.Pinned && len(n.Outputs) < 3:
		sub := n.Subgraphs[0].Graph
		sub.Inputs[0].ReplaceWith(with)
		g.Nodes = slices.Insert(g.Nodes, at, g.Absorb(sub)...)
		n.Outputs[0].ReplaceWith(sub.Outputs[0])
	case random.IntN(2) == 0:
		n.Outputs[0].ReplaceWith(with)
	default:
		g.Attach(added)
		g.Nodes = slices.Insert(g.Nodes, at, added)
		n.Outputs[0].ReplaceWith(added.Outputs[0])
		added.RemoveIfDead()
	}
	main.DropRemoved()
}

func TestEditsKeepTheLinks(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		g := randomGraph(random, nil, 0)
		g.Link()
		g.RemoveDead()
		for step := range 10 {
			checkLinks(t, g)
			if editAtRandom(random, g); step == 5 {
				g.Link()
			}
		}
	}
}

func TestALongDeadChainIsRemovedAndAPinnedNodeStays(t *testing.T) {
	in := &Value{}
	g, last := &Graph{Inputs: []*Value{in}}, in
	for i := range 100_000 {
		n := &Node{Inputs: []*Value{last}, Outputs: []*Value{{}}, Pinned: i == 1}
		g.Nodes, last = append(g.Nodes, n), n.Outputs[0]
	}
	g.Outputs = []*Value{last}
	g.Link()
	last.ReplaceWith(in)
	g.DropRemoved()
	if checkLinks(t, g); len(g.Nodes) != 2 || g.Outputs[0] != in {
		t.Errorf("%d nodes are left, want the pinned one and the one that it reads", len(g.Nodes))
	}
}
