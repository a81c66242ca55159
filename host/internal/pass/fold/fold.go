// Package fold computes the results of nodes whose inputs are constant, as lazy tensors.
package fold

import (
	"context"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/sym"
)

// Evaluator serves one model.
type Evaluator struct {
	opsets map[string]int
	err    error
}

// New returns an evaluator for nodes of these versions.
func New(_ *registry.Session, opsets map[string]int) *Evaluator { return &Evaluator{opsets: opsets} }

// Evaluate returns the results of a node, or nil if it cannot compute them. Each input has Data, and the fact of
// each output has its type and dims, which are numbers.
func (s *Evaluator) Evaluate(_ context.Context, n *graph.Node) ([]*weights.Tensor, error) {
	if n.Domain != "" || s.opsets[""] < 7 || slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && v.Data.Packed() }) {
		return nil, nil
	}
	dims := make([][]int64, len(n.Outputs))
	for i, v := range n.Outputs {
		dims[i], _ = sym.Consts(v.Fact.Dims)
	}
	results := s.evaluate(n, dims)
	if s.err != nil || slices.Contains(results, nil) {
		return nil, s.err
	}
	return results, nil
}

// intsOf returns a list that is an attribute at some opsets and input i at others.
func (s *Evaluator) intsOf(n *graph.Node, name string, i int) (values []int64, ok bool) {
	if n.Input(i) == nil {
		return n.Attr(name).GetInts(), true
	}
	p, err := n.Inputs[i].Data.Proto()
	if err != nil {
		s.err = err
		return nil, false
	}
	return p.Ints()
}

func normalAxis(axis int64, rank int) int { return int((axis + int64(rank)) % int64(rank)) }
