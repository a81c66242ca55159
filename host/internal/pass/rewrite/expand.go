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
// it takes one that has to be expanded in turn. It returns the rules' reasons if it leaves the node.
func (e *Engine) Expand(rules Rules, n *graph.Node) (nodes []*graph.Node, replaced bool, reasons []string, err error) {
	for _, tolerant := range []bool{false, true} {
		if nodes, replaced, reasons, err = e.try(rules, n, tolerant); replaced || err != nil {
			break
		}
	}
	return nodes, replaced, reasons, err
}

// excluded lists the operators that an expansion of n must not lead back to: those that the target lacks, among
// n's own and those that n was expanded from. Without that, Less and Greater would replace each other for ever.
func (e *Engine) excluded(n *graph.Node) []string {
	ops := []string{n.QualifiedOp()}
	for g := e.history[n]; g != nil; g = g.before {
		if g.rule.GetKind() == Expand {
			ops = append(ops, g.op)
		}
	}
	return slices.DeleteFunc(ops, func(op string) bool { return !e.lacks(op) })
}

func (e *Engine) lacks(op string) bool { return e.session.Target().Lacks(op, e.model.Opsets[""]) }

// LowestOpset returns the first later opset at which a node of another opset can be written, or 0.
func (e *Engine) LowestOpset(ctx context.Context, n *graph.Node) int {
	own := schema.ONNX(n.Domain, n.Op, e.versionOf(n))
	for opset := e.model.Opsets[""] + 1; opset <= onnx.LatestOpset; opset++ {
		if n.Domain == "" && own != nil && own == schema.ONNX("", n.Op, opset) && !e.session.Target().Lacks(n.Op, opset) {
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
	rules, _ := e.session.Rewrites(Expand, e.model.Opsets[""]) // a tie leaves no rules
	for _, rule := range Index(rules)[n.QualifiedOp()] {
		for _, m := range e.matcher.matches(rule.GetPattern(), n) {
			a := e.answerAt(newSite(rule, m))
			if _, err := e.Ask(ctx); err == nil && a.Declined == "" && !slices.ContainsFunc(a.Operators(), e.lacks) {
				return true
			}
		}
	}
	return false
}
