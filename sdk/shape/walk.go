package shape

import (
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/internal/outcome"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// walk is the state of one question.
type walk struct {
	values    []*fact.Fact
	decoder   *wire.Decoder
	settings  string
	mergeDims bool
}

// Answer runs the rules of a region's nodes in order, up to the first that fails or asks about a subgraph.
// The function rule returns nil for an index that names no shape rule. Plugins leave this call to sdk.Serve.
func Answer(q *wire.InferQuestion, rule func(index int32) Func, settings string, d *wire.Decoder) *wire.InferAnswer {
	w := &walk{decoder: d, settings: settings, mergeDims: q.GetMergeDims()}
	answer := &wire.InferAnswer{Nodes: make([]*wire.Facts, 0, len(q.GetNodes()))}
	answer.Failure = outcome.Run(func() {
		w.values = w.decode(q.GetFacts())
		for _, node := range q.GetNodes() {
			n, infer := w.bind(node), rule(node.GetRule())
			if infer == nil {
				outcome.Bug("the question names rule %d, which is no shape rule", node.GetRule())
			}
			if failure := outcome.Run(func() { n.applySchema(); infer(n) }); failure != nil {
				outcome.Fail(failure)
			}
			if answer.Asks = n.asks; n.asks != nil {
				return
			}
			first := len(w.values)
			for _, f := range n.outputs {
				w.values = append(w.values, n.finish(f))
			}
			answer.Nodes = append(answer.Nodes, &wire.Facts{Facts: wire.EncodeFacts(w.values[first:])})
		}
	})
	return answer
}

func (w *walk) decode(encoded []*wire.Fact) []*fact.Fact {
	facts, err := w.decoder.Facts(encoded)
	if err != nil {
		outcome.Invalid("%v", err)
	}
	return facts
}

func (w *walk) bind(node *wire.InferNode) *Node {
	n := &Node{
		walk:    w,
		wire:    node,
		schema:  schema.ONNX(node.GetNode().GetDomain(), node.GetNode().GetOpType(), int(node.GetOpset())),
		inputs:  make([]*fact.Fact, len(node.GetInputs())),
		outputs: make([]fact.Fact, node.GetOutputs()),
	}
	for i, value := range node.GetInputs() {
		if int(value) >= len(w.values) {
			outcome.Bug("the question names value %d, but has %d", value, len(w.values))
		}
		if value >= 0 {
			n.inputs[i] = w.values[value]
		}
	}
	return n
}

// applySchema checks the inputs of a standard operator, and gives each output the type that its schema implies.
func (n *Node) applySchema() {
	if n.schema == nil {
		return
	}
	if !n.schema.RuntimeOnly {
		n.checkInputs()
	}
	for i := range n.outputs {
		p := n.schema.Output(i)
		if p == nil || p.Tensors == 0 || p.Sequences != 0 || p.Other {
			continue
		}
		if p.Tensors&(p.Tensors-1) == 0 {
			n.Out(i).SetType(p.Tensors.Types()[0])
		} else if in, ok := n.binding(p); ok {
			n.Out(i).SetType(in.Type())
		} else {
			n.Out(i).SetType(dtype.Unknown)
		}
	}
}

func (n *Node) checkInputs() {
	for i := range max(len(n.inputs), n.schema.MinInputs) {
		p := n.schema.Input(i)
		if p == nil || p.Optional && !n.Has(i) {
			continue
		}
		in := n.In(i)
		if first, ok := n.binding(p); ok && in.typed() && in.Type() != first.Type() {
			n.Invalid("%s is %s and %s is %s, but they must have one element type", first, first.Type(), in, in.Type())
		}
	}
}

// binding returns the first input whose element type is known and decides that of p.
func (n *Node) binding(p *schema.Param) (Input, bool) {
	if p.Variadic && p.Heterogeneous {
		return Input{}, false
	}
	for i := range n.inputs {
		formal := n.schema.Input(i)
		if formal == nil || formal.TypeVar != p.TypeVar || formal.Variadic && formal.Heterogeneous {
			continue
		}
		if in := (Input{n, i}); n.Has(i) && in.typed() {
			return in, true
		}
	}
	return Input{}, false
}

func (in Input) typed() bool { return in.Fact().Kind == fact.KindTensor && in.Type() != dtype.Unknown }
