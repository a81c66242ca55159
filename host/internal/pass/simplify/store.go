package simplify

import (
	"cmp"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
)

// This file is the phase that decides how weights are stored. It comes after the others, which want plain constants.

// storing is the state of that phase.
type storing struct {
	// refused tells why each node is left that a rule wanted to take.
	refused map[*graph.Node][]string
}

// store has rules read each tied weight from one copy, and narrow the weights if the target says so.
func (p *simplifier) store() error {
	if p.Narrower == nil {
		return nil
	}
	format := p.session.Target().Weights
	if err := checkFormat(p.session); err != nil {
		return err
	}
	ties, err := p.tie()
	if err != nil || format == "" && len(ties) == 0 && !p.hasQuantized() {
		return err
	}
	rules, err := p.rulesOf(rewrite.Store)
	if err != nil {
		return err
	}
	for op, list := range rules {
		rules[op] = slices.DeleteFunc(list, func(r *registry.Rule) bool { return r.GetFormat() != "" && r.GetFormat() != format })
	}
	p.storing = &storing{refused: map[*graph.Node][]string{}}
	if _, err := p.phase(rules); err != nil {
		return err
	}
	if p.untie(ties) && format != "" {
		if _, err := p.phase(rules); err != nil {
			return err
		}
	}
	if format != "" && p.Only == nil {
		err = p.refuseUnstored(format)
	}
	if p.storing = nil; err == nil {
		p.hoistDequantizing()
		_, err = p.phase(nil) // the readers of one weight have each built the nodes that widen it
	}
	return err
}

// hoistDequantizing moves the DequantizeLinear of each packed weight into the main graph. ONNX Runtime fails to load
// a subgraph that has one before a product, if the weight is stored outside that subgraph.
func (p *simplifier) hoistDequantizing() {
	main := p.model.Graph
	var hoisted []*graph.Node
	for n := range main.All() {
		if n.Graph() != main && n.QualifiedOp() == "DequantizeLinear" && !slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return !p.isPacked(v) }) {
			hoisted = append(hoisted, n)
		}
	}
	for i, n := range hoisted {
		widened := &graph.Value{Fact: n.Outputs[0].Fact}
		hoisted[i] = &graph.Node{Op: n.Op, Attrs: n.Attrs, Inputs: slices.Clone(n.Inputs), Outputs: []*graph.Value{widened}, Origin: n.Origin}
		main.Attach(hoisted[i])
		n.Outputs[0].ReplaceWith(widened)
	}
	main.Nodes = append(hoisted, main.Nodes...)
	main.DropRemoved()
}

// hasQuantized reports whether the model came with integer weights, which a rule may pack.
func (p *simplifier) hasQuantized() bool {
	for n := range p.model.Graph.All() {
		if slices.ContainsFunc(n.Inputs, isQuantized) {
			return true
		}
	}
	return false
}

// checkFormat refuses a format of weights that no rule stores.
func checkFormat(s *registry.Session) error {
	format := s.Target().Weights
	if format == "" {
		return nil
	}
	rules, err := s.Rules()
	if err != nil {
		return err
	}
	var known []string
	for _, r := range rules {
		if r.GetFormat() != "" && !slices.Contains(known, r.GetFormat()) {
			known = append(known, r.GetFormat())
		}
	}
	if slices.Sort(known); slices.Contains(known, format) {
		return nil
	}
	return diag.Errorf("no plugin stores weights as %q%s", format, diag.Suggest(format, known)).Tryf("one of %s", strings.Join(known, ", "))
}

// ReportWeights tells what the weights of a model that has been written have lost, or warns that none was narrowed.
func ReportWeights(s *registry.Session, narrower *weights.Narrower) (*weights.Report, diag.List) {
	report := narrower.Report()
	if format := s.Target().Weights; report == nil && format != "" {
		return nil, diag.List{diag.Warningf("no weight was stored as %s", format).Detailf("the model has no large constant of wider floats that a layer reads")}
	}
	return report, nil
}

// storeAt is the step that improve takes in this phase.
func (p *simplifier) storeAt(n *graph.Node) (successors []*graph.Node, replaced bool, err error) {
	// In an export, a constant without a name is a table that a rule has built, such as that of a Fourier transform.
	isTable := func(v *graph.Value) bool {
		return v != nil && v.Data != nil && v.Name == "" && v.Data.Size() > smallSize
	}
	if !p.FromFile && slices.ContainsFunc(n.Inputs, isTable) {
		return nil, false, nil
	}
	successors, replaced, p.storing.refused[n], err = p.engine.Try(p.rules, n)
	return successors, replaced, err
}

func (p *simplifier) refuseUnstored(format string) error {
	var places, causes []string
	count := 0
	for n := range p.model.Graph.All() {
		if reasons := p.storing.refused[n]; len(reasons) > 0 {
			if count++; count <= 2 {
				places = diag.AppendNew(maxListed, places, rewrite.Place(n))
			}
			causes = diag.AppendNew(maxListed, causes, reasons...)
		}
	}
	if count == 0 {
		return nil
	}
	d := diag.Errorf("cannot store the weights as %s at opset %d", format, p.model.Opsets[""])
	d.Details, d.Count = slices.Concat(places, causes), count
	return d.Tryf("another opset, target or format of weights")
}

// narrow computes the steps of a rule that quantize and pack. The host has checked their operands.
func (p *simplifier) narrow(n *graph.Node) ([]*graph.Value, error) {
	if p.storing == nil {
		return nil, nil
	}
	source, number := n.Inputs[0], func(name string) int64 { return n.Attr(name).GetI() }
	name, typ := cmp.Or(source.Name, "without a name"), n.Outputs[0].Fact.Type
	for strings.HasSuffix(name, transposedSuffix) {
		name = strings.TrimSuffix(name, transposedSuffix)
	}
	results := []*weights.Tensor{source.Data}
	switch {
	case n.IsHost(graph.QuantizeOp):
		q := p.Narrower.Quantize(name, source.Data, weights.Grid{
			Bits: int(number("bits")), Axis: int(number("axis")), Block: number("block"), Symmetric: number("symmetric") != 0,
			Balanced: number("balanced") != 0, Levels: typ, Scales: n.Outputs[1].Fact.Type,
		})
		if gains := n.Input(1); gains != nil {
			if err := q.Weigh(gains.Data); err != nil {
				return nil, err
			}
		}
		results = []*weights.Tensor{q.Levels, q.Scales, q.Zeros, q.Factors}
	case number("bits") == 4:
		results[0] = source.Data.Nibbles(typ)
	case typ == dtype.Float16 && source.Data.Type() != typ:
		results[0] = p.Narrower.Halve(name, source.Data)
	}
	values, err := p.derive(n, results)
	if err == nil && n.IsHost(graph.PackOp) {
		p.notesOn(values[0]).packed = true
	}
	return values, err
}

func (p *simplifier) isPacked(v *graph.Value) bool { return p.notes[v] != nil && p.notes[v].packed }
