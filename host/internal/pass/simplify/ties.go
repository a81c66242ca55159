package simplify

import (
	"context"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/onnx"
)

// This file finds the matrices that equal another or its transpose, as a language model's head does its embedding.

// minTied is the size of the smallest matrix whose copy costs more than the nodes that spare it.
const minTied = 16 << 10

// A tie is a matrix that repeats one which the model reads earlier.
type tie struct {
	copy, original *graph.Value
	transposed     bool
	// node computes a transposed copy while rules are asked to do without it.
	node *graph.Node
}

// HasTies reports whether m, which has been simplified, stores a matrix twice.
func HasTies(ctx context.Context, m *graph.Model) (bool, error) {
	ties, err := findTies(ctx, m, true)
	return len(ties) > 0, err
}

// findTies compares the elements of matrices if byElements is set, and otherwise only where they come from.
func findTies(ctx context.Context, m *graph.Model, byElements bool) (ties []tie, err error) {
	type outline struct {
		dtype.Type
		short, long int64
		diagonal    string
	}
	first, seen := map[outline]*graph.Value{}, map[*graph.Value]bool{nil: true}
	sources := map[any]*graph.Value{}
	for n := range m.Graph.All() {
		for _, v := range n.Inputs {
			if seen[v] || v.Data == nil || len(v.Data.Dims()) != 2 || v.Data.Size() < minTied || v.Data.Packed() {
				continue
			}
			seen[v] = true
			turned := v.Data.Transpose([]int64{1, 0})
			if !byElements {
				if original := sources[turned.Key()]; original != nil {
					ties = append(ties, tie{copy: v, original: original, transposed: true})
				}
				sources[v.Data.Key()] = v
				continue
			}
			key := outline{Type: v.Data.Type(), short: slices.Min(v.Data.Dims()), long: slices.Max(v.Data.Dims())}
			if key.diagonal, err = v.Data.Diagonal(); err != nil {
				return nil, err
			}
			original := first[key]
			if original == nil {
				first[key] = v
				continue
			}
			same, err := original.Data.Equal(ctx, v.Data)
			transposed := false
			if !same && err == nil {
				transposed, err = original.Data.Equal(ctx, turned)
			}
			if err != nil {
				return nil, err
			} else if same || transposed {
				ties = append(ties, tie{copy: v, original: original, transposed: transposed})
			}
		}
	}
	return ties, nil
}

// tie makes the model read each copy from its original, and returns the ties that need a node for that.
func (p *simplifier) tie() ([]tie, error) {
	g := p.model.Graph
	ties, err := findTies(p.ctx, p.model, p.FromFile)
	for i, t := range ties {
		if !t.transposed {
			t.copy.ReplaceWith(t.original)
			p.count(changeTied, 1)
			continue
		}
		turned := &graph.Value{Fact: t.copy.Fact}
		n := &graph.Node{Op: "Transpose", Attrs: []*onnx.AttributeProto{onnx.Attr("perm", []int64{1, 0})}, Inputs: []*graph.Value{t.original}, Outputs: []*graph.Value{turned}}
		g.Attach(n)
		g.Nodes, ties[i].node = slices.Insert(g.Nodes, 0, n), n
		t.copy.ReplaceWith(turned)
	}
	return slices.DeleteFunc(ties, func(t tie) bool { return t.node == nil }), err
}

// untie puts back the copies that no rule could do without, since transposing at each run would be slow.
// It reports whether there were any.
func (p *simplifier) untie(ties []tie) (restored bool) {
	for _, t := range ties {
		if !t.node.Removed() {
			t.node.Outputs[0].ReplaceWith(t.copy)
			restored = true
		}
	}
	p.model.Graph.DropRemoved()
	return restored
}

// wouldRepeat reports whether folding n would store a weight again under other dims, while the model goes on reading it.
func (p *simplifier) wouldRepeat(n *graph.Node, results []*graph.Value) bool {
	weight := n.Input(0)
	if weight == nil || weight.Data == nil || weight.Data.Size() < minTied || weight.Data.Packed() || len(results) != 1 {
		return false
	}
	result := results[0].Data
	if result.Count() != weight.Data.Count() || slices.Equal(result.Dims(), weight.Data.Dims()) || result.Key() != weight.Data.Reshape(result.Dims()).Key() {
		return false
	}
	return slices.ContainsFunc(weight.Uses(), func(u graph.Use) bool {
		return slices.ContainsFunc(u.Node.Inputs, func(v *graph.Value) bool { return v != nil && p.asConstant(v) == nil })
	})
}
