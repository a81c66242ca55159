package trial

import (
	"context"
	"errors"
	"slices"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/pass/simplify"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
)

// Rewrite is what one rewrite rule did with the places where its pattern matched.
type Rewrite struct {
	Plugin string `json:"plugin"`
	Rule   string `json:"rule"`
	// Applied counts the matches that it replaced. If that is 0, Declined is its reason.
	Applied  int    `json:"applied,omitempty"`
	Declined string `json:"declined,omitempty"`
}

// rewriteGraph simplifies a graph as convert would.
func rewriteGraph(ctx context.Context, s *registry.Session, calls []*calltext.Call, o Options) (*Result, error) {
	if o.Opset < 1 || o.Opset > onnx.LatestOpset {
		return nil, diag.Errorf("the opset is %d, and must be from 1 to %d", o.Opset, onnx.LatestOpset)
	}
	only, err := ruleOnTrial(s, o)
	if err != nil {
		return nil, err
	}
	expands := only != nil && only.GetKind() == rewrite.Expand
	if expands {
		s.Aim(s.Target().Forbidding(only.Roots()))
	}
	var narrower *weights.Narrower
	if only != nil && only.GetKind() == rewrite.Store {
		storing := *s.Target()
		storing.Weights, narrower = only.GetFormat(), weights.NewNarrower()
		s.Aim(&storing)
	}
	m, err := Model(ctx, s, calls, o.Opset)
	if err != nil {
		return nil, err
	}
	result := &Result{Opset: o.Opset, Graph: true}
	_, err = simplify.Run(ctx, s, m, simplify.Options{FromFile: true, Legalize: expands, Strict: true, Only: only, Narrower: narrower, Watch: result.note})
	if _, fault := errors.AsType[rewrite.Fault](err); fault {
		return nil, FaultError{err}
	} else if err != nil {
		return nil, err
	}
	if only != nil {
		result.Plugin, result.Rule = only.Plugin, only.GetOp()
		if len(result.RewritesOf(only)) == 0 {
			result.note(only, "its pattern does not match")
		}
	}
	for n := range m.Graph.All() {
		traits, _ := s.Traits(n.QualifiedOp()) // the plugins have loaded
		result.Incomplete = result.Incomplete || !traits.Known
	}
	shortenNames(m.Graph)
	result.Results = describeValues(m.Graph.Outputs)
	result.Nodes, err = describeNodes(m.Graph)
	return result, err
}

// ruleOnTrial returns the one rewrite rule to ask, or nil for all.
func ruleOnTrial(s *registry.Session, o Options) (*registry.Rule, error) {
	if o.Rule != nil || o.Rewrite == "" {
		return o.Rule, nil
	}
	for _, kind := range rewrite.Kinds() {
		if rules, err := s.Ranked(kind, o.Rewrite, o.Opset); err != nil {
			return nil, err
		} else if len(rules) > 0 {
			return rules[0], nil
		}
	}
	return nil, diag.Errorf("no rewrite rule named %s is asked at opset %d", o.Rewrite, o.Opset).
		Tryf("opdock ops %s, which tells the opset and the setting that it needs", o.Rewrite)
}

// note counts an applied rule, or lists a reason for declining once.
func (r *Result) note(rule *registry.Rule, declined string) {
	at := slices.IndexFunc(r.Rewrites, func(w Rewrite) bool {
		return w.Plugin == rule.Plugin && w.Rule == rule.GetOp() && w.Declined == declined
	})
	if at < 0 {
		at, r.Rewrites = len(r.Rewrites), append(r.Rewrites, Rewrite{Plugin: rule.Plugin, Rule: rule.GetOp(), Declined: declined})
	}
	if declined == "" {
		r.Rewrites[at].Applied++
	}
}

// RewritesOf returns what one rule did.
func (r *Result) RewritesOf(rule *registry.Rule) []Rewrite {
	return slices.DeleteFunc(slices.Clone(r.Rewrites), func(w Rewrite) bool { return w.Plugin != rule.Plugin || w.Rule != rule.GetOp() })
}
