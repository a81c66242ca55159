package tidy

import (
	"slices"

	"github.com/opdock/opdock/host/internal/graph"
	"github.com/opdock/opdock/host/internal/weights"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	// smallSize is the size up to which a constant is folded even from smaller ones. A fact can hold as much.
	smallSize = 8 * fact.MaxInts
	// maxWidened is the largest result of a Cast to a wider type that is folded. It admits biases and
	// norms, and leaves matrices as narrow as their author stored them.
	maxWidened = 64 << 10
	// maxCopies is how many times over a large constant may be folded into others.
	maxCopies = 4
	// maxCost bounds the work per element of a lazy constant. Past it, one of up to maxLoaded bytes is
	// evaluated at once, and a larger one is not folded.
	maxCost   = 64
	maxLoaded = 1 << 20
	// maxFoldedCount keeps the arithmetic on sizes from overflowing.
	maxFoldedCount = 1 << 40
)

// foldConstants replaces a node whose inputs are all constant with lazy constants, unless they would be larger.
func foldConstants(s *simplifier, n *graph.Node) outcome {
	if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && (v.Data == nil || v.Data.Packed()) }) {
		return unchanged
	}
	dims, size := make([][]int64, len(n.Outputs)), int64(0)
	for i, v := range n.Outputs {
		if v == nil || v.Fact.Kind != fact.KindTensor {
			return unchanged
		}
		count, known := v.Fact.Count()
		if dims[i], _ = sym.Consts(v.Fact.Dims); !known || count == 0 || count > maxFoldedCount {
			return unchanged
		}
		size += count * int64(v.Fact.Type.Bits()) / 8
	}
	if s.grows(n, size) {
		return unchanged
	}
	results := s.evaluate(n, dims)
	for i, t := range results {
		switch {
		case t == nil:
			return unchanged
		case t.Cost() <= maxCost+4*len(n.Inputs) || t.Cost() == n.Inputs[0].Data.Cost():
		case t.Size() > maxLoaded:
			return unchanged
		default:
			results[i] = s.load(t)
		}
	}
	if results == nil {
		return unchanged
	}
	for _, v := range n.Inputs {
		if v != nil {
			s.state(v).copied += min(size, v.Data.Size())
		}
	}
	return s.becomeConstants(n, results)
}

// grows reports whether folding n into size bytes would make the file larger than it has to be.
func (s *simplifier) grows(n *graph.Node, size int64) bool {
	if size <= smallSize || n.Op == "Cast" && size <= maxWidened || n.Op == "Transpose" || n.Op == "Constant" {
		return false
	}
	inputs := map[*graph.Value]bool{nil: true}
	total := int64(0)
	for _, v := range n.Inputs {
		if !inputs[v] {
			if v.Data.Size() > maxWidened && s.state(v).copied >= maxCopies*v.Data.Size() {
				return true
			}
			inputs[v] = true
			total += v.Data.Size()
		}
	}
	// The second test stops a chain in which no step grows, such as joining a constant to its own negation.
	return size > total || size > s.stored+maxWidened
}

// foldFacts replaces a node with constants if the facts of its results hold all their elements.
func foldFacts(s *simplifier, n *graph.Node) outcome {
	switch n.Op {
	case "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear":
		return unchanged // they tell a runtime where to use integers
	}
	var results []*weights.Tensor
	for _, v := range n.Outputs {
		if v == nil || v.Fact.Kind != fact.KindTensor || !v.Fact.Ranked || !plain(v.Fact.Type) {
			return unchanged
		}
		f := v.Fact
		if len(f.Ints)+len(f.Reals) == 0 && !slices.ContainsFunc(f.Dims, func(d sym.Expr) bool { return d.Is(0) }) {
			return unchanged
		}
		dims, static := sym.Consts(f.Dims)
		floats, known := f.Floats()
		switch {
		case !static || !known:
			return unchanged
		case f.Type.IsFloat():
			results = append(results, weights.FromFloats(f.Type, dims, floats))
		default:
			ints, _ := sym.Consts(f.Ints)
			results = append(results, weights.FromInts(f.Type, dims, ints))
		}
	}
	return s.becomeConstants(n, results)
}

// becomeConstants replaces n with constants, named after the largest weight that it reads.
func (s *simplifier) becomeConstants(n *graph.Node, results []*weights.Tensor) outcome {
	name, largest := "", int64(-1)
	for _, v := range n.Inputs {
		if v != nil && v.Data != nil && v.Name != "" && v.Data.Size() > largest {
			name, largest = v.Name, v.Data.Size()
		}
	}
	if n.Op == "Transpose" {
		name = transposedName(name)
	}
	values := make([]*graph.Value, len(results))
	for i, t := range results {
		values[i] = s.derive(t, name)
	}
	return s.replace(n, values...)
}

func transposedName(name string) string {
	if name == "" {
		return ""
	}
	return name + "_transposed"
}

// derive returns the constant for a tensor that tidying computed.
func (s *simplifier) derive(t *weights.Tensor, name string) *graph.Value {
	if fact.Holds(t.Type(), t.Count()) {
		t = s.load(t)
	}
	f, err := t.Fact()
	if err != nil {
		s.fail(err)
		f = fact.Unranked(t.Type())
	}
	v := &graph.Value{Name: name, Fact: f, Data: t}
	s.state(v).folded = true
	return s.resolve(v)
}

func (s *simplifier) load(t *weights.Tensor) *weights.Tensor {
	loaded, err := t.Load()
	if err != nil {
		s.fail(err)
		return t
	}
	return loaded
}
