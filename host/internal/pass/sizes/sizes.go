// Package sizes turns symbolic sizes into the nodes that compute them. A rule does arithmetic on dims, and leaves a
// graph.SizesOp node wherever it needs the result. Those that are still needed once the graph is simplified
// are computed here, sharing their steps.
package sizes

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// source is a place where a size can be read when the model runs: a dim of a value, or one of its elements.
type source struct {
	value   *graph.Value
	index   int
	element bool
	// sound is set if the value has this size also when it is empty.
	sound bool
}

// solution gives a symbol as (source - rest) / factor.
type solution struct {
	source source
	rest   sym.Expr
	factor int64
}

// sizer replaces graph.SizesOp nodes with nodes that compute their elements. Everything that it builds is
// shared by all later nodes in scope. Its methods return nil for a size that has no source.
type sizer struct {
	opset  int
	nodes  []*graph.Node
	origin *graph.Origin
	err    error
	// results gives the value that replaces each result of the host's own nodes, and inexact those that are not sound.
	results map[*graph.Value]*graph.Value
	inexact map[*graph.Value]bool
	key     []byte

	sources   scoped[source]       // by sizeKey
	solutions scoped[solution]     // by symbol name
	shaped    scoped[*graph.Value] // by dimsKey, a sound value with those dims
	sizes     scoped[*graph.Value] // by rank and sizeKey, what is computed already
}

// Compute replaces the graph.SizesOp and graph.AnchorOp nodes of m, links it again, and reports whether it had any.
// The new nodes may repeat each other.
func Compute(m *graph.Model) (computed bool, err error) {
	for n := range m.Graph.All() {
		computed = computed || n.IsHost(graph.SizesOp)
	}
	if !computed {
		return false, nil
	}
	s := &sizer{opset: m.Opsets[""], results: map[*graph.Value]*graph.Value{}, inexact: map[*graph.Value]bool{}}
	if s.graph(m.Graph); s.err != nil {
		return false, s.err
	}
	m.Graph.Link()
	for old := range s.results {
		v := s.results[old]
		for s.results[v] != nil {
			v = s.results[v]
		}
		old.ReplaceWith(v)
	}
	m.Graph.RemoveDead()
	return true, nil
}

func (s *sizer) graph(g *graph.Graph) {
	outer := s.nodes
	s.nodes = make([]*graph.Node, 0, len(g.Nodes))
	for _, v := range g.Inputs {
		s.offer(v, true)
	}
	// Solving one input's dim may need a symbol that a later one gives.
	for solved := -1; solved < len(s.solutions.entries); {
		solved = len(s.solutions.entries)
		for _, v := range g.Inputs {
			eachSize(v, s.solve)
		}
	}
	for _, n := range g.Nodes {
		s.visit(n)
	}
	g.Nodes, s.nodes = s.nodes, outer
}

func (s *sizer) visit(n *graph.Node) {
	if n.IsHost(graph.SizesOp) {
		s.origin = n.Origin
		if s.results[n.Outputs[0]] = s.tensor(n.Outputs[0].Fact); s.results[n.Outputs[0]] == nil && s.err == nil {
			s.err = errNoSource(n)
		}
		s.nodes = append(s.nodes, n)
		return
	}
	if n.IsHost(graph.AnchorOp) {
		s.results[n.Outputs[0]] = n.Inputs[0]
	}
	for _, sub := range n.Subgraphs {
		s.subgraph(sub.Graph)
	}
	s.nodes = append(s.nodes, n)
	inexact := s.mayMisreport(n)
	for _, v := range n.Outputs {
		if v == nil {
			continue
		}
		if inexact {
			s.inexact[v] = true
		}
		s.offer(v, !inexact)
		if v.Fact.Any(sym.Expr.HasFresh) {
			eachSize(v, s.solve)
		}
	}
}

func errNoSource(n *graph.Node) error {
	d := diag.Errorf("cannot compute the sizes %s when the model runs", fact.FormatDims(n.Outputs[0].Fact.Ints))
	if n.Origin != nil {
		d.Detailf("%s", n.Origin)
	}
	return d.Detailf("they are not dims of an input or of an earlier tensor, and cannot be solved from those").
		Tryf("give each dynamic dim a Dim of its own when capturing the program, or fix it with --dim")
}

func (s *sizer) subgraph(g *graph.Graph) {
	defer s.sources.enter()()
	defer s.solutions.enter()()
	defer s.shaped.enter()()
	defer s.sizes.enter()()
	s.graph(g)
}

// eachSize visits the dims and elements of v that are not numbers.
func eachSize(v *graph.Value, visit func(sym.Expr, source)) {
	for kind, list := range [][]sym.Expr{v.Fact.Dims, v.Fact.Ints} {
		for i, e := range list {
			if _, constant := e.Const(); !constant && !e.IsUnknown() {
				visit(e, source{value: v, index: i, element: kind == 1})
			}
		}
	}
}

// offer notes v as a source. The first sound source of a size wins, so the model's inputs go before all others.
func (s *sizer) offer(v *graph.Value, sound bool) {
	key := s.dimsKey(v.Fact.Dims)
	known := s.shaped.entries[string(key)] != nil
	if known && len(v.Fact.Ints) == 0 {
		return
	}
	if !known && sound && !slices.ContainsFunc(v.Fact.Dims, sym.Expr.IsUnknown) {
		s.shaped.put(string(key), v)
	}
	eachSize(v, func(e sym.Expr, from source) {
		if from.sound = sound; sound || e.HasFresh() {
			if old, ok := s.sources.entries[sizeKey(e)]; !ok || sound && !old.sound {
				s.sources.put(sizeKey(e), from)
			}
		}
	})
}

// solve notes how to get a symbol from a size such as 2*s+1, if that symbol is the only one in it without a source.
func (s *sizer) solve(e sym.Expr, from source) {
	unknown := slices.DeleteFunc(e.Symbols(), func(x sym.Symbol) bool {
		_, read := s.sources.entries[symbolKey(x)]
		_, solved := s.solutions.entries[x.Name]
		return read || solved
	})
	if len(unknown) != 1 {
		return
	}
	x := unknown[0]
	_, terms := e.Terms()
	for _, term := range terms {
		if len(term.Factors) == 1 && term.Factors[0].Kind == sym.KindSymbol && term.Factors[0].Symbol == x {
			if rest := e.Sub(x.Expr().MulInt(term.Coef)); !rest.IsUnknown() && !slices.Contains(rest.Symbols(), x) {
				s.solutions.put(x.Name, solution{from, rest, term.Coef})
			}
		}
	}
}

func symbolKey(x sym.Symbol) string { return " " + x.Name }

// sizeKey identifies a lone symbol by its name, since the range that a fact gives it does not change its value.
func sizeKey(e sym.Expr) string {
	if x, ok := e.Symbol(); ok {
		return symbolKey(x)
	}
	return e.Encode()
}

func (s *sizer) dimsKey(dims []sym.Expr) []byte {
	s.key = s.key[:0]
	for _, d := range dims {
		s.key = append(d.AppendEncoded(s.key), 0)
	}
	return s.key
}

// tensor computes the int64 scalar or vector that f describes.
func (s *sizer) tensor(f *fact.Fact) *graph.Value {
	elements := f.Ints
	if len(elements) == 1 {
		return s.size(elements[0], len(f.Dims))
	}
	key := "v" + string(s.dimsKey(elements))
	if v := s.sizes.entries[key]; v != nil {
		return v
	}
	v := s.vector(elements, s.shaped.entries[key[1:]])
	if v != nil {
		s.sizes.put(key, v)
	}
	return v
}

// vector computes several sizes. alike is a value whose dims they are, or nil.
func (s *sizer) vector(elements []sym.Expr, alike *graph.Value) *graph.Value {
	if alike != nil {
		return s.shape(alike)
	}
	if v, axes := s.commonSource(elements); v != nil {
		return s.dims(v, axes)
	}
	var parts []*graph.Value
	for rest := elements; len(rest) > 0; {
		count := slices.IndexFunc(rest, func(e sym.Expr) bool { _, constant := e.Const(); return !constant })
		if count < 0 {
			count = len(rest)
		}
		if numbers, _ := sym.Consts(rest[:count]); count > 0 {
			parts, rest = append(parts, s.ints(1, numbers...)), rest[count:]
		} else {
			parts, rest = append(parts, s.size(rest[0], 1)), rest[1:]
		}
	}
	return s.build("Concat", vectorFact(len(elements)), parts, onnx.Attr("axis", 0))
}

// commonSource returns a sound value that has all these sizes as adjacent dims, and their axes.
func (s *sizer) commonSource(elements []sym.Expr) (*graph.Value, []int64) {
	for at, e := range elements {
		from, ok := s.sources.entries[sizeKey(e)]
		if !ok || from.element || !from.sound {
			continue
		}
		dims, first := from.value.Fact.Dims, from.index-at
		if first >= 0 && first+len(elements) <= len(dims) && sym.EqualAll(dims[first:][:len(elements)], elements) {
			axes := make([]int64, len(elements))
			for i := range axes {
				axes[i] = int64(first + i)
			}
			return from.value, axes
		}
	}
	return nil, nil
}

func vectorFact(length int) *fact.Fact { return fact.Tensor(dtype.Int64, sym.Int(int64(length))) }

// sizeFact is the fact of one size, as a scalar or as a vector.
func sizeFact(t dtype.Type, rank int) *fact.Fact { return fact.Tensor(t, sym.Ints(1)[:rank]...) }

func (s *sizer) shape(v *graph.Value) *graph.Value {
	return s.build("Shape", vectorFact(len(v.Fact.Dims)), []*graph.Value{v})
}

// dims returns the vector of v's dims on adjacent axes.
func (s *sizer) dims(v *graph.Value, axes []int64) *graph.Value {
	switch {
	case len(axes) == len(v.Fact.Dims):
		return s.shape(v)
	case s.opset >= shapeRangeOpset:
		return s.build("Shape", vectorFact(len(axes)), []*graph.Value{v}, onnx.Attr("start", axes[0]), onnx.Attr("end", axes[len(axes)-1]+1))
	}
	return s.build("Gather", vectorFact(len(axes)), []*graph.Value{s.shape(v), s.ints(1, axes...)})
}

// read returns the size at a source, as a scalar or as a vector.
func (s *sizer) read(from source, rank int) *graph.Value {
	v, index := from.value, int64(from.index)
	switch {
	case from.element:
		if v.Fact.Type != dtype.Int64 {
			v = s.build("Cast", fact.Tensor(dtype.Int64, v.Fact.Dims...), []*graph.Value{v}, onnx.Attr("to", dtype.Int64))
		}
		count := len(from.value.Fact.Ints)
		if count == 1 {
			return s.withRank(v, rank)
		}
		if len(v.Fact.Dims) > 1 {
			v = s.build("Reshape", vectorFact(count), []*graph.Value{v, s.ints(1, -1)})
		}
	case rank == 1 || s.opset >= shapeRangeOpset:
		return s.withRank(s.dims(v, []int64{index}), rank)
	default:
		v = s.shape(v)
	}
	return s.build("Gather", sizeFact(dtype.Int64, rank), []*graph.Value{v, s.ints(rank, index)})
}

// withRank returns a tensor of one element as a scalar or as a vector.
func (s *sizer) withRank(v *graph.Value, rank int) *graph.Value {
	switch {
	case v == nil || len(v.Fact.Dims) == rank:
		return v
	case rank == 1:
		return s.build("Reshape", vectorFact(1), []*graph.Value{v, s.ints(1, 1)})
	case len(v.Fact.Dims) > 1:
		return s.build("Squeeze", sizeFact(dtype.Int64, 0), []*graph.Value{v})
	case s.opset >= 13:
		return s.build("Squeeze", sizeFact(dtype.Int64, 0), []*graph.Value{v, s.ints(1, 0)})
	}
	return s.build("Squeeze", sizeFact(dtype.Int64, 0), []*graph.Value{v}, onnx.Attr("axes", []int{0}))
}

// ints returns the constant with these int64 elements: a vector, or a scalar if rank is 0.
func (s *sizer) ints(rank int, values ...int64) *graph.Value {
	dims := []int64{int64(len(values))}[:rank]
	f := fact.Tensor(dtype.Int64, sym.Ints(dims...)...)
	f.Ints = sym.Ints(values...)
	return &graph.Value{Fact: f, Data: weights.FromInts(dtype.Int64, dims, values)}
}

// build adds a node, and returns its result.
func (s *sizer) build(op string, result *fact.Fact, inputs []*graph.Value, attrs ...*onnx.AttributeProto) *graph.Value {
	if slices.Contains(inputs, nil) {
		return nil
	}
	n := &graph.Node{Op: op, Attrs: attrs, Inputs: inputs, Outputs: []*graph.Value{{Fact: result}}, Origin: s.origin}
	s.nodes = append(s.nodes, n)
	return n.Outputs[0]
}
