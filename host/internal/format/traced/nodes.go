package traced

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

func (r *reader) node(n *graph.Node) (*program.Node, error) {
	name, overload, _ := strings.Cut(n.Op, ":")
	op := n.Domain + "::" + name
	origin := &graph.Origin{Node: n.Name, Module: string(n.Attr("module").GetS()), Stack: string(n.Attr("stack").GetS())}
	call := &wire.Call{}
	if err := protojson.Unmarshal(n.Attr("call").GetS(), call); err != nil || n.Domain == "" {
		return nil, r.damaged("%s is not a call of a PyTorch operator", n)
	}
	inputs, err := r.lookUp(n.Inputs)
	if err != nil {
		return nil, err
	}
	if !link(call.Arguments, inputs) {
		return nil, r.damaged("the arguments of %s do not match its inputs", n)
	}
	node := &program.Node{
		Call:   &wire.Call{Op: op + "." + cmp.Or(overload, "default"), Arguments: call.Arguments},
		Inputs: inputs, Outputs: make([]*program.Value, len(n.Outputs)), Origin: origin,
	}
	for i, out := range n.Outputs {
		if out == nil {
			continue
		}
		f := out.Declared
		if f == nil || f.Kind != fact.KindTensor || !f.Ranked {
			return nil, r.damaged("it gives no type and rank for %q", out.Name)
		}
		node.Outputs[i] = r.define(out, f.Map(fixedOnly))
	}
	if len(n.Subgraphs) > 0 {
		return node, r.control(n, node)
	}
	return node, nil
}

// body reads the nodes of a graph into another, and returns the outputs.
func (r *reader) body(from *graph.Graph, into *program.Graph) ([]*program.Value, error) {
	for _, n := range from.Nodes {
		node, err := r.node(n)
		if err != nil {
			return nil, err
		}
		into.Nodes = append(into.Nodes, node)
	}
	return r.lookUp(from.Outputs)
}

// fixedOnly keeps a result's dim if it is a number. Lowering then sends its questions ahead, and checks the answers.
func fixedOnly(dim sym.Expr) sym.Expr {
	if _, fixed := dim.Const(); fixed {
		return dim
	}
	return sym.Unknown()
}

// link marks the inputs that the arguments take as Python numbers. It reports whether all that they refer to exists.
func link(arguments []*wire.Argument, inputs []*program.Value) bool {
	for _, a := range arguments {
		switch a.GetKind() {
		case wire.ArgumentKind_ARGUMENT_KIND_TENSOR, wire.ArgumentKind_ARGUMENT_KIND_NUMBER:
			if a.GetInt() < 0 || a.GetInt() >= int64(len(inputs)) {
				return false
			}
			if in := inputs[a.GetInt()]; a.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_NUMBER {
				in.Number = true
			}
		case wire.ArgumentKind_ARGUMENT_KIND_GRAPH:
			return false
		default:
		}
		if !link(a.GetItems(), inputs) {
			return false
		}
	}
	return true
}
