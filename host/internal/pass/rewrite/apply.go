package rewrite

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/pass/sizes"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// edit is a replacement that is not in the graph yet.
type edit struct {
	*site
	nodes []*graph.Node
	// results parallels old.
	old, results []*graph.Value
}

// apply puts a replacement into the graph, or gives the reason why the match stays.
func (e *Engine) apply(at *site, with *lowering.Replacement) (nodes []*graph.Node, declined string, err error) {
	if with.Declined != "" {
		return nil, with.Declined, nil
	}
	imported := maps.Clone(e.model.Opsets)
	defer func() {
		if declined != "" { // the model does not import the domains of nodes that it does not get
			maps.DeleteFunc(e.model.Opsets, func(domain string, _ int) bool { _, had := imported[domain]; return !had })
		}
	}()
	change := &edit{site: at, old: at.replaced()}
	if change.nodes, change.results, err = e.replacer.Splice(with, at.allValues, at.root.Origin); err != nil {
		return nil, err.Error(), nil
	}
	change.addChosen()
	for _, check := range []func(*edit) (string, error){e.checkResults, anchorSizes, e.foldConstants, e.checkNodes} {
		if declined, err := check(change); declined != "" || err != nil {
			return nil, declined, err
		}
	}
	change.inherit()
	nodes = change.commit()
	return nodes, "", e.record(at, nodes)
}

// addChosen adds to the old values those of the replaceable ones for which the rule has a result.
func (change *edit) addChosen() {
	chosen := change.results[len(change.old):]
	change.results = slices.Clone(change.results[:len(change.old)])
	for i, v := range chosen {
		if v != nil {
			change.old, change.results = append(change.old, change.replaceable[i]), append(change.results, v)
		}
	}
}

// checkResults holds the facts of the results against those of the values that they replace.
func (e *Engine) checkResults(change *edit) (string, error) {
	for i, old := range change.old {
		result := change.results[i]
		if !change.isReadOutside(old) {
			change.results[i] = nil
			continue
		}
		if result == nil {
			return "", change.blame("it gives no value for one that the model reads")
		}
		if same := agree(old.Fact, result.Fact); same != sym.Yes {
			cause := fmt.Sprintf("it gives %s in place of %s", result.Fact, old.Fact)
			if same == sym.No || e.strict {
				return "", change.blame(cause)
			}
			return cause, nil
		}
	}
	return "", nil
}

// agree compares what both facts know. Equal dims may have different forms, so those are compared at sample sizes.
// Where they differ there the model may not run, so that proves nothing.
func agree(a, b *fact.Fact) sym.Truth {
	switch {
	case a.Kind == fact.KindUnknown || b.Kind == fact.KindUnknown:
		return sym.Yes
	case a.Kind != b.Kind, a.Type != b.Type && a.Type != dtype.Unknown && b.Type != dtype.Unknown:
		return sym.No
	case !a.Ranked || !b.Ranked:
		return sym.Yes
	case len(a.Dims) != len(b.Dims):
		return sym.No
	}
	same := sym.Yes
	for i, d := range a.Dims {
		switch other := b.Dims[i]; {
		case d.Equal(other) || d.HasFresh() || other.HasFresh():
		case d.Eq(other) == sym.No:
			return sym.No
		case differAtSamples(d, other):
			same = sym.Maybe
		}
	}
	return same
}

func differAtSamples(a, b sym.Expr) bool {
	symbols := append(a.Symbols(), b.Symbols()...)
	for _, unit := range []int64{96, 5040} { // sizes that a model can mostly divide as it wants to
		size := func(s sym.Symbol) (int64, bool) {
			return min(max(unit*int64(1+slices.Index(symbols, s)), s.Min), s.Max), true
		}
		x, knownX := a.Eval(size)
		y, knownY := b.Eval(size)
		if knownX && knownY && x != y {
			return true
		}
	}
	return false
}

// foldConstants computes what the rule folds or requires, and drops the nodes that are then dead.
func (e *Engine) foldConstants(change *edit) (declined string, err error) {
	producers, constants := map[*graph.Value]*graph.Node{}, map[*graph.Value]*graph.Value{}
	var constant func(v *graph.Value) *graph.Value
	constant = func(v *graph.Value) *graph.Value {
		n := producers[v]
		if _, tried := constants[v]; tried || n == nil || err != nil {
			if v != nil && v.Data != nil {
				return v
			}
			return constants[v]
		}
		constants[v] = nil
		known := *n
		known.Inputs = slices.Clone(n.Inputs)
		for i, in := range n.Inputs {
			if known.Inputs[i] = constant(in); known.Inputs[i] == nil && in != nil {
				return nil
			}
		}
		var results []*graph.Value
		results, err = e.fold(&known)
		for i, result := range results {
			constants[n.Outputs[i]] = result
		}
		return constants[v]
	}
	folded := map[*graph.Value]*graph.Value{}
	for _, n := range change.nodes {
		for _, v := range n.Outputs {
			producers[v] = n
		}
		if !n.IsHost(graph.FoldOp) && !n.IsHost(graph.RequireOp) {
			continue
		}
		switch c := constant(n.Inputs[0]); {
		case c == nil:
			return "the host cannot compute one of its constants", err
		case n.IsHost(graph.RequireOp) && !allEqual(c, 1):
			return "the weights do not meet what it requires", nil
		case n.IsHost(graph.FoldOp) && c != n.Inputs[0]:
			folded[n.Inputs[0]] = c
			if namesake := n.Input(1); namesake != nil && !c.Used() {
				c.Name = partName(namesake.Name, string(n.Attr("part").GetS()))
			}
		}
	}
	change.keepNeeded(folded)
	return "", nil
}

func partName(weight, part string) string {
	if weight == "" || part == "" {
		return weight
	}
	return strings.TrimSuffix(strings.TrimSuffix(weight, "_transposed"), ".weight") + "." + part
}

// keepNeeded puts constants in the place of values, and keeps only the nodes that the results then need.
func (change *edit) keepNeeded(constants map[*graph.Value]*graph.Value) {
	needed := map[*graph.Value]bool{}
	need := func(values []*graph.Value) {
		for i, v := range values {
			values[i] = cmp.Or(constants[v], v)
			needed[values[i]] = values[i] != nil
		}
	}
	need(change.results)
	var kept []*graph.Node
	for _, n := range slices.Backward(change.nodes) {
		if !slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return needed[v] }) {
			continue
		}
		kept = append(kept, n)
		for inner := range (&graph.Graph{Nodes: []*graph.Node{n}}).All() {
			need(inner.Inputs)
			for _, sub := range inner.Subgraphs {
				need(sub.Graph.Outputs)
			}
		}
	}
	slices.Reverse(kept)
	change.nodes = kept
}

// checkNodes makes sure that the nodes which are left can go in the model.
func (e *Engine) checkNodes(change *edit) (string, error) {
	if change.keepsReaderOfResult() {
		return "a node of the match that stays reads one of its results", nil
	} else if len(change.nodes) == 0 {
		return "", nil
	}
	g := &graph.Graph{Nodes: change.nodes}
	for n := range g.All() {
		if lack := e.untolerated(change.site, n); lack != "" {
			return "it needs " + lack + ", which the target lacks", nil
		}
		if n.IsHost(graph.QuantizeOp) || n.IsHost(graph.PackOp) {
			return "", change.blame("it reads a quantized value that it has not packed")
		}
		if n.IsHost(graph.InlineOp) && change.branch(n) == nil {
			return "", change.blame("it inlines a subgraph that the root lacks, or that does not stand in for the root")
		}
	}
	return "", nil
}

// anchorSizes ties each size that depends on data to a value that has it, which keeps that value's node alive.
func anchorSizes(change *edit) (string, error) {
	g := &graph.Graph{Nodes: change.nodes}
	g.Inputs = slices.Clone(change.allValues)
	for _, v := range change.old {
		if v != nil {
			g.Inputs[change.valueNumber[v]] = nil
		}
	}
	if !sizes.Anchor(g) {
		return "it needs a size that none of the match's values has", nil
	}
	change.nodes = g.Nodes
	return "", nil
}

// keepsReaderOfResult reports whether a matched node that depends on a further result would stay.
// It comes before the root, and the result's replacement would not.
func (change *edit) keepsReaderOfResult() bool {
	later := slices.DeleteFunc(slices.Clone(change.old[len(change.root.Outputs):]), func(v *graph.Value) bool { return v == nil })
	for i := 0; i < len(later); i++ {
		for _, n := range change.allNodes[1:] {
			if !slices.Contains(n.Inputs, later[i]) {
				continue
			}
			for _, v := range n.Outputs {
				if v != nil && !slices.Contains(later, v) {
					later = append(later, v)
				}
			}
		}
	}
	return slices.ContainsFunc(later, func(v *graph.Value) bool {
		return change.reads(v) || !slices.Contains(change.old, v) && change.isReadOutside(v)
	})
}

// reads reports whether the replacement needs v, at any depth. A subgraph of the root that it inlines may read v too,
// but that counts as a reader outside the match.
func (change *edit) reads(v *graph.Value) bool {
	for n := range (&graph.Graph{Nodes: change.nodes}).All() {
		if slices.Contains(n.Inputs, v) || slices.ContainsFunc(n.Subgraphs, func(sub graph.Subgraph) bool { return slices.Contains(sub.Graph.Outputs, v) }) {
			return true
		}
	}
	return slices.Contains(change.results, v)
}

// branch returns the subgraph that an InlineOp node stands for, or nil.
func (change *edit) branch(n *graph.Node) *graph.Graph {
	for i, sub := range change.root.Subgraphs {
		if int64(i) == n.Attr("subgraph").GetI() && len(sub.Graph.Inputs) == 0 && len(sub.Graph.Outputs) == len(n.Outputs) {
			return sub.Graph
		}
	}
	return nil
}

// inherit passes names and facts on. A new result is the value that it replaces, and a new node is the
// matched node with its operator, if there is one.
func (change *edit) inherit() {
	heirless, replaces := slices.Clone(change.allNodes), make(map[*graph.Value]*graph.Value, len(change.results))
	for i, result := range slices.Backward(change.results) { // one that is given twice is the first that it replaces
		if result != nil {
			replaces[result] = change.old[i]
		}
	}
	for _, n := range slices.Backward(change.nodes) {
		if at := slices.IndexFunc(heirless, n.HasOpOf); at >= 0 {
			old := heirless[at]
			n.Name, n.Proto, n.Origin, n.Metadata, n.Faithful = old.Name, old.Proto, old.Origin, old.Metadata, old.Faithful || n.Faithful
			heirless = slices.Delete(heirless, at, at+1)
		} else {
			change.describe(n, slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return replaces[v] != nil }))
		}
		for _, v := range n.Outputs {
			if old := replaces[v]; old != nil && !n.IsHost(graph.SizesOp) {
				v.Name, v.Source, v.Declared, v.Fact = old.Name, old.Source, old.Declared, old.Fact.Fill(v.Fact, nil)
			} else if first := change.root.Outputs[0]; first != nil && first.Name != "" {
				v.Name = first.Name + "/" + n.Op
			}
		}
	}
}

// describe names a node with a new operator after the root. If it gives a result, it gets the root's notes too.
func (change *edit) describe(n *graph.Node, givesResult bool) {
	root := change.root
	if root.Name != "" {
		n.Name = root.Name + "/" + n.Op
	}
	if root.Proto != nil && givesResult {
		n.Proto, n.Metadata = &onnx.NodeProto{DocString: root.Proto.DocString}, root.Metadata
		n.Proto.ProtoReflect().SetUnknown(root.Proto.ProtoReflect().GetUnknown()) // where the reader leaves metadata_props
	}
}

// commit edits the graph, and returns the nodes to list.
func (change *edit) commit() (nodes []*graph.Node) {
	g := change.root.Graph()
	for _, n := range change.measuring {
		n.BecomeSizes()
	}
	for _, n := range change.nodes {
		if g.Attach(n); !n.IsHost(graph.InlineOp) {
			nodes = append(nodes, n)
		} else {
			nodes = append(nodes, g.Absorb(change.branch(n))...)
		}
	}
	// Until every use has moved, this keeps the results alive, and follows them where one is replaced in turn.
	holder := &graph.Node{Inputs: change.results}
	g.Attach(holder)
	for _, n := range change.nodes {
		if n.IsHost(graph.InlineOp) {
			for i, v := range n.Outputs {
				v.ReplaceWith(change.branch(n).Outputs[i])
			}
		}
	}
	for i, old := range change.old {
		if holder.Inputs[i] != nil {
			old.ReplaceWith(holder.Inputs[i])
		}
	}
	holder.RemoveIfDead()
	return nodes
}
