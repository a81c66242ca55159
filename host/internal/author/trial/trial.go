// Package trial puts one call, written as text, through the stages that a model goes through:
// a PyTorch call through those of an export, an ONNX node through inference, and a graph through the rewrite rules.
package trial

import (
	"cmp"
	"context"
	"strings"
	"unicode"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

// Options is one call to try.
type Options struct {
	Call string `json:"call"`
	// Opset is the target. 0 stands for the configured default.
	Opset int `json:"opset,omitempty"`
	// Settings takes effect through the session.
	Settings registry.Settings `json:"settings,omitempty"`
	// Rewrite, if set, names the rewrite rule on trial. Even a lone node is then a graph to rewrite.
	Rewrite string `json:"rule,omitempty"`
	// Rule, if set, is the rule on trial: no other of its kind is asked for the call itself.
	Rule *registry.Rule `json:"-"`
}

// Result is what the call became.
type Result struct {
	Opset int `json:"opset"`
	// Plugin and Rule name the rule that answered.
	Plugin string `json:"plugin"`
	Rule   string `json:"rule"`
	// Graph is set if a graph was rewritten, and Rewrites tells by which rules.
	Graph    bool      `json:"graph,omitempty"`
	Rewrites []Rewrite `json:"rewrites,omitempty"`
	// Nodes is empty for an ONNX node.
	Nodes   []Node  `json:"nodes"`
	Results []Value `json:"results"`
	// Guards are the conditions under which the rules' answer holds.
	Guards []string `json:"guards,omitempty"`
	// Incomplete is set if the element type or the rank of a lowered result was not found,
	// or if a rewrite left an operator without a shape rule.
	Incomplete bool `json:"-"`
}

// FaultError marks a failure for which a plugin is to blame, and not the call or the opset.
type FaultError struct{ error }

func (e FaultError) Unwrap() error { return e.error }

// Run tries one call. A rule must read or ignore even the arguments that are left to their defaults.
func Run(ctx context.Context, s *registry.Session, o Options) (*Result, error) {
	o.Opset = cmp.Or(o.Opset, s.DefaultOpset())
	calls, err := calltext.Parse(o.Call)
	if err != nil {
		return nil, err
	}
	if calltext.IsGraph(calls) || o.Rewrite != "" || o.Rule != nil && o.Rule.IsRewrite() {
		return rewriteGraph(ctx, s, calls, o)
	}
	if problem := target.CheckOpset(o.Opset); problem != "" {
		return nil, diag.Errorf("the opset %s", problem)
	}
	call := calls[0]
	rules, err := s.Candidates(wire.RuleKind_RULE_KIND_LOWER, WithOverload(call.Op))
	if err != nil {
		return nil, err
	}
	if o.Rule != nil && o.Rule.GetKind() == wire.RuleKind_RULE_KIND_SHAPE || len(rules) == 0 && isONNX(s, call.Op) {
		return inferNode(ctx, s, call, o.Opset)
	}
	return lowerCall(ctx, s, call, rules, o)
}

// WithOverload spells out the default overload of a PyTorch operator.
func WithOverload(op string) string {
	if registry.WithoutOverload(op) == op {
		return op + ".default"
	}
	return op
}

// isONNX tells the kind of an operator that has no lowering rule.
func isONNX(s *registry.Session, op string) bool {
	rules, _ := s.Candidates(wire.RuleKind_RULE_KIND_SHAPE, op)
	_, name, qualified := strings.Cut(op, "::")
	return len(rules) > 0 || !qualified || strings.IndexFunc(name, unicode.IsUpper) == 0
}
