package simplify

import (
	"iter"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// This file decides which nodes become constants. Package fold computes them.

const (
	// smallSize is the size up to which any constant is folded even from smaller ones. A fact can hold as much.
	smallSize = 8 * fact.MaxInts
	// nodeSize is about what a node takes in a file, with its names and the type of its result.
	nodeSize = 256
	// maxLight is the size of the largest constant that does not count as a weight. It admits biases, norms and tables.
	// A weight stays as narrow as its author stored it, and is not repeated.
	maxLight = 64 << 10
	// maxCompared is the size up to which a file's constants are compared by their elements, wherever those lie.
	// The reader loads as much, so a second conversion would find them equal.
	maxCompared = 4 << 10
	// maxCopies is how many times over a weight may be folded into others.
	maxCopies = 4
	// maxCost bounds the work per element of a lazy constant. Past it, one of up to maxLoaded bytes is
	// evaluated at once, and a larger one is not folded.
	maxCost   = 64
	maxLoaded = 1 << 20
)

// constantNotes is what is known of a constant, or of a value that equals one.
type constantNotes struct {
	// interned is set once it stands for all the constants that equal it.
	interned bool
	// derived marks one that was computed here, and heavy a weight or what is as large and computed from one.
	derived, heavy bool
	// packed marks one that a rule has given the form in which it is to be stored.
	packed bool
	// copied counts the bytes that were computed from it.
	copied int64
	// unfolded is the constant that a node's result equals, if that is larger than the worth, in bytes,
	// of the nodes and constants that compute it.
	unfolded *graph.Value
	worth    int64
}

// foldedNode remembers results, so that equal nodes give one constant.
type foldedNode struct {
	node    *graph.Node
	results []*graph.Value
}

func (p *simplifier) notesOn(v *graph.Value) *constantNotes {
	if p.notes[v] == nil {
		p.notes[v] = &constantNotes{derived: true}
	}
	return p.notes[v]
}

// intern returns the one constant that stands for all those that equal v, and moves v's uses to it.
// It returns any other value as it is.
func (p *simplifier) intern(v *graph.Value) *graph.Value {
	if v == nil || v.Data == nil || p.notesOn(v).interned {
		return v
	}
	key := v.Data.Key()
	if p.FromFile && v.Data.Size() <= maxCompared {
		if loaded, err := v.Data.Load(); err == nil { // the writer reports an error
			key = loaded.Key()
		}
	}
	first := p.constants[key]
	if first == nil {
		p.constants[key], p.notes[v].interned = v, true
		return v
	}
	v.ReplaceWith(first)
	return first
}

// fold replaces n with constants, if its results are known and are worth storing.
func (p *simplifier) fold(n *graph.Node) (bool, error) {
	results, err := p.fromFacts(n)
	if results == nil && err == nil {
		results, err = p.fromConstants(n)
	}
	if results == nil || err != nil {
		return false, err
	}
	p.replace(n, results)
	p.count(changeFolded, 1)
	return true, nil
}

// forecast asks, in one batch, how to compute those of these nodes that will turn out to be constant.
// It adds their results to the values that are known to be.
func (p *simplifier) forecast(nodes iter.Seq[*graph.Node], constant map[*graph.Value]bool) error {
	var computed []*graph.Node
	for n := range nodes {
		if slices.ContainsFunc(n.Outputs, lacksElements) {
			if n.IsHost(graph.SizesOp) || slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && v.Data == nil && !constant[v] }) {
				continue
			}
			computed = append(computed, n)
		}
		for _, v := range n.Outputs {
			constant[v] = true
		}
	}
	return p.evaluator.Prepare(p.ctx, computed)
}

// lacksElements is false for a value whose fact gives it in full.
func lacksElements(v *graph.Value) bool {
	if v == nil || !v.Fact.Ranked || !v.Fact.HasElements() && !slices.ContainsFunc(v.Fact.Dims, isZero) {
		return true
	}
	_, static := sym.Consts(v.Fact.Dims)
	_, known := v.Fact.Floats()
	return !static || !known || !v.Fact.Type.Computable()
}

// fromFacts gives n's results if their facts hold all their elements.
func (p *simplifier) fromFacts(n *graph.Node) ([]*graph.Value, error) {
	if slices.ContainsFunc(n.Outputs, lacksElements) {
		return nil, nil
	}
	var results []*weights.Tensor
	for _, v := range n.Outputs {
		f := v.Fact
		dims, _ := sym.Consts(f.Dims)
		if f.Type.IsFloat() {
			floats, _ := f.Floats()
			results = append(results, weights.FromFloats(f.Type, dims, floats))
		} else {
			ints, _ := sym.Consts(f.Ints)
			results = append(results, weights.FromInts(f.Type, dims, ints))
		}
	}
	return p.derive(n, results)
}

func isZero(d sym.Expr) bool { return d.Is(0) }

// fromConstants gives the results of a node whose inputs are all constant, unless they would be too large.
// A node that grows stays, but its result is noted, since a later one may shrink it again.
// So does one with undefined elements, which a later one may discard.
func (p *simplifier) fromConstants(n *graph.Node) ([]*graph.Value, error) {
	if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && p.asConstant(v) == nil || p.isPacked(v) }) {
		return nil, nil
	}
	constant := *n
	constant.Inputs = make([]*graph.Value, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil {
			constant.Inputs[i] = p.asConstant(v)
		}
	}
	// Results are lazy, so finding them costs little, and only they tell a size that depends on the elements.
	results, err := p.foldAnyway(&constant)
	if results == nil || err != nil || p.wouldRepeat(n, results) {
		return nil, err
	}
	var size int64
	for _, result := range results {
		size += result.Data.Size()
	}
	if worth := p.worth(n); size > worth && size > p.allowedGrowth(n) && !p.willBeIllegal(n) || slices.ContainsFunc(results, p.hasUndefined) {
		if size > maxLoaded {
			return nil, nil
		}
		for i, result := range results {
			p.notes[n.Outputs[i]] = &constantNotes{unfolded: result, worth: worth / int64(len(results)), heavy: p.notesOn(result).heavy}
		}
		return nil, nil
	}
	for _, v := range n.Inputs {
		if v != nil && v.Data != nil {
			p.notesOn(v).copied += min(size, v.Data.Size())
		}
	}
	return results, nil
}

func (p *simplifier) hasUndefined(v *graph.Value) bool { return p.evaluator.HasUndefined(v.Data) }

// foldDefined is foldAnyway for results that must be fit to store.
func (p *simplifier) foldDefined(n *graph.Node) ([]*graph.Value, error) {
	results, err := p.foldAnyway(n)
	if slices.ContainsFunc(results, p.hasUndefined) {
		return nil, err
	}
	return results, err
}

// asConstant returns a constant that equals v, or nil.
func (p *simplifier) asConstant(v *graph.Value) *graph.Value {
	if v.Data != nil {
		return v
	} else if notes := p.notes[v]; notes != nil {
		return notes.unfolded
	}
	return nil
}

// allowedGrowth is the size up to which n's results are folded whatever they are worth.
func (p *simplifier) allowedGrowth(n *graph.Node) int64 {
	widens := func(v *graph.Value) bool {
		return isQuantized(v) && n.Outputs[0] != nil && n.Outputs[0].Fact.Type != v.Fact.Type
	}
	if slices.ContainsFunc(n.Inputs, p.isHeavy) || len(n.Outputs) > 0 && slices.ContainsFunc(n.Inputs, widens) {
		return smallSize
	}
	if len(n.Inputs) == 1 && n.Inputs[0] != nil && len(n.Outputs) == 1 && n.Outputs[0] != nil && sym.EqualAll(n.Inputs[0].Fact.Dims, n.Outputs[0].Fact.Dims) {
		return max(p.MaxGrown, maxLight) // only its type is wider
	}
	return max(p.MaxGrown, smallSize)
}

// isQuantized reports whether v is a constant matrix of bytes, which is taken for a weight at any size.
func isQuantized(v *graph.Value) bool {
	return v != nil && v.Data != nil && v.Fact.Type.IsInt() && v.Fact.Type.Bits() == 8 && len(v.Fact.Dims) >= 2
}

// isHeavy is false for a mask of any size.
func (p *simplifier) isHeavy(v *graph.Value) bool {
	return p.notes[v] != nil && p.notes[v].heavy && v.Fact.Type != dtype.Bool
}

// worth estimates the bytes that the file is spared if n is folded: those of n and of what only n needs.
func (p *simplifier) worth(n *graph.Node) int64 {
	total := int64(nodeSize)
	for _, a := range n.Attrs {
		total += int64(len(a.GetT().GetRawData()))
	}
	counted := map[*graph.Value]bool{nil: true}
	for _, v := range n.Inputs {
		switch {
		case counted[v]:
		case v.Data == nil:
			total += p.notes[v].worth
		case v.Data.Size() <= maxLight || p.notesOn(v).copied < maxCopies*v.Data.Size():
			total += v.Data.Size()
		}
		counted[v] = true
	}
	// The cap stops a chain in which no step grows, such as joining a constant to its own negation.
	return min(total, p.stored+maxLight)
}

// foldAnyway gives the results of a node whose inputs are all constant, whatever their size, or nil.
func (p *simplifier) foldAnyway(n *graph.Node) ([]*graph.Value, error) {
	for i, v := range n.Inputs {
		n.Inputs[i] = p.intern(v)
	}
	// Facts go before what is remembered, since they may follow from a subgraph or a size, which same does not compare.
	if results, err := p.fromFacts(n); results != nil || err != nil {
		return results, err
	}
	hash := p.hash(n)
	for _, earlier := range p.folded[hash] {
		if p.same(earlier.node, n) {
			return earlier.results, nil
		}
	}
	results, err := p.evaluate(n)
	p.folded[hash] = append(p.folded[hash], foldedNode{n, results})
	return results, err
}

func (p *simplifier) evaluate(n *graph.Node) ([]*graph.Value, error) {
	if n.IsHost(graph.QuantizeOp) || n.IsHost(graph.PackOp) {
		return p.narrow(n)
	}
	results, err := p.evaluator.Evaluate(p.ctx, n)
	for i, t := range results {
		switch {
		case t.Cost() <= maxCost+4*len(n.Inputs) || n.Input(0) != nil && t.Cost() == n.Inputs[0].Data.Cost():
		case t.Size() > maxLoaded || p.evaluator.HasUndefined(t):
			return nil, nil
		default:
			if results[i], err = t.Load(); err != nil {
				return nil, err
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return p.derive(n, results)
}

// derive returns the constants for the results of n.
func (p *simplifier) derive(n *graph.Node, results []*weights.Tensor) (values []*graph.Value, err error) {
	for i, t := range results {
		if p.evaluator.HasUndefined(t) { // it equals no other constant, and its fact has no elements
			values = append(values, &graph.Value{Data: t, Fact: fact.Tensor(t.Type(), sym.Ints(t.Dims()...)...)})
			p.notesOn(values[i]).interned = true
			continue
		}
		if fact.Holds(t.Type(), t.Count()) {
			if t, err = t.Load(); err != nil {
				return nil, err
			}
		}
		v := &graph.Value{Name: n.Outputs[i].Name, Data: t}
		if v.Fact, err = t.Fact(); err != nil {
			return nil, err
		}
		if v.Name == "" || !p.FromFile {
			v.Name = foldedName(n)
		}
		p.notesOn(v).heavy = t.Size() > maxLight && slices.ContainsFunc(n.Inputs, p.isHeavy)
		values = append(values, p.intern(v))
	}
	return values, nil
}

const transposedSuffix = "_transposed"

// foldedName names what n folds into after the largest weight that it reads.
func foldedName(n *graph.Node) string {
	name, largest := "", int64(-1)
	for _, v := range n.Inputs {
		if v != nil && v.Data != nil && v.Name != "" && v.Data.Size() > largest {
			name, largest = v.Name, v.Data.Size()
		}
	}
	if name != "" && n.Attr("perm") != nil {
		return name + transposedSuffix
	}
	return name
}
