package infer

import (
	"context"
	"errors"
	"fmt"

	"github.com/opdock/opdock/host/internal/graph"
	"github.com/opdock/opdock/host/internal/registry"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/wire"
)

// pass is the state of one call of Model or Lowered.
type pass struct {
	*Engine
	// settled means that subgraphs have their final facts.
	settled bool
	// walks counts how often each subgraph was inferred.
	walks map[*graph.Graph]int
	// attrKeys holds the encodings of attributes, which the nodes of a file share. It is nil for short lists.
	attrKeys map[*onnx.AttributeProto][]byte
	// expanded counts the nodes of the function bodies inferred so far.
	expanded int
}

// scope is what the nodes of one graph have in common.
type scope struct {
	*pass
	version func(domain string) int
	depth   int
	reach   reach
	// report is nil if nobody asked for one.
	report *Report
}

// reach tells whether a graph runs when the model does.
type reach uint8

const (
	always reach = iota
	perhaps
	// unasked is for a subgraph that its node's rule passed over, such as a branch that is never taken.
	unasked
)

// walker infers one list of nodes.
type walker struct {
	scope
	steps  []step
	prefix func(int) string
	// limit is the most nodes in the next region.
	limit int
	// singly is the index before which nodes are asked about one at a time, to find the one that crashes a plugin.
	singly int
	key    []byte
	// passing holds the rules whose last answer had the type and dims of the first input.
	passing map[*registry.Rule]bool
}

// step is a node's place in a walk.
type step struct {
	*graph.Node
	rule *registry.Rule
	// attrs is the attributes as a plugin sees them.
	attrs []*onnx.AttributeProto
	done  bool
}

func (s scope) walk(ctx context.Context, nodes []*graph.Node, prefix func(int) string) error {
	w := &walker{scope: s, steps: make([]step, len(nodes)), prefix: prefix, limit: maxRegion, passing: map[*registry.Rule]bool{}}
	for i, n := range nodes {
		rule, err := s.session.Shape(n.QualifiedOp())
		if err != nil {
			return err
		}
		w.steps[i] = step{Node: n, rule: rule, attrs: lightAttrs(n)}
		for _, out := range n.Outputs {
			if out != nil {
				out.Fact = nil
			}
		}
		if s.report != nil {
			delete(s.report.Unruled, n)
			delete(s.report.Conflicts, n)
		}
	}
	for i := range w.steps {
		for !w.steps[i].done {
			if err := w.tolerate(i, w.advance(ctx, i)); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// advance works on node i, all before which are done.
func (w *walker) advance(ctx context.Context, i int) error {
	s := &w.steps[i]
	if len(s.Subgraphs) == 0 && w.recalled(i) {
		return nil
	}
	if s.rule == nil && w.options.Body != nil {
		body, err := w.options.Body(s.Node)
		if err != nil {
			return err
		}
		if body != nil {
			return w.call(ctx, i, body)
		}
	}
	switch {
	case len(s.Subgraphs) > 0:
		return w.control(ctx, i)
	case s.rule == nil:
		w.settle(i, unruled(s.Node))
		return nil
	default:
		return w.askRegion(ctx, i)
	}
}

// tolerate turns a conflict at node i into unknown outputs, if the node may never run.
func (w *walker) tolerate(i int, err error) error {
	conflict, ok := errors.AsType[*ConflictError](err)
	if !ok || w.reach == always {
		return err
	}
	if w.reach == perhaps {
		w.report.Conflicts[w.steps[i].Node] = conflict
	}
	w.settle(i, answer{})
	return nil
}

// recalled settles node i from the memo if it can.
func (w *walker) recalled(i int) bool {
	a, ok := w.recall(w.keyOf(i))
	if ok {
		w.settle(i, a)
	}
	return ok
}

func unruled(n *graph.Node) answer { return answer{unruled: []string{n.QualifiedOp()}} }

// failed settles node i if its rule declined, and otherwise returns the error that the failure stands for.
func (w *walker) failed(i int, failure *wire.Failure) error {
	s := &w.steps[i]
	switch failure.GetKind() {
	case wire.FailureKind_FAILURE_KIND_DECLINED:
		w.settle(i, unruled(s.Node))
		return nil
	case wire.FailureKind_FAILURE_KIND_INVALID:
		conflict := &ConflictError{Node: s.Node, Message: failure.GetMessage(), Inputs: make([]*fact.Fact, len(s.Inputs))}
		for k, in := range s.Inputs {
			if in != nil {
				conflict.Inputs[k] = factOf(in)
			}
		}
		return conflict
	default:
		return s.faultf("%s", failure.GetMessage())
	}
}

func (s *step) faultf(format string, args ...any) error {
	return &RuleError{Node: s.Node, Rule: s.rule, Err: fmt.Errorf(format, args...)}
}

func factOf(v *graph.Value) *fact.Fact {
	if v == nil || v.Fact == nil {
		return &fact.Fact{}
	}
	return v.Fact
}
