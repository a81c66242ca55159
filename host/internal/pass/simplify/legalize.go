package simplify

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
)

// This file replaces the nodes that the target cannot run: those of another opset, and those that it objects to.

// maxLegalizations bounds how often expanding takes turns with simplifying, and then with computing sizes.
const maxLegalizations = 4

// changeOpset gives m another opset. Each node that would mean something else there keeps its own as its Version.
func changeOpset(m *graph.Model, opset int) {
	own := m.Opsets[""]
	for n := range m.Graph.All() {
		from := schema.ONNX(n.Domain, n.Op, own)
		deprecated := from == nil && schema.FirstOpset(n.Domain, n.Op) != 0
		if n.Domain == "" && (deprecated || from != schema.ONNX("", n.Op, opset)) {
			n.Version = own
		}
	}
	m.Opsets[""] = opset
}

// isIllegal reports whether n is to be expanded.
func (p *simplifier) isIllegal(n *graph.Node) bool {
	return n.Version != 0 || p.session.Target().Objection(n, p.model.Opsets[""]) != ""
}

// isRejected is isIllegal but for ranks and types. Fitting those puts nodes around each, which cancel only later.
func (p *simplifier) isRejected(n *graph.Node) bool {
	return n.Version != 0 || p.session.Target().Rejects(n, p.model.Opsets[""]) != ""
}

// willBeIllegal is isRejected for the opset that the model is to end at. Such a node is folded at any cost.
func (p *simplifier) willBeIllegal(n *graph.Node) bool {
	return p.isRejected(n) || p.Opset != 0 && n.Domain == "" && schema.ONNX("", n.Op, p.Opset) == nil
}

func (p *simplifier) illegalNodes() (nodes []*graph.Node) {
	if !p.changedOpset && !p.session.Target().Restricts() {
		return nil
	}
	for n := range p.model.Graph.All() {
		if p.isIllegal(n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// expandAll expands the illegal nodes for as long as rules can, and fails if a rejected one is left.
func (p *simplifier) expandAll() error {
	_, err := p.expandAny()
	return err
}

// expandAny is expandAll that reports whether anything changed.
func (p *simplifier) expandAny() (changed bool, err error) {
	if len(p.illegalNodes()) == 0 {
		return false, nil
	}
	rules, err := p.rulesOf(rewrite.Expand)
	if err != nil {
		return false, err
	}
	p.expanding = true
	defer func() { p.expanding = false }()
	if changed, err = p.phase(rules); err != nil || p.Only != nil {
		return changed, err
	}
	return changed, p.report(slices.DeleteFunc(p.illegalNodes(), func(n *graph.Node) bool { return !p.isRejected(n) }))
}

// expandAndSimplify repeats both, since a simpler node may be one to expand, and what is put around that has to cancel.
func (p *simplifier) expandAndSimplify() error {
	for round := range maxLegalizations {
		changed, err := p.expandAny()
		if err != nil || round > 0 && !changed {
			return err
		}
		if err := p.simplifyAndFuse(); err != nil || p.Only != nil {
			return err
		}
	}
	return nil
}

// legalize expands and simplifies until every node is legal, those that compute sizes among them.
func (p *simplifier) legalize() error {
	for round := 0; p.Legalize && round < maxLegalizations && len(p.illegalNodes()) > 0; round++ {
		expand := p.expandAndSimplify
		if round > 0 {
			expand = p.expandAll // simplifying would turn the nodes that compute sizes back into sizes
		}
		if err := runAll(expand, p.computeSizes); err != nil || p.Only != nil {
			return err
		}
	}
	return nil
}

// unshareConstants undoes the merging of equal constants, but for weights. It leaves the graph's links out of date.
func (p *simplifier) unshareConstants() {
	read := map[*graph.Value]bool{}
	for n := range p.model.Graph.All() {
		for i, v := range n.Inputs {
			if read[v] {
				n.Inputs[i] = &graph.Value{Name: v.Name, Fact: v.Fact, Data: v.Data}
			} else if v != nil && v.Data != nil && v.Data.Size() <= maxLight {
				read[v] = true
			}
		}
	}
}

// expand is the step that improve takes at an illegal node.
func (p *simplifier) expand(n *graph.Node) (successors []*graph.Node, replaced bool, err error) {
	if n.Version != 0 && (len(n.Subgraphs) > 0 || n.Pinned || definesOutput(n)) {
		// A rule cannot build these anew.
		if reason := p.changeOfForm(n); reason != "" {
			p.reasons[n] = []string{reason}
			return nil, false, nil
		}
		n.Version = 0
	}
	if p.isIllegal(n) && !n.Opaque() && !definesOutput(n) {
		successors, replaced, p.reasons[n], err = p.engine.Expand(p.rules, n)
	}
	return successors, replaced, err
}

// changeOfForm says why n cannot stay as it is at the model's opset, if it cannot.
func (p *simplifier) changeOfForm(n *graph.Node) string {
	const negativeAxesSince = 11
	opset := p.model.Opsets[""]
	if err := lowering.CheckNode(n, opset); err != nil {
		return err.Error()
	}
	from, to := schema.ONNX("", n.Op, n.Version), schema.ONNX("", n.Op, opset)
	if from == nil || len(from.Inputs) != len(to.Inputs) {
		return "its inputs have another meaning there"
	}
	negative := func(a *onnx.AttributeProto) bool { return slices.Min(append([]int64{0}, a.GetInts()...)) < 0 }
	if opset < negativeAxesSince && slices.ContainsFunc(n.Attrs, negative) {
		return "axes count from the end only from opset 11"
	}
	return ""
}
