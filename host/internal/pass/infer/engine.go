// Package infer finds the facts of a graph's values by asking the plugins' shape rules. It knows no operator.
//
// A round trip to a plugin costs far more than a rule does. So a question that was asked before is answered
// from a memo, and a new one is sent with a region: the nodes after it that the same plugin can answer.
//
// Model infers a graph that was read from a file. Engine.Lowered infers the nodes that lowering rules emit.
package infer

import (
	"context"
	"strconv"
	"sync"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// Options changes how a model is inferred. The zero value guesses nothing.
type Options struct {
	// Dims fixes input dims, by name.
	Dims map[string]int64
	// Proven is for a caller that changes the model by the facts. None then rests on a shape that the file
	// declares, apart from the inputs', and they hold for empty tensors too. Each dim name is a symbol of its
	// own, even one that reads as an expression.
	Proven bool
	// Body returns a new copy of the function that a node calls, or nil if it calls none. It may be nil.
	Body func(*graph.Node) (*graph.Model, error)

	// MergeDims guesses that two symbolic dims that broadcast together are equal.
	MergeDims bool
	// MaxDim, if positive, guesses that no input dim is larger.
	MaxDim int64
	// GuessRank guesses that an output of unknown rank has the rank of the node's first input.
	GuessRank bool
}

// Engine serves one request. It is safe for concurrent use on distinct nodes.
type Engine struct {
	session *registry.Session
	options Options

	// mu is held throughout a walk, except while a plugin is asked.
	mu sync.Mutex
	memo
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
	s := scope{pass: &pass{Engine: e, lowered: true}, version: version}
	return s.walk(ctx, nodes, naming{prefix, first})
}

func versions(m *graph.Model) func(string) int {
	return func(domain string) int { return m.Opsets[domain] }
}

// naming names each fresh symbol after the index of the node that makes it. So a name does not depend on which
// answers came from the memo, and every symbol made in a node or in its subgraphs starts with the node's prefix.
type naming struct {
	fresh string
	first int
}

func (n naming) prefix(i int) string { return n.fresh + strconv.Itoa(n.first+i) + "." }
