package rewrite

import (
	"encoding/binary"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/wire"
)

// site is a match with its nodes and values numbered, as the rule sees it. The root is the first node.
type site struct {
	match
	rule        *registry.Rule
	allNodes    []*graph.Node
	allValues   []*graph.Value
	valueNumber map[*graph.Value]int32
	// A tolerant site takes a replacement with operators that the target lacks, unless they are excluded.
	tolerant bool
	excluded []string
}

func newSite(rule *registry.Rule, m match) *site {
	s := &site{match: m, rule: rule, allNodes: []*graph.Node{m.root}, valueNumber: map[*graph.Value]int32{nil: -1}}
	for _, n := range m.nodes {
		if n != nil && !slices.Contains(s.allNodes, n) {
			s.allNodes = append(s.allNodes, n)
		}
	}
	s.allNodes = append(s.allNodes, m.traced...)
	for _, n := range s.allNodes {
		for _, list := range [][]*graph.Value{n.Inputs, n.Outputs} {
			for _, v := range list {
				if _, numbered := s.valueNumber[v]; !numbered {
					s.valueNumber[v], s.allValues = int32(len(s.allValues)), append(s.allValues, v)
				}
			}
		}
	}
	return s
}

func (s *site) numbers(values []*graph.Value) []int32 {
	numbers := make([]int32, len(values))
	for i, v := range values {
		numbers[i] = s.valueNumber[v]
	}
	return numbers
}

// appendKey appends all that the question depends on. It is much cheaper than making the question.
func (s *site) appendKey(key []byte, facts *wire.Keys) []byte {
	key = binary.AppendUvarint(append(append(key, s.rule.Plugin...), 0), uint64(s.rule.Index))
	appendValues := func(values []*graph.Value) {
		for _, v := range values {
			key = binary.AppendVarint(key, int64(s.valueNumber[v]))
		}
		key = binary.AppendVarint(key, -2)
	}
	for _, op := range s.excluded {
		key = append(append(key, op...), 0)
	}
	appendValues(s.values)
	for _, n := range s.nodes {
		key = binary.AppendVarint(key, int64(slices.Index(s.allNodes, n)))
	}
	for _, n := range s.allNodes {
		key = append(n.AppendAttrs(append(append(key, n.QualifiedOp()...), 0)), 0, byte(n.Version))
		for _, sub := range n.Subgraphs {
			key = append(append(key, sub.Attr...), 0)
		}
		appendValues(n.Inputs)
		appendValues(n.Outputs)
	}
	for _, v := range s.allValues {
		kind := byte('v')
		if v.Data != nil {
			kind = 'c'
		}
		key = facts.Append(append(key, kind), v.Fact)
	}
	appendValues(s.unread())
	appendValues(s.replaceable)
	return key
}

// unread lists the replaced values, or for a traced pattern all those computed, that nothing outside the match reads.
func (s *site) unread() []*graph.Value {
	values := s.replaced()
	if s.inside != nil {
		for _, n := range s.allNodes[1:] {
			values = append(values, n.Outputs...)
		}
	}
	return slices.DeleteFunc(values, func(v *graph.Value) bool { return v == nil || s.isReadOutside(v) })
}

func (s *site) question(key string, versionOf func(*graph.Node) int) lowering.Question {
	q := lowering.Question{
		Key: key, Rule: s.rule, Replaced: s.numbers(s.replaced()), Excluded: s.excluded,
		Match: &wire.Match{
			BoundValues: s.numbers(s.values), Unread: s.numbers(s.unread()),
			Traced: int32(len(s.traced)), Replaceable: s.numbers(s.replaceable),
		},
	}
	for _, n := range s.nodes {
		q.Match.BoundNodes = append(q.Match.BoundNodes, int32(slices.Index(s.allNodes, n)))
	}
	for _, n := range s.allNodes {
		node := &onnx.NodeProto{Domain: new(n.Domain), OpType: new(n.Op), Attribute: slices.Clip(n.Attrs)}
		for i, sub := range n.Subgraphs {
			node.Attribute = append(node.Attribute, &onnx.AttributeProto{Name: &sub.Attr, Type: onnx.AttributeProto_GRAPH.Enum(), I: new(int64(i))})
		}
		q.Match.Nodes = append(q.Match.Nodes, &wire.MatchedNode{
			Node: node, Version: int32(versionOf(n)), Inputs: s.numbers(n.Inputs), Outputs: s.numbers(n.Outputs),
		})
	}
	for i, v := range s.allValues {
		if q.Values = append(q.Values, v.Fact); v.Data != nil {
			q.Match.Constants = append(q.Match.Constants, int32(i))
		}
	}
	return q
}
