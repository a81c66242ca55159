package lower

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// Match is one place where the pattern of a rewrite rule matches. The rule returns the values that replace
// the root's outputs. It may build them from any value of the match but those.
//
// A rule reads each attribute of the matched nodes or passes it to Ignore. If it passes over one that is not at
// its default, the match is left as it is. Traced nodes are exempt, since a rule looks at few of them.
type Match struct {
	b     *Builder
	index map[*pattern.Pattern]int
	nodes []*MatchedNode
	// replacements parallels the match's replaceable values.
	replacements []Value
}

func newMatch(b *Builder, index map[*pattern.Pattern]int) Match {
	m := Match{b: b, index: index, replacements: make([]Value, len(b.question.GetMatch().GetReplaceable()))}
	for _, id := range b.question.GetMatch().GetUnread() {
		b.inputs[id].unread = true
	}
	for _, id := range b.question.GetMatch().GetConstants() {
		b.inputs[id].constant = true
	}
	for _, n := range b.question.GetMatch().GetNodes() {
		node := n.GetNode()
		m.nodes = append(m.nodes, &MatchedNode{
			b: b, wire: n, schema: schema.ONNX(node.GetDomain(), node.GetOpType(), int(n.GetVersion())), read: map[string]bool{},
		})
	}
	return m
}

func (m Match) lookUp(list []int32, p *pattern.Pattern) int32 {
	at, ok := m.index[p]
	if !ok {
		outcome.Bug("the rule asks about a pattern that is no part of its own")
	}
	return list[at]
}

// Value returns the value that p matched. It is None if p is in an alternative that was not taken.
func (m Match) Value(p *pattern.Pattern) Value {
	return m.b.matched(m.lookUp(m.b.question.GetMatch().GetBoundValues(), p))
}

// Node returns the node that the pattern.Op p matched, or nil.
func (m Match) Node(p *pattern.Pattern) *MatchedNode {
	if at := m.lookUp(m.b.question.GetMatch().GetBoundNodes(), p); at >= 0 {
		return m.nodes[at]
	}
	return nil
}

// Root returns the node whose outputs are replaced.
func (m Match) Root() *MatchedNode { return m.nodes[0] }

// Nodes returns the matched nodes. The root is the first.
func (m Match) Nodes() []*MatchedNode { return m.nodes }

// Producer returns the node of the match, traced or not, that computes v. It is nil if there is none.
func (m Match) Producer(v Value) *MatchedNode {
	for _, n := range m.nodes {
		if !v.IsNone() && v.id != unnumbered && slices.Contains(n.wire.GetOutputs(), v.id) {
			return n
		}
	}
	return nil
}

// Replaceable reports whether v is a traced value that is read outside the match, and only after the root.
func (m Match) Replaceable(v Value) bool { return m.replaceableAt(v) >= 0 }

// Replace has the readers of a Replaceable value read another, which must not be computed from it.
func (m Match) Replace(v, with Value) {
	at := m.replaceableAt(v)
	if at < 0 {
		outcome.Bug("the rule replaces a value that is not replaceable")
	}
	m.replacements[at] = with
}

func (m Match) replaceableAt(v Value) int {
	return slices.IndexFunc(m.b.question.GetMatch().GetReplaceable(), func(id int32) bool { return m.b.matched(id) == v })
}

// Wanted reports whether anything outside the match reads an output of the root, a pattern.Result, or any value that
// a traced match computes. The rule may return None in place of one that is not wanted.
func (m Match) Wanted(v Value) bool { return v.wanted() }

func (v Value) wanted() bool { return !v.IsNone() && !v.unread }

// IsConstant reports whether a value of the match is a weight or another constant.
func (m Match) IsConstant(v Value) bool { return v.isMatchedConstant() }

func (v Value) isMatchedConstant() bool { return !v.IsNone() && v.constant }

func (m Match) checkRead(strict bool) {
	for _, n := range m.nodes[:len(m.nodes)-int(m.b.question.GetMatch().GetTraced())] {
		for _, a := range n.wire.GetNode().GetAttribute() {
			if n.read[a.GetName()] || a.GetType() == onnx.AttributeProto_GRAPH || proto.Equal(a, n.byDefault(a.GetName())) {
				continue
			}
			end := outcome.Decline
			if strict {
				end = outcome.Bug
			}
			end("the rule neither reads nor ignores the attribute %s of %s", a.GetName(), n.Op())
		}
	}
}

func (b *Builder) matched(id int32) Value {
	if id < 0 {
		return Value{}
	}
	return b.inputs[id]
}

// Branch returns the outputs of a subgraph of the root that has no inputs. Its nodes take the root's place.
func (b *Builder) Branch(root *MatchedNode, attribute string) []Value {
	return b.emit(&wire.Step{Kind: &wire.Step_Inline{Inline: root.Attr(attribute).GetI()}}, nil, len(root.Outputs()))
}

// Fold returns v, which a rewrite rule has built from constants, and has the host store it as a constant whatever its size.
// If the host cannot compute it, the match is left as it is. It is computed as the file is written, and never crosses.
func (b *Builder) Fold(v Value) Value { return b.FoldAs(v, Value{}, "") }

// FoldAs is Fold for a constant that takes the name of a weight of the match. With a part such as "bias",
// it is named as that part of the weight's layer.
func (b *Builder) FoldAs(v, weight Value, part string) Value {
	b.emit(&wire.Step{Kind: &wire.Step_Fold{Fold: &wire.Fold{Part: part}}}, []Value{v, weight}, 0)
	return v
}

// Require leaves the match as it is unless every element of a small bool tensor, built from constants, is true.
// It is how a rewrite rule depends on the elements of weights, which it cannot see.
func (b *Builder) Require(condition Value) {
	b.emit(&wire.Step{Kind: &wire.Step_Require{Require: &wire.Require{}}}, []Value{condition}, 0)
}
