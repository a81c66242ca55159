// Package infer finds the facts of a graph's values by asking the plugins' shape rules. It knows no operator.
//
// A round trip to a plugin costs far more than a rule does. So a question that was asked before is answered
// from a memo, and a new one travels with the nodes after it that the same plugin can answer.
package infer

import (
	"context"
	"strconv"
	"sync"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Options changes how an Engine infers. The zero value guesses nothing.
type Options struct {
	// MergeDims guesses that two symbolic dims that broadcast together are equal.
	MergeDims bool
	// GuessRank guesses that an output of unknown rank has the rank of the node's first input.
	GuessRank bool
	// Body returns a new copy of the function that a node calls, or nil if it calls none.
	Body func(*graph.Node) (*graph.Model, error)
}

// Engine serves one request. It is safe for concurrent use on distinct nodes.
type Engine struct {
	session *registry.Session
	options Options

	// mu is held throughout a walk, except while a plugin is asked.
	mu sync.Mutex
	memo
}

// Report lists what kept a model from being inferred in full.
type Report struct {
	// Unruled gives, for a node, the operators without a rule: its own, or those in the function that it calls.
	Unruled map[*graph.Node][]string
	// Conflicts holds the nodes that cannot run but lie in a subgraph, which may never be entered.
	Conflicts map[*graph.Node]*ConflictError
}

// New returns an engine that asks the rules of s.
func New(s *registry.Session, o Options) *Engine {
	return &Engine{session: s, options: o, memo: newMemo()}
}

// Lowered sets Fact on every output of nodes. Each input has its fact, or is an output of an earlier node,
// and subgraphs have their final facts. The symbols that a node makes are named after prefix and its place,
// counted from first. A node's failure is a *ConflictError or a *RuleError.
func (e *Engine) Lowered(ctx context.Context, nodes []*graph.Node, version func(domain string) int, prefix string, first int) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := scope{pass: &pass{Engine: e, settled: true}, version: version}
	return s.walk(ctx, nodes, naming{prefix, first})
}

// Model sets Fact on every value of m and of its subgraphs. The inputs of m and all constants have theirs.
// A node's failure is a *ConflictError or a *RuleError.
//
// Unless enough is nil, it is shown the first nodes of the main graph as they are done, for as long as the rules
// leave nothing open. So what it sees does not rest on declared shapes. If it returns true, Model ends with ErrEnough.
func (e *Engine) Model(ctx context.Context, m *graph.Model, enough func(done []*graph.Node) bool) (*Report, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &pass{Engine: e, walks: map[*graph.Graph]int{}, attrs: map[*onnx.AttributeProto][]byte{}, enough: enough}
	s := scope{pass: p, version: versions(m), report: newReport()}
	return s.report, s.walk(ctx, m.Graph.Nodes, naming{fresh: sym.FreshMark})
}

func newReport() *Report {
	return &Report{Unruled: map[*graph.Node][]string{}, Conflicts: map[*graph.Node]*ConflictError{}}
}

func versions(m *graph.Model) func(string) int {
	return func(domain string) int { return m.Opsets[domain] }
}

// naming names symbols after the place of the node that makes them. No name then depends on the memo,
// and all that are made in a node or inside it start with its prefix.
type naming struct {
	fresh string
	first int
}

func (n naming) prefix(i int) string { return n.fresh + strconv.Itoa(n.first+i) + "." }
