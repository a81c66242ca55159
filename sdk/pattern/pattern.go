// Package pattern describes the ONNX nodes that a rewrite rule replaces. The host finds the matches.
//
//	var (
//		x, eps   = pattern.Any(), pattern.Scalar()
//		mean     = pattern.Op("ReduceMean", pattern.Op("Pow", x, 2), pattern.Rest)
//		rootMean = pattern.Op("Sqrt", pattern.Op("Add", mean, eps))
//		rmsNorm  = pattern.Op("Div", x, rootMean)
//	)
//
// A pattern is also a variable. Where one appears twice, as x does, it matches the same value both times, and the
// rule asks a lower.Match for that value by the pattern. The methods return a new variable, so call them where it
// is declared.
//
// The outermost pattern is the root, and the rule replaces its node's outputs. The other nodes go with it, so the
// host passes over a match if anything else reads one of their results, unless that is Shared or a Result.
package pattern

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/wire"
)

// Pattern matches a value, and for Op the node that computes it.
type Pattern struct {
	own      *wire.Pattern
	operands []*Pattern
}

// Any matches any value.
func Any() *Pattern { return &Pattern{own: &wire.Pattern{Kind: wire.PatternKind_PATTERN_KIND_VALUE}} }

// Constant matches a weight or another constant, of any size.
func Constant() *Pattern { return Any().with(func(p *wire.Pattern) { p.Constant = true }) }

// Scalar matches a constant with one element, of any rank.
func Scalar() *Pattern { return Constant().with(func(p *wire.Pattern) { p.Scalar = true }) }

// Number matches a small constant whose elements are all x, rounded to their type.
func Number(x float64) *Pattern { return Constant().with(func(p *wire.Pattern) { p.Number = &x }) }

// Computed matches any value that is not a constant.
func Computed() *Pattern { return Any().with(func(p *wire.Pattern) { p.Computed = true }) }

type rest struct{}

// Rest lets the node have further inputs, if it is the last operand of Op. The rule gets them from lower.MatchedNode.
var Rest = rest{}

// Op matches the first output of a node. op is an operator ("Add", "com.microsoft::Gelu"), or several with "|" between
// them. Each operand is a *Pattern, or an int or a float64 that stands for Number. The node has no other inputs, unless
// the last is Rest. The operands of Add, Mul, And, Or, Xor, Equal, Min and Max match in either order.
func Op(op string, operands ...any) *Pattern {
	p := &Pattern{own: &wire.Pattern{Kind: wire.PatternKind_PATTERN_KIND_NODE, Ops: strings.Split(op, "|")}}
	p.own.Commutative = commutes(p.own.Ops)
	for _, operand := range operands {
		switch x := operand.(type) {
		case *Pattern:
			p.operands = append(p.operands, x)
		case int:
			p.operands = append(p.operands, Number(float64(x)))
		case float64:
			p.operands = append(p.operands, Number(x))
		case rest:
			p.own.MoreInputs = true
		default:
			panic(fmt.Sprintf("pattern: an operand of %s cannot be a %T", op, operand))
		}
	}
	return p
}

// Either matches what one of the alternatives does. They are tried in order.
func Either(alternatives ...*Pattern) *Pattern {
	return &Pattern{own: &wire.Pattern{Kind: wire.PatternKind_PATTERN_KIND_EITHER}, operands: alternatives}
}

// Optional matches an Op or, where that node is missing, the Op's first operand.
func Optional(op *Pattern) *Pattern { return Either(op, op.operands[0]) }

// OrAbsent matches what p does, or an input that the node leaves out.
func OrAbsent(p *Pattern) *Pattern {
	return Either(p, &Pattern{own: &wire.Pattern{Kind: wire.PatternKind_PATTERN_KIND_ABSENT}})
}

// Output matches output i of the node that the Op p matches.
func (p *Pattern) Output(i int) *Pattern {
	return &Pattern{own: &wire.Pattern{Kind: wire.PatternKind_PATTERN_KIND_OUTPUT, Output: int32(i)}, operands: []*Pattern{p}}
}

// Commutative lets the operands of an Op match the node's inputs in any order. With Rest, they match any of them.
func (p *Pattern) Commutative() *Pattern {
	return p.with(func(p *wire.Pattern) { p.Commutative = true })
}

// Shared lets other nodes read the results of an Op too. Its node then stays for them.
func (p *Pattern) Shared() *Pattern { return p.with(func(p *wire.Pattern) { p.Shared = true }) }

// Result makes an inner value a further result of the match, as a cache is of attention. Nodes after the root may read
// it. The rule returns its replacement after those of the root's outputs, in the order in which the Results appear.
func (p *Pattern) Result() *Pattern { return p.with(func(p *wire.Pattern) { p.Result = true }) }

// LikeRoot requires the value to have the type and dims of the root's first output.
func (p *Pattern) LikeRoot() *Pattern { return p.with(func(p *wire.Pattern) { p.LikeRoot = true }) }

// NotReadBy keeps an Op from matching if a node of these operators reads its result. Roots are tried in the graph's
// order, so this is how one waits for a longer alternative, whose root comes later.
func (p *Pattern) NotReadBy(ops string) *Pattern {
	return p.with(func(p *wire.Pattern) { p.NotReadBy = strings.Split(ops, "|") })
}

// Traced adds to a match the nearest 256 nodes of these operators from which its inputs are computed. It goes on the
// outermost pattern, and is for what has too many spellings for one: the rule follows lower.Match.Producer instead.
func (p *Pattern) Traced(ops string) *Pattern {
	return p.with(func(p *wire.Pattern) { p.Traced = strings.Split(ops, "|") })
}

// Through matches p, or up to that many Shared nodes of these operators in a row, the first of which reads p.
func Through(ops string, most int, p *Pattern) *Pattern {
	if most == 0 {
		return p
	}
	return Either(p, Op(ops, Through(ops, most-1, p), Rest).Commutative().Shared())
}

func (p *Pattern) with(change func(*wire.Pattern)) *Pattern {
	changed := &Pattern{own: proto.CloneOf(p.own), operands: p.operands}
	change(changed.own)
	return changed
}

// Encode lists the parts of p for sdk.Serve, each after its operands, and gives the index of each.
func Encode(p *Pattern) (parts []*wire.Pattern, index map[*Pattern]int) {
	index = map[*Pattern]int{}
	var visit func(p *Pattern) int32
	visit = func(p *Pattern) int32 {
		if _, listed := index[p]; !listed {
			part := proto.CloneOf(p.own)
			for _, operand := range p.operands {
				part.Operands = append(part.Operands, visit(operand))
			}
			index[p], parts = len(parts), append(parts, part)
		}
		return int32(index[p])
	}
	visit(p)
	return parts, index
}
