package shape

import (
	"slices"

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
	// encoded holds the facts that were answered, one after another.
	encoded []byte
}

// Answer runs the rules of a region's nodes in order, up to the first that fails or asks about a subgraph.
// The function rule returns nil for an index that names no shape rule. Plugins leave this call to sdk.Serve.
func Answer(q *wire.InferQuestion, rule func(index int32) Func, settings string, d *wire.Decoder) *wire.InferAnswer {
	const usualFact = 48
	count := len(q.GetNodes())
	w := &walk{decoder: d, settings: settings, mergeDims: q.GetMergeDims(), encoded: make([]byte, 0, usualFact*count)}
	answer := &wire.InferAnswer{Nodes: make([]*wire.Facts, 0, count)}
	answer.Failure = outcome.Run(func() {
		w.values = slices.Grow(w.decode(q.GetFacts()), count)
		lists, facts := make([]wire.Facts, count), make([][]byte, 0, count)
		n := &Node{}
		for i, node := range q.GetNodes() {
			infer := rule(node.GetRule())
			if w.bind(n, node); infer == nil {
				outcome.Bug("the question names rule %d, which is no shape rule", node.GetRule())
			}
			if failure := outcome.Run(func() { n.applySchema(); infer(n) }); failure != nil {
				outcome.Fail(failure)
			}
			if answer.Asks = n.asks; n.asks != nil {
				return
			}
			for k := range n.outputs {
				facts = append(facts, w.give(n.finish(&n.outputs[k])))
			}
			lists[i].Facts = facts[len(facts)-len(n.outputs):]
			answer.Nodes = append(answer.Nodes, &lists[i])
		}
	})
	return answer
}

// give makes f the next value, and returns its encoding.
func (w *walk) give(f *fact.Fact) []byte {
	start := len(w.encoded)
	w.values, w.encoded = append(w.values, f), wire.AppendFact(w.encoded, f)
	return w.encoded[start:]
}

func (w *walk) decode(encoded [][]byte) []*fact.Fact {
	facts, err := w.decoder.Facts(encoded)
	if err != nil {
		outcome.Invalid("%v", err)
	}
	return facts
}

// bind makes n stand for the next node.
func (w *walk) bind(n *Node, node *wire.InferNode) {
	proto, err := w.decoder.Node(node.GetNode())
	if err != nil {
		outcome.Invalid("%v", err)
	}
	*n = Node{
		walk:    w,
		wire:    node,
		proto:   proto,
		schema:  schema.ONNX(proto.GetDomain(), proto.GetOpType(), int(node.GetOpset())),
		inputs:  n.inputs[:0],
		outputs: make([]fact.Fact, node.GetOutputs()),
	}
	for _, value := range node.GetInputs() {
		switch {
		case int(value) >= len(w.values):
			outcome.Bug("the question names value %d, but has %d", value, len(w.values))
		case value < 0:
			n.inputs = append(n.inputs, nil)
		default:
			n.inputs = append(n.inputs, w.values[value])
		}
	}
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
