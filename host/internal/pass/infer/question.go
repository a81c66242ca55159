package infer

import (
	"context"
	"errors"
	"slices"

	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

// A question is about some nodes of a walk.
type question struct {
	*wire.InferQuestion
	// facts holds those that it gives.
	facts []*internedFact
}

// question describes the nodes at these indices. Each input has its fact, or is an output of an earlier one of them,
// or is an alias of such a value.
func (w *walker) question(indices []int) question {
	q := question{InferQuestion: &wire.InferQuestion{MergeDims: w.options.MergeDims, Fresh: w.fresh, FromFile: !w.lowered, MayAssume: w.mayAssume}}
	w.questions++
	inputs := 0
	for _, i := range indices {
		inputs += len(w.steps[i].in)
	}
	numbers := make([]int32, 2*len(indices)+inputs)
	q.Nodes, q.Places, q.Inputs = numbers[:len(indices)], numbers[len(indices):2*len(indices)], numbers[2*len(indices):][:0]
	q.facts, q.Forms = make([]*internedFact, 0, inputs/2+1), make([][]byte, 0, len(indices)/2+1)
	for k, i := range indices {
		s := &w.steps[i]
		if s.list(w.questions, len(q.Forms)) {
			q.Forms = append(q.Forms, s.encoded)
		}
		q.Nodes[k], q.Places[k] = s.index, int32(w.first+i)
		// Values with one fact share a number: a rule cannot tell them apart.
		for _, in := range s.in {
			if in != nil && in.source().fact != nil && in.source().fact.list(w.questions, len(q.facts)) {
				q.facts = append(q.facts, in.source().fact)
			}
		}
	}
	q.Facts = make([][]byte, len(q.facts))
	for k, f := range q.facts {
		q.Facts[k] = w.table.Encoded[f.id]
	}
	next := int32(len(q.Facts))
	for _, i := range indices {
		s := &w.steps[i]
		for _, in := range s.in {
			q.Inputs = append(q.Inputs, in.numbered())
		}
		for j := range s.out {
			s.out[j].number = next
			next++
		}
	}
	return q
}

// list gives l the next place in a question, and reports whether it had none there.
func (l *questionIndex) list(question int32, next int) bool {
	if l.question == question {
		return false
	}
	l.question, l.index = question, int32(next)
	return true
}

// numbered returns the number by which the question being built knows an input.
func (v *slot) numbered() int32 {
	if v == nil {
		return -1
	}
	if v = v.source(); v.fact != nil {
		return v.fact.index
	}
	return v.number
}

// A reply is a plugin's, read node by node.
type reply struct {
	*wire.InferAnswer
	walker *walker
	// facts holds the question's and then the answer's. Those are nil until they are read.
	facts []*internedFact
}

// ask sends a question that starts at s, and checks that the reply answers for each node or says why not.
func (w *walker) ask(ctx context.Context, s *step, q question) (reply, error) {
	got, err := w.askUnlocked(ctx, s.rule, q.InferQuestion)
	if _, ok := errors.AsType[*registry.FaultError](err); ok {
		return reply{}, s.faultf("%w", err)
	}
	if err != nil {
		return reply{}, err
	}
	a := got.GetInfer()
	stopped := a.GetFailure() != nil || a.GetAsks() != nil
	if nodes := int(a.GetNodes()); nodes < 0 || nodes > len(q.Nodes) || stopped == (nodes == len(q.Nodes)) {
		return reply{}, s.faultf("it answered for %d nodes when asked about %d", nodes, len(q.Nodes))
	}
	outputs := 0
	for _, place := range q.Places[:a.GetNodes()] {
		outputs += len(w.steps[int(place)-w.first].out)
	}
	if len(a.GetOutputs()) != outputs {
		return reply{}, s.faultf("it gave %d facts for %d outputs", len(a.GetOutputs()), outputs)
	}
	for _, least := range a.GetAssumed() {
		if !w.mayAssume || !w.job.inputs.Has(least.GetSymbol()) || least.GetSize() < 1 {
			return reply{}, s.faultf("it assumed that %q is at least %d, which it may not", least.GetSymbol(), least.GetSize())
		}
		w.assumed[least.GetSymbol()] = max(w.assumed[least.GetSymbol()], least.GetSize())
	}
	w.merged = append(w.merged, a.GetMerged()...)
	return reply{a, w, append(slices.Clip(q.facts), make([]*internedFact, len(a.GetFacts()))...)}, nil
}

func (e *Engine) askUnlocked(ctx context.Context, rule *registry.Rule, q *wire.InferQuestion) (*wire.Answer, error) {
	e.mu.Unlock()
	defer e.mu.Lock()
	return e.session.Ask(ctx, rule, &wire.Question{Kind: &wire.Question_Infer{Infer: q}})
}

// next reads the facts of the next node's outputs.
func (r reply) next(s *step) (answer, error) {
	facts := make([]*internedFact, len(s.out))
	for k, at := range r.Outputs[:len(facts)] {
		if at < 0 || int(at) >= len(r.facts) {
			return answer{}, s.faultf("it names fact %d, of %d", at, len(r.facts))
		}
		if r.facts[at] == nil {
			var err error
			if r.facts[at], err = r.walker.decode(r.Facts[int(at)-len(r.facts)+len(r.Facts)]); err != nil {
				return answer{}, s.faultf("%w", err)
			}
		}
		facts[k] = r.facts[at]
	}
	r.Outputs = r.Outputs[len(facts):]
	return answer{facts: facts}, nil
}

func (e *Engine) decode(encoded []byte) (*internedFact, error) {
	if id, ok := e.table.Find(encoded); ok {
		return e.facts[id], nil
	}
	f, err := e.session.Decoder().Fact(encoded)
	if err != nil {
		return nil, err
	}
	return e.intern(f), nil
}
