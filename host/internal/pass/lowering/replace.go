package lowering

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// A rewrite rule builds as a lowering rule does, so its answer becomes a fragment in the same way.

// Replacer makes the nodes that replace the matches in one model.
type Replacer struct{ top *scope }

// NewReplacer returns a Replacer that adds to m.Opsets the domains that replacements use.
func NewReplacer(s *registry.Session, m *graph.Model, strict bool) *Replacer {
	l := &lowerer{session: s, engine: infer.New(s, infer.Options{}), strict: strict, fragments: map[string]*pending{}}
	top := l.newScope(m.Opsets[""], sym.FreshMark+"w")
	top.opsets = m.Opsets
	return &Replacer{top}
}

// Question is one match of a rewrite rule.
type Question struct {
	// Key is equal for equal questions.
	Key   string
	Rule  *registry.Rule
	Match *wire.Match
	// Values gives the facts of the match's values. Replaced lists those that the answer replaces, with -1 for none.
	Values   []*fact.Fact
	Replaced []int32
	// Excluded lists what the PyTorch calls in the answer must do without, as target.Rejects names it.
	Excluded []string
}

// NoReason is Replacement.Declined for a rule that gave none, as one does that is plainly not for the case.
const NoReason = "it does not apply"

// Replacement is a rule's answer.
type Replacement struct {
	*fragment
	// Declined is the rule's reason, if it has left the match as it is.
	Declined string
}

// Build asks a rewrite rule. It is safe for concurrent use. An error is the rule's fault, or ends the job.
func (r *Replacer) Build(ctx context.Context, q Question) (*Replacement, error) {
	results := len(q.Replaced) + len(q.Match.GetReplaceable())
	asked := &request{opset: r.top.opset, call: &wire.Call{Results: int32(results)}, inputs: q.Values, rewrite: &q, excluded: q.Excluded}
	f, err := r.top.build(ctx, asked, q.Rule, prefixOf([]byte(q.Key)))
	_, refused := errors.AsType[*refusal](err)
	switch blamed, faulted := errors.AsType[*fault](err); {
	case refused, faulted && blamed.invalid: // a node that cannot run may lie in a branch that is never taken
		return &Replacement{Declined: cmp.Or(err.Error(), NoReason)}, nil
	case faulted:
		return nil, errors.New(blamed.cause)
	case err != nil:
		return nil, err
	case len(f.guards) > 0:
		return &Replacement{Declined: "its answer holds only under a guard"}, nil
	}
	return &Replacement{fragment: f}, nil
}

// Splice returns new nodes, which are in no graph yet, and their results. It fails if they need a version of a domain
// other than the model's.
func (r *Replacer) Splice(with *Replacement, values []*graph.Value, origin *graph.Origin) (nodes []*graph.Node, results []*graph.Value, err error) {
	r.top.nodes = nil
	results, err = r.top.splice(with.fragment, values, origin)
	return r.top.nodes, results, err
}

// addMarker adds a step that only a rewrite rule may take. It stays in the fragment as a node for the host to act on.
func (a *assembly) addMarker(step *wire.Step, inputs []*graph.Value) ([]*graph.Value, error) {
	q := a.request.rewrite
	n := &graph.Node{Domain: graph.HostDomain, Inputs: inputs}
	switch kind := step.GetKind().(type) {
	case *wire.Step_Fold:
		n.Op, n.Attrs = graph.FoldOp, []*onnx.AttributeProto{onnx.Attr("part", kind.Fold.GetPart())}
	case *wire.Step_Require:
		n.Op = graph.RequireOp
	case *wire.Step_Inline:
		n.Op, n.Attrs = graph.InlineOp, []*onnx.AttributeProto{onnx.Attr("subgraph", kind.Inline)}
		for _, id := range q.Match.GetNodes()[0].GetOutputs() {
			n.Outputs = append(n.Outputs, &graph.Value{Fact: &fact.Fact{}})
			if id >= 0 {
				n.Outputs[len(n.Outputs)-1].Fact = q.Values[id]
			}
		}
	}
	if len(a.open) > 0 || n.Op != graph.InlineOp && n.Input(0) == nil || n.Op == graph.InlineOp && slices.ContainsFunc(a.nodes, isInline) {
		return nil, errors.New("it folds or requires no value, does so in a subgraph, or inlines twice")
	}
	a.nodes = append(a.nodes, n)
	return n.Outputs, nil
}

func isInline(n *graph.Node) bool { return n.IsHost(graph.InlineOp) }
