package lowering

import (
	"errors"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// addNarrowing adds a step that quantizes or packs. It stays in the fragment as a node for the host to fold.
func (a *assembly) addNarrowing(step *wire.Step, inputs []*graph.Value) ([]*graph.Value, error) {
	if a.rule.GetKind() != wire.RuleKind_RULE_KIND_STORE || len(a.open) > 0 || len(inputs) == 0 {
		return nil, errors.New("it quantizes or packs no value, does so in a subgraph, or is no rule that stores weights")
	}
	n := &graph.Node{Domain: graph.HostDomain, Inputs: inputs}
	var results []*fact.Fact
	if q := step.GetQuantize(); q != nil {
		n.Op, results = graph.QuantizeOp, quantizedFacts(q, factsOf(inputs))
		n.Attrs = []*onnx.AttributeProto{
			onnx.Attr("bits", int64(q.GetBits())), onnx.Attr("axis", int64(q.GetAxis())), onnx.Attr("block", q.GetBlock()),
			onnx.Attr("symmetric", q.GetSymmetric()), onnx.Attr("balanced", q.GetBalanced()),
			onnx.Attr("types", []int64{int64(q.GetLevels()), int64(q.GetScales())}),
		}
	} else {
		pack := step.GetPack()
		n.Op, results = graph.PackOp, packedFacts(pack, inputs[0].Fact)
		n.Attrs = []*onnx.AttributeProto{onnx.Attr("bits", int64(pack.GetBits())), onnx.Attr("type", int64(pack.GetType()))}
	}
	if results == nil {
		return nil, errors.New("it quantizes or packs a value that does not fit the step")
	}
	for _, f := range results {
		n.Outputs = append(n.Outputs, &graph.Value{Fact: f})
	}
	a.nodes = append(a.nodes, n)
	return n.Outputs, nil
}

func isWideFloat(t dtype.Type) bool { return t.IsFloat() && t.Computable() }

func isByte(t dtype.Type) bool { return t == dtype.Uint8 || t == dtype.Int8 }

// quantizedFacts returns nil if the step does not fit its inputs.
func quantizedFacts(q *wire.Quantize, inputs []*fact.Fact) []*fact.Fact {
	const maxPaddedBlock = 256
	matrix, axis, levels, scales := inputs[0], int(q.GetAxis()), dtype.Type(q.GetLevels()), dtype.Type(q.GetScales())
	count, fixed := matrix.Count()
	if !fixed || count == 0 || len(matrix.Dims) != 2 || !isWideFloat(matrix.Type) || axis != 0 && axis != 1 ||
		q.GetBits() < 2 || q.GetBits() > 8 || !isByte(levels) || !isWideFloat(scales) {
		return nil
	}
	dims, _ := sym.Consts(matrix.Dims)
	length, block := dims[axis], q.GetBlock()
	if block < 1 || block > max(length, maxPaddedBlock) {
		return nil
	}
	for _, gains := range inputs[1:] {
		if n, fixed := gains.Count(); !fixed || n != length || !isWideFloat(gains.Type) {
			return nil
		}
	}
	dims[axis] = (length + block - 1) / block
	perBlock := sym.Ints(dims...)
	dims[axis] *= block
	return []*fact.Fact{
		fact.Tensor(levels, sym.Ints(dims...)...), fact.Tensor(scales, perBlock...), fact.Tensor(levels, perBlock...), fact.Tensor(dtype.Float32, sym.Int(length)),
	}
}

// packedFacts returns nil if the step does not fit its input.
func packedFacts(pack *wire.Pack, x *fact.Fact) []*fact.Fact {
	to, bits := dtype.Type(pack.GetType()), int(pack.GetBits())
	if count, fixed := x.Count(); !fixed || count == 0 {
		return nil
	}
	dims, _ := sym.Consts(x.Dims)
	switch last := len(dims) - 1; {
	case to == dtype.Uint8 && bits == 4 && isByte(x.Type) && last >= 0:
		dims[last] = (dims[last] + 1) / 2
	case bits != to.Bits():
		return nil
	case to == x.Type && to.Computable(), to == dtype.Float16 && isWideFloat(x.Type), (to == dtype.Uint4 || to == dtype.Int4) && isByte(x.Type):
	default:
		return nil
	}
	return []*fact.Fact{fact.Tensor(to, sym.Ints(dims...)...)}
}
