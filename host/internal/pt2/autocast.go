package pt2

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/program"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// autocastType gives the type that a value has if autocast may have cast to or from it. Doubles are left alone.
func autocastType(v *program.Value) dtype.Type {
	if v == nil || v.Number || v.Recorded == nil || !v.Recorded.Type.IsFloat() || v.Recorded.Type == dtype.Float64 {
		return dtype.Unknown
	}
	return v.Recorded.Type
}

// cast spells out what autocast did to the inputs of n. The file shows only the type of the results, and
// an operator that autocast handles computes in that type.
func (s *scope) cast(n *program.Node) {
	target := dtype.Unknown
	for _, out := range n.Outputs {
		if t := autocastType(out); t != dtype.Unknown {
			if target != dtype.Unknown && t != target {
				return
			}
			target = t
		}
	}
	signature := schema.Torch(n.Call.GetOp())
	if target == dtype.Unknown || signature == nil || mixesByItself(n, target) ||
		slices.ContainsFunc(signature.Args, func(a schema.Arg) bool { return a.Aliased }) ||
		slices.ContainsFunc(n.Call.GetArguments(), func(a *wire.Argument) bool { return a.GetKind() == kindType }) {
		return
	}
	for i, in := range n.Inputs {
		if t := autocastType(in); t != dtype.Unknown && t != target {
			n.Inputs[i] = s.emit("aten::_to_copy.default", n.Origin, in, fact.Tensor(target, in.Recorded.Dims...),
				&wire.Argument{Name: "dtype", Kind: kindType, Int: int64(target)})
			n.Inputs[i].Layout = in.Layout
		}
	}
}

// mixesByItself reports whether n gives a half result from float32 inputs without autocast, which leaves those
// inputs their range: the statistics of a norm, the scales of a quantizer, and scalars beside a half tensor.
// Only the name tells a norm from a linear layer here: the file records the same types for both.
func mixesByItself(n *program.Node, result dtype.Type) bool {
	if result == dtype.Float32 {
		return false
	}
	if op := n.Call.GetOp(); strings.Contains(op, "_norm") || strings.Contains(op, "quantize") {
		return true
	}
	promoted := false
	for _, in := range n.Inputs {
		if t := autocastType(in); t != dtype.Unknown && len(in.Recorded.Dims) > 0 {
			if t != result {
				return false
			}
			promoted = true
		}
	}
	return promoted
}
