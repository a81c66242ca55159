package registry

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/wire"
)

const anyOpset = math.MaxInt32

type lookup struct {
	ruleKey
	opset int
}

type ranking struct {
	rules []*Rule
	err   error
}

// Lowering returns the rules for a PyTorch operator, given with its overload, in the order to ask them.
// The caller must not change the slice. The error is a tie, or the plugins' failure to load.
func (s *Session) Lowering(op string, opset int) ([]*Rule, error) {
	return s.Ranked(wire.RuleKind_RULE_KIND_LOWER, op, opset)
}

// View returns the winning view rule of a PyTorch operator, or nil.
func (s *Session) View(op string) (*Rule, error) { return s.winner(wire.RuleKind_RULE_KIND_VIEW, op) }

// Shape returns the winning shape rule of an ONNX operator, or nil.
func (s *Session) Shape(qualifiedOp string) (*Rule, error) {
	return s.winner(wire.RuleKind_RULE_KIND_SHAPE, qualifiedOp)
}

func (s *Session) winner(kind wire.RuleKind, op string) (*Rule, error) {
	rules, err := s.Ranked(kind, op, anyOpset)
	if len(rules) == 0 {
		return nil, err
	}
	return rules[0], nil
}

// Ranked returns the rules of a kind that are eligible for an operator, best first.
// The opset counts only for lowering rules and rewrite rules.
func (s *Session) Ranked(kind wire.RuleKind, op string, opset int) ([]*Rule, error) {
	key := lookup{ruleKey{kind, op}, opset}
	cached, ok := s.lookups.Load(key)
	if !ok {
		rules, err := s.rank(key)
		cached, _ = s.lookups.LoadOrStore(key, &ranking{rules, err})
	}
	r := cached.(*ranking)
	return r.rules, r.err
}

func (s *Session) rank(key lookup) ([]*Rule, error) {
	rules, err := s.Candidates(key.kind, key.op)
	if err != nil {
		return nil, err
	}
	// Rules of these kinds depend on the opset, and the next is asked if one declines.
	inTurn := key.kind == wire.RuleKind_RULE_KIND_LOWER || isRewrite(key.kind)
	rules = slices.DeleteFunc(rules, func(r *Rule) bool { return inTurn && int(r.GetSince()) > key.opset || !s.Enabled(r) })
	for i := 1; i < len(rules); i++ {
		a, b := rules[i-1], rules[i]
		switch equal := compareStanding(a, b) == 0; {
		case equal && a.Plugin != b.Plugin:
			return nil, diag.Errorf("the plugins %s and %s tie for %s", a.Plugin, b.Plugin, key.op).
				Detailf("both have a rule for it at priority %d, and neither is for a newer opset", a.Priority).
				Tryf("set a higher priority under [plugins.%s] or [plugins.%s], or disable one", a.Plugin, b.Plugin)
		case !equal && !inTurn:
			return rules, nil // only the winner is ever asked, so a tie further down decides nothing
		}
	}
	return slices.Clip(rules), nil
}

// Candidates returns every rule of a kind for an operator, best first, whatever opset or setting it needs.
func (s *Session) Candidates(kind wire.RuleKind, op string) ([]*Rule, error) {
	if err := s.snapshot.wait(); err != nil {
		return nil, err
	}
	rules := slices.Clone(s.snapshot.rules[ruleKey{kind, op}])
	if base := WithoutOverload(op); base != op && kind != wire.RuleKind_RULE_KIND_SHAPE && !isRewrite(kind) {
		rules = append(rules, s.snapshot.rules[ruleKey{kind, base}]...)
	}
	// A rule for all overloads knows nothing of one that writes, such as an out= form.
	if writes := func(r *Rule) bool { return len(r.GetWrites()) > 0 }; slices.ContainsFunc(rules, writes) {
		rules = slices.DeleteFunc(rules, func(r *Rule) bool { return !writes(r) && r.GetOp() != op })
	}
	// Being stable keeps one overload before all overloads, and then the order of declaration.
	slices.SortStableFunc(rules, compareStanding)
	return rules, nil
}

// Rules returns all the rules of all the plugins, by plugin and then in the order of declaration.
func (s *Session) Rules() ([]*Rule, error) {
	if err := s.snapshot.wait(); err != nil {
		return nil, err
	}
	var all []*Rule
	for _, rules := range s.snapshot.rules {
		all = append(all, rules...)
	}
	slices.SortFunc(all, func(a, b *Rule) int { return cmp.Or(cmp.Compare(a.member, b.member), cmp.Compare(a.Index, b.Index)) })
	return all, nil
}

// WithoutOverload turns "aten::max.dim" into "aten::max".
func WithoutOverload(op string) string {
	if dot := strings.LastIndexByte(op, '.'); dot > strings.LastIndexByte(op, ':') {
		return op[:dot]
	}
	return op
}

// compareStanding orders rules by what may decide between two plugins.
func compareStanding(a, b *Rule) int {
	gate := func(r *Rule) int { return min(1, len(r.GetSetting())) }
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(gate(b), gate(a)), cmp.Compare(b.GetSince(), a.GetSince()))
}

// Ties returns an error for each operator whose lookup fails at an opset.
func (s *Session) Ties(opset int) diag.List {
	var ties diag.List
	if s.snapshot.wait() != nil {
		return nil
	}
	for key, rules := range s.snapshot.rules {
		if len(rules) == 1 && WithoutOverload(key.op) == key.op {
			continue
		}
		if _, err := s.rank(lookup{key, opset}); err != nil {
			ties = append(ties, diag.From(err)...)
		}
	}
	slices.SortFunc(ties, func(a, b *diag.Diagnostic) int { return cmp.Compare(a.Summary, b.Summary) })
	return slices.CompactFunc(ties, func(a, b *diag.Diagnostic) bool { return a.Summary == b.Summary })
}

// Traits is what the shape rules of an ONNX operator say of it.
type Traits struct {
	// Known is set if it has a shape rule.
	Known, Pure, OptionalOutputs bool
}

// Traits returns the traits of an ONNX operator.
func (s *Session) Traits(qualifiedOp string) (t Traits, err error) {
	rules, err := s.Candidates(wire.RuleKind_RULE_KIND_SHAPE, qualifiedOp)
	for _, rule := range rules {
		t = Traits{Known: true, Pure: t.Pure || rule.GetPure(), OptionalOutputs: t.OptionalOutputs || rule.GetOptionalOutputs()}
	}
	return t, err
}
