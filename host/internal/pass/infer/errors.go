package infer

import (
	"errors"
	"fmt"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
)

// ErrEnough says that the caller of Model has seen all that it wanted to.
var ErrEnough = errors.New("inference was ended early")

// ConflictError says that a node cannot run on its inputs, whatever their sizes.
type ConflictError struct {
	Node *graph.Node
	// Message is the rule's own.
	Message string
	// Inputs holds the facts of the node's inputs, with nil for an absent one.
	Inputs []*fact.Fact
	// Callers lists the function calls that lead to Node, innermost first.
	Callers []*graph.Node
}

func (e *ConflictError) Error() string {
	var inputs []string
	for _, f := range e.Inputs {
		if f != nil {
			inputs = append(inputs, f.String())
		}
	}
	return fmt.Sprintf("%s cannot run on (%s): %s", e.Node, strings.Join(inputs, ", "), e.Message)
}

// RuleError says that a plugin is at fault: its rule reported a bug, gave a malformed answer or crashed it.
type RuleError struct {
	Node *graph.Node
	Rule *registry.Rule
	Err  error
}

func (e *RuleError) Error() string {
	return fmt.Sprintf("the shape rule for %s in plugin %s failed on %s: %v", e.Rule.Op, e.Rule.Plugin, e.Node, e.Err)
}

func (e *RuleError) Unwrap() error { return e.Err }
