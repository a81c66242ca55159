// Package fold computes the results of nodes whose inputs are constant, as lazy tensors. It knows no operator: it asks
// the node's shape rule for a recipe of weight kernels, and applies that.
package fold

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// maxSent is the size of the largest constant that a rule may read. A larger one is a weight, and never crosses.
	maxSent = 1 << 20
	// maxBatch bounds the nodes in one question.
	maxBatch = 1024
)

// Evaluator serves one model.
type Evaluator struct {
	session *registry.Session
	opsets  map[string]int
	recipes map[question]*wire.Recipe
	// masks marks the undefined elements of the tensors that have any.
	masks map[*weights.Tensor]*weights.Tensor
}

// A question is an encoded wire.FoldNode for a rule.
type question struct {
	rule *registry.Rule
	node string
}

// New returns an evaluator for nodes of these versions.
func New(s *registry.Session, opsets map[string]int) *Evaluator {
	return &Evaluator{session: s, opsets: opsets, recipes: map[question]*wire.Recipe{}, masks: map[*weights.Tensor]*weights.Tensor{}}
}

// Prepare gets the recipes for nodes whose inputs may become constant, in one call to each plugin.
func (e *Evaluator) Prepare(ctx context.Context, nodes []*graph.Node) error {
	open := map[string][]question{}
	for _, n := range nodes {
		if q, _ := e.question(n, false); q.rule != nil && e.recipes[q] == nil {
			e.recipes[q], open[q.rule.Plugin] = &wire.Recipe{}, append(open[q.rule.Plugin], q)
		}
	}
	for _, questions := range open {
		for batch := range slices.Chunk(questions, maxBatch) {
			recipes, err := e.ask(ctx, batch...)
			for i, q := range batch {
				if e.recipes[q] = nil; err == nil { // otherwise Evaluate finds the node that is to blame
					e.recipes[q] = recipes[i]
				}
			}
		}
	}
	return ctx.Err()
}

// Evaluate returns the results of a node whose inputs all have Data, or nil if it cannot compute them.
func (e *Evaluator) Evaluate(ctx context.Context, n *graph.Node) ([]*weights.Tensor, error) {
	for _, withData := range []bool{false, true} {
		q, err := e.question(n, withData)
		if q.rule == nil || err != nil {
			return nil, err
		}
		recipe := e.recipes[q]
		if recipe == nil {
			recipes, err := e.ask(ctx, q)
			if err != nil {
				return nil, err
			} else if recipe = recipes[0]; !withData {
				e.recipes[q] = recipe
			}
		}
		if recipe.GetAsks() {
			continue
		}
		results, bug, err := e.apply(recipe, n)
		if bug != "" {
			return nil, diag.Errorf("the shape rule for %s of plugin %s is at fault", n.QualifiedOp(), q.rule.Plugin).
				Detailf("when folding %s", n).Detailf("%s", bug).Tryf("report this to the author of plugin %s, or disable the plugin", q.rule.Plugin)
		}
		return results, err
	}
	return nil, nil
}

// question has no rule if the operator has no pure one. Without data it leaves out the elements of floats,
// so that layers which differ only in their weights ask the same.
func (e *Evaluator) question(n *graph.Node, withData bool) (q question, err error) {
	rules, err := e.session.Candidates(wire.RuleKind_RULE_KIND_SHAPE, n.QualifiedOp())
	at := slices.IndexFunc(rules, func(r *registry.Rule) bool { return r.GetPure() && e.session.Enabled(r) })
	if at < 0 || len(n.Subgraphs) > 0 || slices.Contains(n.Outputs, nil) {
		return q, err
	}
	node := &wire.FoldNode{Form: infer.Form(n, rules[at], e.opsets[n.Domain]), Data: map[int32][]byte{}}
	for i, v := range n.Inputs {
		var told *fact.Fact
		if v != nil {
			told = &fact.Fact{Kind: v.Fact.Kind, Type: v.Fact.Type, Ranked: v.Fact.Ranked, Dims: v.Fact.Dims, Ints: v.Fact.Ints}
		}
		if v != nil && withData && v.Data.Size() <= maxSent && !e.HasUndefined(v.Data) {
			if node.Data[int32(i)], err = v.Data.Bytes(); err != nil {
				return q, err
			}
			told.Reals = v.Fact.Reals
		}
		node.Inputs = append(node.Inputs, wire.EncodeFact(told))
	}
	encoded, err := proto.Marshal(node)
	return question{rules[at], string(encoded)}, err
}

// ask takes questions for one plugin.
func (e *Evaluator) ask(ctx context.Context, questions ...question) ([]*wire.Recipe, error) {
	fold := &wire.FoldQuestion{}
	for _, q := range questions {
		fold.Nodes = append(fold.Nodes, []byte(q.node))
	}
	answer, err := e.session.Ask(ctx, questions[0].rule, &wire.Question{Kind: &wire.Question_Fold{Fold: fold}})
	if answer.GetFold() == nil { // the plugin folds nothing
		return slices.Repeat([]*wire.Recipe{{}}, len(questions)), err
	}
	return answer.GetFold().GetRecipes(), nil
}
