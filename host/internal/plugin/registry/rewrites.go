package registry

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/sdk/wire"
)

// maxPatternParts bounds one pattern.
const maxPatternParts = 1000

func isRewrite(kind wire.RuleKind) bool {
	return kind == wire.RuleKind_RULE_KIND_SIMPLIFY || kind == wire.RuleKind_RULE_KIND_FUSE || kind == wire.RuleKind_RULE_KIND_EXPAND ||
		kind == wire.RuleKind_RULE_KIND_STORE
}

// IsRewrite reports whether the rule simplifies, fuses, expands or stores weights.
func (r *Rule) IsRewrite() bool { return isRewrite(r.GetKind()) }

// Rewrites returns the rewrite rules of a kind that are eligible at an opset, in the order in which they are tried.
func (s *Session) Rewrites(kind wire.RuleKind, opset int) ([]*Rule, error) {
	if err := s.snapshot.wait(); err != nil {
		return nil, err
	}
	var rules []*Rule
	for key := range s.snapshot.rules {
		if key.kind == kind {
			named, err := s.Ranked(kind, key.op, opset)
			if err != nil {
				return nil, s.Ties(opset) // whichever was met first, the report is the same
			}
			rules = append(rules, named...)
		}
	}
	slices.SortFunc(rules, func(a, b *Rule) int {
		return cmp.Or(compareStanding(a, b), cmp.Compare(a.member, b.member), cmp.Compare(a.Index, b.Index))
	})
	return rules, nil
}

// Roots lists the operators at which the pattern of a rewrite rule can match.
func (r *Rule) Roots() []string {
	var ops []string
	for _, root := range rootParts(r.GetPattern()) {
		ops = append(ops, root.GetOps()...)
	}
	slices.Sort(ops)
	return slices.Compact(ops)
}

// rootParts returns the last part of a pattern or, if that has alternatives, those.
func rootParts(parts []*wire.Pattern) (roots []*wire.Pattern) {
	isRoot := map[int]bool{len(parts) - 1: true}
	for at, p := range slices.Backward(parts) {
		switch {
		case !isRoot[at]:
		case p.GetKind() != wire.PatternKind_PATTERN_KIND_EITHER:
			roots = append(roots, p)
		default:
			for _, alternative := range p.GetOperands() {
				isRoot[int(alternative)] = true
			}
		}
	}
	return roots
}

func isWellFormed(parts []*wire.Pattern) bool {
	isNode := func(p *wire.Pattern) bool { return p.GetKind() == wire.PatternKind_PATTERN_KIND_NODE }
	for at, p := range parts {
		operands := p.GetOperands()
		switch kind := p.GetKind(); {
		case kind < wire.PatternKind_PATTERN_KIND_VALUE || kind > wire.PatternKind_PATTERN_KIND_OUTPUT, isNode(p) && len(p.GetOps()) == 0:
			return false
		case slices.ContainsFunc(operands, func(operand int32) bool { return operand < 0 || int(operand) >= at }):
			return false
		case kind == wire.PatternKind_PATTERN_KIND_OUTPUT && (len(operands) != 1 || !isNode(parts[operands[0]])):
			return false
		}
	}
	roots := rootParts(parts)
	return len(parts) <= maxPatternParts && len(roots) > 0 && !slices.ContainsFunc(roots, func(p *wire.Pattern) bool { return !isNode(p) || p.GetResult() })
}
