// Package autocast spells out the casts of a program captured under torch.autocast. The file shows only the type
// of each result, and an operator that autocast handles computes in that type.
package autocast

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// Run adds the casts to g and its subgraphs.
func Run(s *registry.Session, g *program.Graph) error {
	// A region inside the program is marked. One around the whole capture shows only in the types.
	around := slices.ContainsFunc(g.Nodes, func(n *program.Node) bool { return !n.Autocast && needsCasts(s, n) })
	nodes := make([]*program.Node, 0, len(g.Nodes))
	for _, n := range g.Nodes {
		for _, sub := range n.Graphs {
			if err := Run(s, sub); err != nil {
				return err
			}
		}
		if !n.Autocast && !around {
			nodes = append(nodes, n)
			continue
		}
		target, err := computedIn(s, n)
		if err != nil {
			return err
		}
		for i, in := range n.Inputs {
			if t := typeOf(in); target != dtype.Unknown && t != dtype.Unknown && t != target {
				c := cast(in, target)
				c.Origin, n.Inputs[i], nodes = n.Origin, c.Outputs[0], append(nodes, c)
			}
		}
		nodes = append(nodes, n)
	}
	g.Nodes = nodes
	return nil
}

// needsCasts reports whether only autocast explains the type of a node's result: none of its inputs has that type,
// or its weight is wider. Other mixed types prove nothing, since some operators take a float32 mask or template.
func needsCasts(s *registry.Session, n *program.Node) bool {
	if len(n.Outputs) == 0 || typeOf(n.Outputs[0]) == dtype.Unknown {
		return false
	}
	result, same, other := typeOf(n.Outputs[0]), false, false
	for _, in := range n.Inputs {
		t := typeOf(in)
		same, other = same || t == result, other || t != result && t.Bits() >= 16
	}
	widerWeight := slices.ContainsFunc(n.Call.GetArguments(), func(a *wire.Argument) bool {
		return a.GetName() == "weight" && a.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_TENSOR && typeOf(n.Inputs[a.GetInt()]).Bits() > result.Bits()
	})
	if (same || !other) && !widerWeight {
		return false
	}
	target, _ := computedIn(s, n) // Run meets the same error
	return target != dtype.Unknown
}

func cast(v *program.Value, to dtype.Type) *program.Node {
	return &program.Node{
		Call: &wire.Call{Op: "aten::_to_copy.default", Arguments: []*wire.Argument{
			{Name: "self", Kind: wire.ArgumentKind_ARGUMENT_KIND_TENSOR},
			{Name: "dtype", Kind: wire.ArgumentKind_ARGUMENT_KIND_TYPE, Int: int64(to)},
		}},
		Inputs:  []*program.Value{v},
		Outputs: []*program.Value{{Name: v.Name, Recorded: fact.Tensor(to, v.Recorded.Dims...), Layout: v.Layout}},
	}
}

// typeOf gives the type that a value has if autocast may have cast to or from it. Doubles are left alone.
func typeOf(v *program.Value) dtype.Type {
	if v == nil || v.Number || v.Recorded == nil || !v.Recorded.Type.IsFloat() || v.Recorded.Type == dtype.Float64 {
		return dtype.Unknown
	}
	return v.Recorded.Type
}

// computedIn gives the type that autocast cast the inputs of n to, or dtype.Unknown if it left them alone.
func computedIn(s *registry.Session, n *program.Node) (dtype.Type, error) {
	if !castable(n.Call) {
		return dtype.Unknown, nil
	}
	target := dtype.Unknown
	for _, out := range n.Outputs {
		if t := typeOf(out); t != dtype.Unknown {
			if target != dtype.Unknown && t != target {
				return dtype.Unknown, nil
			}
			target = t
		}
	}
	if target == dtype.Unknown || target == dtype.Float32 {
		return target, nil
	}
	// An operator that gives a half result from float32 inputs by itself leaves them their range.
	// Only its rules tell a norm from a linear layer here: the file records the same types for both.
	rules, err := s.Candidates(wire.RuleKind_RULE_KIND_LOWER, n.Call.GetOp())
	if slices.ContainsFunc(rules, (*registry.Rule).GetMixedPrecision) || onlyScalarsDiffer(n, target) {
		return dtype.Unknown, err
	}
	return target, err
}

// castable reports whether a call is of an ATen operator that neither aliases an argument nor is told a type.
func castable(call *wire.Call) bool {
	signature := schema.Torch(call.GetOp())
	return signature != nil && strings.HasPrefix(call.GetOp(), "aten::") &&
		!slices.ContainsFunc(signature.Args, func(a schema.Arg) bool { return a.Aliased }) &&
		!slices.ContainsFunc(call.GetArguments(), func(a *wire.Argument) bool { return a.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_TYPE })
}

// onlyScalarsDiffer reports whether type promotion explains the result: the inputs with axes all have its type.
func onlyScalarsDiffer(n *program.Node, result dtype.Type) bool {
	promoted := false
	for _, in := range n.Inputs {
		if t := typeOf(in); t != dtype.Unknown && len(in.Recorded.Dims) > 0 {
			if t != result {
				return false
			}
			promoted = true
		}
	}
	return promoted
}
