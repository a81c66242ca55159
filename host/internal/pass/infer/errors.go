package infer

import (
	"errors"
	"fmt"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
)

// maxListed is the most items that a message lists.
const maxListed = 10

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

// explain turns the failure of a node into a message for the user.
func explain(err error) error {
	if conflict, ok := errors.AsType[*ConflictError](err); ok {
		return conflict.Locate(diag.Errorf("the model cannot run: %s", conflict.Message))
	}
	if fault, ok := errors.AsType[*RuleError](err); ok {
		return diag.Errorf("the shape rule for %s in plugin %s failed", fault.Rule.Op, fault.Rule.Plugin).
			Detailf("at %s", fault.Node).Detailf("%v", fault.Err).
			Tryf("report it to the plugin's author; the model is not at fault")
	}
	return err
}

// Locate adds the node and its inputs to a message.
func (e *ConflictError) Locate(d *diag.Diagnostic) *diag.Diagnostic {
	d.Detailf("at %s", e.Node)
	for _, caller := range e.Callers {
		d.Detailf("in the function called by %s", caller)
	}
	for i, in := range e.Node.Inputs[:min(len(e.Inputs), maxListed)] {
		if in != nil {
			d.Detailf("input %q is %s", in.Name, e.Inputs[i])
		}
	}
	return d
}
