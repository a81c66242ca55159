package infer

import (
	"context"
	"errors"
	"fmt"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/wire"
)

// pass is the state of one call of Lowered, or of one of the walks over the whole graph that Model makes.
type pass struct {
	*Engine
	// lowered means that lowering rules wrote the nodes: subgraphs have their final facts, and what is declared is true.
	// The other fields are then not set.
	lowered bool

	job *modelJob
	// sizes limits the inputs' dims.
	sizes ranges
	// small is set if they are limited to sizes that an earlier pass assumed away.
	small *smallCase
	// assumed holds the least sizes that the rules' answers rest on. It stays empty without mayAssume.
	assumed   map[string]int64
	mayAssume bool
	merged    []*wire.MergedDims
	// unproven holds the values downstream of a missing rule.
	unproven map[*graph.Value]doubt
	// stopEarly, if set, is shown the nodes of the main graph that are done, and ends the pass by returning true.
	stopEarly func([]*graph.Node) bool
	// walks counts how often each subgraph was inferred.
	walks map[*graph.Graph]int
	// expanded counts the nodes of the function bodies inferred so far.
	expanded int
}

var errStopped = errors.New("inference was ended early")

// scope is what the nodes of one graph have in common.
type scope struct {
	*pass
	version      func(domain string) int
	depth        int
	reachability reachability
	// report is nil if nobody asked for one.
	report *Report
}

// reachability tells whether a graph runs when the model does.
type reachability uint8

const (
	alwaysRuns reachability = iota
	mayRun
	// neverRuns is for a subgraph that its node's rule passed over, such as a branch that is never taken.
	neverRuns
)

// walker infers one list of nodes.
type walker struct {
	scope
	naming
	steps []step
	// limit is the most nodes in the next region.
	limit int
	// oneByOneUntil is the index before which nodes are asked about one at a time, to find the one that crashes a plugin.
	oneByOneUntil int
	// region is the one being asked about. Its lists are used again.
	region region
}

// step is a node's place in a walk.
type step struct {
	*graph.Node
	*form
	// in has nil for an absent input.
	in   []*slot
	out  []slot
	done bool
}

// slot is a value's place in a walk.
type slot struct {
	// fact is nil until the value's node is done. While a region is being asked about, it may be a guess.
	fact *internedFact
	// outer means that no node of the walk computes the value. Then given is its Fact, and fact is the interned copy.
	outer bool
	given *fact.Fact
	regionState
}

func (s scope) walk(ctx context.Context, nodes []*graph.Node, names naming) error {
	w := &walker{scope: s, naming: names, limit: maxRegion}
	if err := w.prepare(nodes); err != nil {
		return err
	}
	for i := range w.steps {
		for !w.steps[i].done {
			if w.depth == 0 && w.stopEarly != nil && w.stopEarly(nodes[:i]) {
				return errStopped
			}
			if err := w.advance(ctx, i); err != nil {
				if err = w.tolerate(i, err); err != nil {
					return err
				}
			}
		}
	}
	return ctx.Err()
}

// prepare makes the steps, or takes those of an earlier walk over the same nodes, and forgets what that found.
func (w *walker) prepare(nodes []*graph.Node) (err error) {
	isMain := !w.lowered && w.depth == 0
	if isMain {
		w.steps = w.job.mainSteps
	}
	if w.steps == nil {
		if w.steps, err = w.link(nodes); err != nil {
			return err
		}
	}
	if isMain {
		w.job.mainSteps = w.steps
	}
	for i := range w.steps {
		s := &w.steps[i]
		s.done = false
		clear(s.out)
		for _, v := range s.Outputs {
			if v != nil {
				v.Fact = nil
			}
		}
		for k, in := range s.in {
			if in != nil && in.outer && (in.fact == nil || in.given != s.Inputs[k].Fact) {
				in.given, in.fact = s.Inputs[k].Fact, w.intern(factOf(s.Inputs[k]))
			}
		}
		if w.report != nil && !isMain {
			delete(w.report.Unruled, s.Node)
			delete(w.report.Conflicts, s.Node)
		}
	}
	return nil
}

// link makes a step of each node, and a slot of each value that they read or compute.
func (s scope) link(nodes []*graph.Node) ([]step, error) {
	steps, slots := make([]step, len(nodes)), make(map[*graph.Value]*slot, len(nodes))
	for i, n := range nodes {
		f, err := s.formOf(n)
		if err != nil {
			return nil, err
		}
		steps[i] = step{Node: n, form: f, in: make([]*slot, len(n.Inputs)), out: make([]slot, len(n.Outputs))}
		for k, v := range n.Inputs {
			in := slots[v]
			if v != nil && in == nil {
				in = &slot{outer: true}
				slots[v] = in
			}
			steps[i].in[k] = in
		}
		for k, v := range n.Outputs {
			if v != nil {
				slots[v] = &steps[i].out[k]
			}
		}
	}
	return steps, nil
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
	if !ok || w.reachability == alwaysRuns || w.small != nil {
		return err
	}
	if w.reachability == mayRun {
		w.report.Conflicts[w.steps[i].Node] = conflict
	}
	w.settle(i, answer{})
	return nil
}

// recalled settles node i from the memo if it can.
func (w *walker) recalled(i int) bool {
	a, ok := w.recall(&w.steps[i])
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
