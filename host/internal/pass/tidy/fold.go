package tidy

import (
	"math"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	// smallSize is the size up to which a constant is folded even from smaller ones. A fact can hold as much.
	smallSize = 8 * fact.MaxInts
	// nodeSize is about what a node takes in a file, with its names and the type of its result.
	nodeSize = 256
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
// A node that grows stays, but its result is noted, since a later one may shrink it again.
func foldConstants(s *simplifier, n *graph.Node) outcome {
	if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && s.asConstant(v) == nil }) {
		return unchanged
	}
	dims, size, known := staticOutputs(n)
	if !known {
		return unchanged
	}
	worth := s.worth(n)
	grows := size > worth && size > smallSize && (n.Op != "Cast" || size > maxWidened)
	if grows && size > maxLoaded {
		return unchanged
	}
	constant := *n
	constant.Inputs = make([]*graph.Value, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil {
			constant.Inputs[i] = s.asConstant(v)
		}
	}
	results := s.evaluate(&constant, dims)
	for i, t := range results {
		switch {
		case t == nil:
			return unchanged
		case t.Cost() <= maxCost+4*len(n.Inputs) || t.Cost() == constant.Inputs[0].Data.Cost():
		case t.Size() > maxLoaded:
			return unchanged
		default:
			results[i] = s.load(t)
		}
	}
	if grows || results == nil {
		for i, t := range results {
			state := s.state(n.Outputs[i])
			state.unfolded = &graph.Value{Name: foldedName(&constant), Fact: n.Outputs[i].Fact, Data: t}
			state.worth = worth / int64(len(results))
		}
		return unchanged
	}
	for _, v := range n.Inputs {
		if v != nil && v.Data != nil {
			s.state(v).copied += min(size, v.Data.Size())
		}
	}
	return s.becomeConstants(n, foldedName(&constant), results)
}

// asConstant returns a constant equal to v that can be computed with, or nil.
func (s *simplifier) asConstant(v *graph.Value) *graph.Value {
	switch {
	case v.Data == nil:
		return s.state(v).unfolded
	case v.Data.Packed():
		return nil
	}
	return v
}

// staticOutputs returns the dims of n's results and their size in bytes, if they are known and not empty.
func staticOutputs(n *graph.Node) (dims [][]int64, size int64, known bool) {
	for _, v := range n.Outputs {
		if v == nil || v.Fact.Kind != fact.KindTensor {
			return nil, 0, false
		}
		count, known := v.Fact.Count()
		if !known || count == 0 || count > maxFoldedCount {
			return nil, 0, false
		}
		d, _ := sym.Consts(v.Fact.Dims)
		dims, size = append(dims, d), size+count*int64(v.Fact.Type.Bits())/8
	}
	return dims, size, true
}

// worth estimates the bytes that the file is spared if n is folded: those of n and of what only n needs.
func (s *simplifier) worth(n *graph.Node) int64 {
	if n.Op == "Constant" || n.Op == "Transpose" && n.Inputs[0].Data != nil {
		return math.MaxInt64 // a weight is stored in each layout that is needed
	}
	total := int64(nodeSize)
	counted := map[*graph.Value]bool{nil: true}
	for _, v := range n.Inputs {
		switch {
		case counted[v]:
		case v.Data == nil:
			total += s.state(v).worth
		case v.Data.Size() <= maxWidened || s.state(v).copied < maxCopies*v.Data.Size():
			total += v.Data.Size()
		}
		counted[v] = true
	}
	// The cap stops a chain in which no step grows, such as joining a constant to its own negation.
	return min(total, s.stored+maxWidened)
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
	return s.becomeConstants(n, foldedName(n), results)
}

// foldedName names what n folds into after the largest weight that it reads.
func foldedName(n *graph.Node) string {
	name, largest := "", int64(-1)
	for _, v := range n.Inputs {
		if v != nil && v.Data != nil && v.Name != "" && v.Data.Size() > largest {
			name, largest = v.Name, v.Data.Size()
		}
	}
	if n.Op == "Transpose" {
		return transposedName(name)
	}
	return name
}

func (s *simplifier) becomeConstants(n *graph.Node, name string, results []*weights.Tensor) outcome {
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
