package lowering

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/wire"
)

// Limits on one rule's answer, which keep a faulty plugin from using up time or memory.
const (
	maxValues  = 1 << 20
	maxRounds  = 2000
	maxNesting = 64
)

// assembly turns the steps that one rule answers into a fragment. It trusts nothing in them.
type assembly struct {
	*scope
	request *request
	rule    *registry.Rule
	// values has nil for one whose subgraph is closed. all keeps those too.
	values []*graph.Value
	all    []*graph.Value
	open   []openGraph
	closed []*graph.Graph
}

type openGraph struct {
	outer  []*graph.Node
	inputs []*graph.Value
	first  int // the number of its first value
	closed int // how many subgraphs had ended when it began
}

// build runs one rule, again each time that it asks for the facts of what it has built.
func (l *lowerer) build(ctx context.Context, r *request, rule *registry.Rule, prefix string) (*fragment, error) {
	a := &assembly{scope: l.newScope(r.opset, prefix), request: r, rule: rule}
	for _, in := range r.inputs {
		a.define(&graph.Value{Fact: in})
	}
	if r.rewrite != nil {
		for _, id := range r.rewrite.Replaced {
			if id >= 0 {
				a.values[id] = nil // a replacement cannot be computed from what it replaces
			}
		}
	}
	results, err := a.converse(ctx)
	if err != nil {
		return nil, a.blame(ctx, err)
	}
	g := graph.Graph{Inputs: a.all[:len(r.inputs)], Nodes: a.nodes, Outputs: results}
	if r.rewrite != nil {
		if r.isComplex() && slices.ContainsFunc(g.Nodes, func(n *graph.Node) bool { return n.IsHost(graph.PartsOp) }) {
			return nil, refuse("ONNX cannot take a complex tensor apart")
		}
		cancelComplex(&g)
	}
	return &fragment{Graph: g, opsets: a.opsets, guards: a.guards, prefix: prefix, rule: rule}, nil
}

// blame lays an error that has no other owner at the rule's door.
func (a *assembly) blame(ctx context.Context, err error) error {
	switch err.(type) {
	case *refusal, *fault, problems:
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return &fault{rule: a.rule, cause: err.Error()}
}

func (a *assembly) converse(ctx context.Context) ([]*graph.Value, error) {
	r, target := a.request, a.session.Target()
	inputs, steps := wire.EncodeFacts(r.inputs), 0
	var built [][]byte
	var match *wire.Match
	if r.rewrite != nil {
		match = r.rewrite.Match
	}
	for range maxRounds {
		reply, err := a.session.Ask(ctx, a.rule, &wire.Question{Kind: &wire.Question_Lower{Lower: &wire.LowerQuestion{
			Rule: a.rule.Index, Opset: int32(r.opset), Call: r.call, Inputs: inputs, View: int32(r.view), Layouts: r.layouts,
			Fresh: a.prefix + "r", Steps: int32(steps), Built: built, Strict: a.strict, Training: a.training, Match: match,
			Plain: target.Plain, MaxRank: int32(target.MaxRank), LackedTypes: uint64(target.LackedTypes()),
		}}})
		if err != nil {
			return nil, err
		}
		if failure := reply.GetFailure(); failure != nil {
			return nil, failureError(a.rule, failure)
		}
		answer := reply.GetLower()
		if answer == nil || answer.GetAsks() && len(answer.GetSteps()) == 0 {
			return nil, errors.New("its reply holds neither steps nor results")
		}
		for _, step := range answer.GetSteps() {
			if err := a.add(ctx, step); err != nil {
				return nil, err
			}
		}
		if err := a.infer(ctx); err != nil {
			return nil, err
		}
		if !answer.GetAsks() {
			guards, err := formula.FromConditions(reply.GetGuards())
			if err != nil {
				return nil, err
			}
			a.guards = append(a.guards, guards...)
			return a.results(answer.GetResults())
		}
		steps += len(answer.GetSteps())
		for _, v := range a.all[len(inputs)+len(built):] {
			built = append(built, wire.EncodeFact(factOf(v)))
		}
	}
	return nil, fmt.Errorf("it asked for facts more than %d times", maxRounds)
}

func (a *assembly) results(ids []int32) ([]*graph.Value, error) {
	call := a.request.call
	if len(a.open) > 0 {
		return nil, errors.New("it left a subgraph open")
	}
	results, err := a.lookUp(ids)
	if err != nil {
		return nil, err
	}
	if len(results) != int(call.GetResults()) {
		return nil, fmt.Errorf("it gave %d results where the call has %d", len(results), call.GetResults())
	}
	return results, nil
}

func (a *assembly) define(values ...*graph.Value) {
	a.values, a.all = append(a.values, values...), append(a.all, values...)
}

// lookUp returns the values with these numbers, and nil for -1.
func (a *assembly) lookUp(ids []int32) ([]*graph.Value, error) {
	values := make([]*graph.Value, len(ids))
	for i, id := range ids {
		if id == -1 {
			continue
		}
		if id < 0 || int(id) >= len(a.values) || a.values[id] == nil {
			return nil, fmt.Errorf("it uses value %d, which is undefined, is being replaced, or belongs to a subgraph that has ended", id)
		}
		values[i] = a.values[id]
	}
	return values, nil
}

func (a *assembly) add(ctx context.Context, step *wire.Step) error {
	inputs, err := a.lookUp(step.GetInputs())
	if err != nil {
		return err
	}
	count := int(step.GetOutputs())
	if count < 0 || len(a.values)+count > maxValues {
		return fmt.Errorf("it makes more than %d values", maxValues)
	}
	declared, err := a.session.Decoder().Facts(step.GetDeclared())
	if err != nil {
		return err
	}
	if len(declared) == 0 {
		declared = make([]*fact.Fact, count)
	}
	if step.GetNode() == nil && step.GetFold() == nil && slices.Contains(inputs, nil) {
		return errors.New("it passes an absent value to a step that is not an ONNX node")
	}

	var outputs []*graph.Value
	switch kind := step.GetKind().(type) {
	case *wire.Step_Node:
		outputs, err = a.addNode(step, inputs, declared)
	case *wire.Step_Constant:
		outputs, err = constant(kind.Constant)
	case *wire.Step_Sizes:
		outputs, err = a.addSizes(declared)
	case *wire.Step_Quantize, *wire.Step_Pack:
		if err = a.infer(ctx); err == nil {
			outputs, err = a.addNarrowing(step, inputs)
		}
	default:
		_, inline := kind.(*wire.Step_Inline)
		if a.request.rewrite != nil && (inline || step.GetFold() != nil || step.GetRequire() != nil) {
			outputs, err = a.addMarker(step, inputs)
			break
		}
		// The other steps need the facts of all that came before.
		if err = a.infer(ctx); err == nil {
			outputs, err = a.addNested(ctx, step, inputs, declared)
		}
	}
	if err == nil && (len(outputs) != count || len(declared) != count) {
		err = fmt.Errorf("a step has %d outputs, claims %d and declares %d", len(outputs), count, len(declared))
	}
	a.define(outputs...)
	return err
}

func (a *assembly) addNode(step *wire.Step, inputs []*graph.Value, declared []*fact.Fact) ([]*graph.Value, error) {
	proto := step.GetNode()
	n := &graph.Node{
		Domain: onnx.CanonicalDomain(proto.GetDomain()), Op: proto.GetOpType(), Inputs: inputs, Metadata: proto.GetMetadataProps(),
		Faithful: step.GetFaithful(),
	}
	if n.Op == "" || n.Domain == graph.HostDomain {
		return nil, fmt.Errorf("it emits a node of the operator %q", n.QualifiedOp())
	}
	if a.request.rewrite == nil && slices.ContainsFunc(inputs, isComplex) {
		return nil, errComplexNode
	}
	if n.Domain != "" {
		if err := a.importDomain(n.Domain, max(int(step.GetDomainVersion()), 1)); err != nil {
			return nil, err
		}
	}
	if err := checkAttributes(proto.GetAttribute()); err != nil {
		return nil, fmt.Errorf("in %s, %w", n.QualifiedOp(), err)
	}
	for _, attr := range proto.GetAttribute() {
		if attr.GetType() != onnx.AttributeProto_GRAPH {
			n.Attrs = append(n.Attrs, attr)
			continue
		}
		at := attr.GetI()
		if at < 0 || at >= int64(len(a.closed)) || a.closed[at] == nil {
			return nil, fmt.Errorf("the attribute %s refers to a subgraph that was not built, is in use, or lies in one that has ended", attr.GetName())
		}
		n.Subgraphs, a.closed[at] = append(n.Subgraphs, graph.Subgraph{Attr: attr.GetName(), Graph: a.closed[at]}), nil
	}
	for _, f := range declared {
		n.Outputs = append(n.Outputs, &graph.Value{Declared: f})
	}
	// The nodes of a rewrite are held to this once its constants are folded.
	if r := a.request; r.rewrite == nil && (r.legalOnly || len(r.excluded) > 0) {
		if lack := a.session.Target().Rejects(n, r.opset); lack != "" && (r.legalOnly || slices.Contains(r.excluded, lack)) {
			return nil, refuse("it needs %s, which the target lacks", lack)
		}
	}
	a.nodes, a.uninferred = append(a.nodes, n), append(a.uninferred, n)
	return n.Outputs, checkForm(n, a.opsets[n.Domain])
}

func constant(t *onnx.TensorProto) ([]*graph.Value, error) {
	if rank := len(t.GetDims()); rank > fact.MaxRank {
		return nil, fmt.Errorf("a constant has rank %d, above the limit of %d", rank, fact.MaxRank)
	}
	data, err := weights.FromProto(t)
	if err != nil {
		return nil, err
	}
	return []*graph.Value{{Fact: fact.OfTensor(t), Data: data}}, nil
}

func (a *assembly) addSizes(declared []*fact.Fact) ([]*graph.Value, error) {
	if len(declared) != 1 || declared[0] == nil || declared[0].Type != dtype.Int64 || len(declared[0].Dims) > 1 || len(declared[0].Ints) == 0 {
		return nil, errors.New("a Sizes step does not declare the elements of an int64 scalar or vector")
	}
	n := &graph.Node{Domain: graph.HostDomain, Op: graph.SizesOp, Outputs: []*graph.Value{{Fact: declared[0]}}}
	a.nodes = append(a.nodes, n)
	return n.Outputs, nil
}

// addNested adds a step that starts or ends a subgraph, that makes or splits a complex tensor, or that stands for PyTorch nodes.
func (a *assembly) addNested(ctx context.Context, step *wire.Step, inputs []*graph.Value, declared []*fact.Fact) ([]*graph.Value, error) {
	switch kind := step.GetKind().(type) {
	case *wire.Step_Call:
		if kind.Call.GetResults() != step.GetOutputs() {
			return nil, fmt.Errorf("a call with %d results is a step with %d outputs", kind.Call.GetResults(), step.GetOutputs())
		}
		return a.addCall(ctx, kind.Call, inputs)
	case *wire.Step_Inline:
		graphs := a.request.graphs
		if kind.Inline < 0 || kind.Inline >= int64(len(graphs)) || len(graphs[kind.Inline].Inputs) != len(inputs) {
			return nil, errors.New("it inlines a graph that it was not given, or with the wrong number of operands")
		}
		return a.walk(ctx, graphs[kind.Inline], inputs)
	case *wire.Step_Complex:
		return a.addComplex(inputs)
	case *wire.Step_Parts:
		return a.addParts(inputs)
	case *wire.Step_Open:
		if slices.ContainsFunc(declared, func(f *fact.Fact) bool { return f != nil && f.Type.IsComplex() }) {
			return nil, errComplexNode
		}
		if slices.Contains(declared, nil) || len(a.open) >= maxNesting {
			return nil, errors.New("a subgraph does not declare its inputs, or is nested too deeply")
		}
		opened := openGraph{outer: a.nodes, first: len(a.values), closed: len(a.closed)}
		for _, f := range declared {
			opened.inputs = append(opened.inputs, &graph.Value{Fact: a.named(f)})
		}
		a.open, a.nodes = append(a.open, opened), nil
		return opened.inputs, nil
	case *wire.Step_Close:
		if len(a.open) == 0 {
			return nil, errors.New("it closes a subgraph that it did not open")
		}
		if slices.ContainsFunc(inputs, isComplex) {
			return nil, errComplexNode
		}
		opened := a.open[len(a.open)-1]
		clear(a.closed[opened.closed:]) // they may read its values
		outputs := a.bodyOutputs(opened, inputs)
		a.closed = append(a.closed, &graph.Graph{Inputs: opened.inputs, Nodes: a.nodes, Outputs: outputs})
		a.open, a.nodes = a.open[:len(a.open)-1], opened.outer
		clear(a.values[opened.first:])
		return nil, nil
	default:
		return nil, errors.New("it answers with a step of an unknown kind")
	}
}

func (a *assembly) addCall(ctx context.Context, call *wire.Call, inputs []*graph.Value) ([]*graph.Value, error) {
	within := append(slices.Clip(a.request.within), a.rule)
	f, err := a.fragment(ctx, &request{
		opset: a.opset, call: call, inputs: factsOf(inputs), within: within, legalOnly: a.request.legalOnly, excluded: a.request.excluded,
	})
	if refused, ok := errors.AsType[*refusal](err); ok {
		return nil, refused.through(call.GetOp())
	} else if err != nil {
		return nil, err
	}
	return a.splice(f, inputs, nil)
}

func factOf(v *graph.Value) *fact.Fact {
	if v == nil {
		return nil
	}
	return v.Fact
}

func factsOf(values []*graph.Value) []*fact.Fact {
	facts := make([]*fact.Fact, len(values))
	for i, v := range values {
		facts[i] = factOf(v)
	}
	return facts
}
