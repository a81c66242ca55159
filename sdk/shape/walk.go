package shape

import (
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// walk is the state of one question.
type walk struct {
	*wire.InferQuestion
	answer   *wire.InferAnswer
	decoder  *wire.Decoder
	settings string

	// facts holds the distinct ones, as table numbers them, and values gives that number for each value.
	table  *wire.Table
	facts  []*fact.Fact
	values []int32
	node   Node
}

// form is a wire.Form with what follows from it.
type form struct {
	*wire.Form
	infer  Func
	schema *schema.Op // nil for an operator that has none
}

// Answer runs the rules of a region's nodes in order, up to the first that fails or asks about a subgraph.
// The function rule returns nil for an index that names no shape rule. Plugins leave this call to sdk.Serve.
func Answer(q *wire.InferQuestion, rule func(index int32) Func, settings string, d *wire.Decoder) *wire.InferAnswer {
	count := len(q.GetNodes())
	w := &walk{
		InferQuestion: q, answer: &wire.InferAnswer{Outputs: make([]int32, 0, count)}, decoder: d, settings: settings,
		table: wire.NewTable(q.GetFacts()),
	}
	w.answer.Failure = outcome.Run(func() {
		w.facts, w.values = w.decode(q.GetFacts()), make([]int32, len(q.GetFacts()), len(q.GetFacts())+count)
		for i := range w.values {
			w.values[i] = int32(i)
		}
		forms, inputs := make([]form, len(q.GetForms())), q.GetInputs()
		for i, at := range q.GetNodes() {
			f := &forms[at]
			if f.Form == nil {
				*f = w.form(q.GetForms()[at], rule)
			}
			if !w.step(f, q.GetPlaces()[i], inputs[:f.GetInputs()]) {
				return
			}
			inputs = inputs[f.GetInputs():]
			w.answer.Nodes++
		}
	})
	w.answer.Facts = w.table.Encoded[len(q.GetFacts()):]
	return w.answer
}

func (w *walk) decode(encoded [][]byte) []*fact.Fact {
	facts, err := w.decoder.Facts(encoded)
	if err != nil {
		outcome.Invalid("%v", err)
	}
	return facts
}

func (w *walk) form(encoded []byte, rule func(int32) Func) form {
	f, err := w.decoder.Form(encoded)
	if err != nil {
		outcome.Invalid("%v", err)
	}
	return newForm(f, rule)
}

func newForm(f *wire.Form, rule func(int32) Func) form {
	infer := rule(f.GetRule())
	if infer == nil {
		outcome.Bug("the question names rule %d, which is no shape rule", f.GetRule())
	}
	return form{f, infer, schema.ONNX(f.GetNode().GetDomain(), f.GetNode().GetOpType(), int(f.GetOpset()))}
}

// step answers for one node, unless its rule asks about a subgraph.
func (w *walk) step(f *form, place int32, inputs []int32) bool {
	n := &w.node
	*n = Node{walk: w, form: f, place: place, inputs: n.inputs[:0], outputs: append(n.outputs[:0], make([]fact.Fact, f.GetOutputs())...)}
	for _, value := range inputs {
		var in *fact.Fact
		if value >= 0 {
			in = w.facts[w.values[value]]
		}
		n.inputs = append(n.inputs, in)
	}
	// A rule that stops early ends only this Run.
	if failure := outcome.Run(func() { n.applySchema(); n.form.infer(n) }); failure != nil {
		outcome.Fail(failure)
	}
	if w.answer.Asks = n.asks; n.asks != nil {
		return false
	}
	first := len(w.values)
	for i := range n.outputs {
		number, added := w.table.Add(n.finish(&n.outputs[i]))
		if w.values = append(w.values, number); added {
			w.facts = append(w.facts, new(n.outputs[i]))
		}
	}
	w.answer.Outputs = append(w.answer.Outputs, w.values[first:]...)
	return true
}
