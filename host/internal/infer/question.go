package infer

import (
	"context"
	"errors"

	"github.com/opdock/opdock/host/internal/registry"
	"github.com/opdock/opdock/sdk/wire"
)

// question describes the nodes at these indices. Each input is known, or is an output of an earlier one of them,
// or stands for such a value.
func (w *walker) question(indices []int) *wire.InferQuestion {
	q := &wire.InferQuestion{MergeDims: w.options.MergeDims, Nodes: make([]*wire.InferNode, len(indices))}
	w.questions++
	inputs := 0
	for _, i := range indices {
		inputs += len(w.steps[i].in)
		for _, in := range w.steps[i].in {
			if in == nil {
				continue
			}
			// Values with one fact share a number: a rule cannot tell them apart.
			if f := in.source().fact; f != nil && f.question != w.questions {
				f.question, f.number, q.Facts = w.questions, int32(len(q.Facts)), append(q.Facts, f.encoded)
			}
		}
	}
	nodes, numbers, next := make([]wire.InferNode, len(indices)), make([]int32, 0, inputs), int32(len(q.Facts))
	for k, i := range indices {
		s, node := &w.steps[i], &nodes[k]
		for _, in := range s.in {
			if in == nil {
				numbers = append(numbers, -1)
			} else if in = in.source(); in.fact != nil {
				numbers = append(numbers, in.fact.number)
			} else {
				numbers = append(numbers, in.number)
			}
		}
		for j := range s.out {
			s.out[j].number = next
			next++
		}
		node.Rule, node.Opset, node.Node, node.Fresh = s.rule.Index, s.opset, s.encoded, w.prefix(i)
		node.Inputs, node.Outputs, node.Omitted = numbers[len(numbers)-len(s.in):], int32(len(s.out)), s.omitted
		q.Nodes[k] = node
	}
	return q
}

// ask sends a question that starts at s, and checks that the reply answers for each node or says why not.
func (w *walker) ask(ctx context.Context, s *step, q *wire.InferQuestion) (*wire.InferAnswer, error) {
	reply, err := w.askUnlocked(ctx, s.rule, q)
	if _, ok := errors.AsType[*registry.FaultError](err); ok {
		return nil, s.faultf("%w", err)
	}
	if err != nil {
		return nil, err
	}
	if failure := reply.GetFailure(); failure != nil {
		return nil, s.faultf("%s", failure.GetMessage())
	}
	a := reply.GetInfer()
	stopped := a.GetFailure() != nil || a.GetAsks() != nil
	if got := len(a.GetNodes()); got > len(q.Nodes) || stopped == (got == len(q.Nodes)) {
		return nil, s.faultf("it answered for %d nodes when asked about %d", got, len(q.Nodes))
	}
	return a, nil
}

func (e *Engine) askUnlocked(ctx context.Context, rule *registry.Rule, q *wire.InferQuestion) (*wire.Answer, error) {
	e.mu.Unlock()
	defer e.mu.Lock()
	return e.session.Ask(ctx, rule, &wire.Question{Kind: &wire.Question_Infer{Infer: q}})
}

// decode reads the facts that a rule gave for the outputs of s.
func (w *walker) decode(s *step, encoded *wire.Facts) (answer, error) {
	if got := len(encoded.GetFacts()); got != len(s.Outputs) {
		return answer{}, s.faultf("it gave %d facts for %d outputs", got, len(s.Outputs))
	}
	facts := w.lists.Take(len(s.Outputs))
	for k, given := range encoded.GetFacts() {
		if facts[k] = w.facts[string(given)]; facts[k] == nil {
			f, err := w.session.Decoder().Fact(given)
			if err != nil {
				return answer{}, s.faultf("%w", err)
			}
			facts[k] = w.intern(f)
		}
	}
	return answer{facts: facts}, nil
}
