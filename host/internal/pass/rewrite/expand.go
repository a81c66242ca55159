package rewrite

import (
	"context"
	"maps"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
)

// Expand is Try for a node that the target cannot run. It prefers a replacement that the target can run. Failing that,
// it takes one that has to be expanded in turn.
func (e *Engine) Expand(rules Rules, n *graph.Node) (nodes []*graph.Node, replaced bool, reasons []string, err error) {
	for _, tolerant := range []bool{false, true} {
		if nodes, replaced, reasons, err = e.try(rules, n, tolerant); replaced || err != nil {
			break
		}
	}
	return nodes, replaced, reasons, err
}

// excluded lists what an expansion of n must not lead back to: that which the target lacks for n, and for the nodes
// that n was expanded from. Without that, Less and Greater would replace each other for ever.
func (e *Engine) excluded(n *graph.Node) []string {
	lacks := []string{e.objection(n)}
	for g := e.history[n]; g != nil; g = g.before {
		lacks = append(lacks, g.objection)
	}
	return slices.DeleteFunc(lacks, func(lack string) bool { return lack == "" })
}

// objection passes over the ranks and types of a node of another opset, which are fitted once it has been respelled.
func (e *Engine) objection(n *graph.Node) string {
	if n.Version != 0 {
		return e.rejects(n)
	}
	return e.session.Target().Objection(n, e.model.Opsets[""])
}

func (e *Engine) rejects(n *graph.Node) string {
	return e.session.Target().Rejects(n, e.model.Opsets[""])
}

// untolerated names what the target lacks for a node of a replacement, unless the replacement may have the node.
// Only an expansion is held to the target's ranks and types, since those are fitted last.
func (e *Engine) untolerated(at *site, n *graph.Node) string {
	if at.rule.GetKind() == Expand {
		if lack := e.objection(n); !at.tolerant || slices.Contains(at.excluded, lack) {
			return lack
		}
	} else if lack := e.rejects(n); lack != "" && !slices.ContainsFunc(at.allNodes, func(old *graph.Node) bool { return e.rejects(old) == lack }) {
		return lack // otherwise the model is no worse for it
	}
	return ""
}

// LowestOpset returns the first later opset at which a node of another opset can be written, or 0.
func (e *Engine) LowestOpset(ctx context.Context, n *graph.Node) int {
	own := schema.ONNX(n.Domain, n.Op, e.versionOf(n))
	for opset := e.model.Opsets[""] + 1; opset <= onnx.LatestOpset; opset++ {
		if n.Domain == "" && own != nil && own == schema.ONNX("", n.Op, opset) && e.session.Target().Objection(n, opset) == "" {
			return opset
		}
		later := &graph.Model{Graph: e.model.Graph, Opsets: maps.Clone(e.model.Opsets)}
		later.Opsets[""] = opset
		if New(e.session, later, e.fold, false).canExpand(ctx, n, e.versionOf(n)) {
			return opset
		}
	}
	return 0
}

// canExpand reports whether a rule replaces n, as of that version, by nodes that the target has.
func (e *Engine) canExpand(ctx context.Context, n *graph.Node, version int) bool {
	defer func(was int) { n.Version = was }(n.Version)
	n.Version = version
	lacked := func(n *graph.Node) bool { return e.objection(n) != "" }
	rules, _ := e.session.Rewrites(Expand, e.model.Opsets[""]) // a tie leaves no rules
	for _, rule := range Index(rules)[n.QualifiedOp()] {
		for _, m := range e.matcher.matches(rule.GetPattern(), n) {
			a := e.answerAt(newSite(rule, m))
			if _, err := e.Ask(ctx); err == nil && a.Declined == "" && !slices.ContainsFunc(slices.Collect(a.All()), lacked) {
				return true
			}
		}
	}
	return false
}
