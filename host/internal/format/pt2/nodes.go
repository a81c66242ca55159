package pt2

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/wire"
)

// scope reads the nodes of one graph of the file, which has names of its own.
type scope struct {
	*reader
	raw      *rawGraph
	graph    *program.Graph // that the nodes go to
	values   map[string]*program.Value
	weights  map[string]string // the weight that a name stands for; it is looked at only if it is used
	autocast bool
}

func (r *reader) newScope(raw *rawGraph, graph *program.Graph) *scope {
	return &scope{reader: r, raw: raw, graph: graph, values: make(map[string]*program.Value, len(raw.inputs)+len(raw.nodes))}
}

func (s *scope) lookup(name string) (*program.Value, error) {
	if v := s.values[name]; v != nil {
		return v, nil
	}
	weight, ok := s.weights[name]
	if !ok {
		return nil, s.archive.damaged("the value %s is used before it is computed", name)
	}
	v, err := s.weight(weight)
	s.values[name] = v
	return v, err
}

// result gives the value of a graph's output or of a wrapper's operand. None is nil.
func (s *scope) result(a *wire.Argument) (*program.Value, error) {
	switch a.GetKind() {
	case kindTensor, kindNumber:
		return s.lookup(a.GetText())
	case kindInt, kindFloat, kindBool:
		return literal(a)
	case kindNone:
		return nil, nil
	case kindHuge:
		return nil, diag.Errorf("the program returns the integer %s, which does not fit in an int64", a.GetText()).Tryf("return it as a float")
	default:
		return nil, diag.Errorf("the program returns a value that is neither a tensor nor a number: %s", a.GetText()).
			Tryf("return only tensors, numbers and None")
	}
}

func (s *scope) results(args []*wire.Argument) ([]*program.Value, error) {
	var values []*program.Value
	for _, a := range flatten(nil, args) {
		v, err := s.result(a)
		if err != nil {
			return nil, err
		}
		values = append(values, v)
	}
	return values, nil
}

func (s *scope) operator(target string) string {
	op, ok := s.operators[target]
	if !ok {
		op = operatorName(target)
		s.operators[target] = op
	}
	return op
}

func (s *scope) nodes() error {
	for _, raw := range s.raw.nodes {
		if slices.ContainsFunc(raw.outputs, func(a *wire.Argument) bool { return a.GetKind() == kindList }) {
			raw.outputs = flatten(nil, raw.outputs)
		}
		if raw.origin.Node == "" && len(raw.outputs) > 0 {
			raw.origin.Node = raw.outputs[0].GetText()
		}
		var err error
		switch op := s.operator(raw.target); op {
		case "higher_order::wrap_with_set_grad_enabled":
			err = s.inline(raw, 1, 2, s.autocast)
		case "higher_order::invoke_subgraph":
			err = s.inline(raw, 0, 2, s.autocast)
		case "higher_order::wrap_with_autocast":
			err = s.inline(raw, 4, 5, len(raw.args) > 2 && raw.args[2].GetInt() != 0)
		case "higher_order::auto_functionalized", "higher_order::auto_functionalized_v2":
			err = s.unwrap(raw)
		case innerTensorOp:
			err = s.innerTensor(raw)
		case vmapSetUp:
		case vmapEnd:
			err = s.closeVmap(&raw.origin)
		case "higher_order::with_effects":
			err = s.withEffects(raw)
		default:
			err = s.node(op, raw)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scope) node(op string, raw *rawNode) error {
	n := &program.Node{Call: &wire.Call{Op: op, Arguments: raw.args}, Autocast: s.autocast, Origin: &raw.origin}
	for _, g := range raw.graphs {
		sub, err := s.subgraph(g)
		if err != nil {
			return err
		}
		n.Graphs = append(n.Graphs, sub)
	}
	s.convertHuge(raw)
	moves := s.changesDevice(op, raw)
	n.Inputs = make([]*program.Value, 0, len(raw.args))
	if err := s.link(n, raw.args); err != nil {
		return err
	}
	n.Outputs = make([]*program.Value, 0, len(raw.outputs))
	for _, a := range raw.outputs {
		switch {
		case isValue(a):
			v, refused := s.value(s.raw, a.GetText())
			if refused != nil {
				return refused.Detailf("it is a result of %s, %s", op, n.Origin)
			}
			s.values[v.Name], n.Outputs = v, append(n.Outputs, v)
		case a.GetKind() != kindNone || len(n.Graphs) == 0: // subgraphs drop their None too
			n.Outputs = append(n.Outputs, nil)
		}
	}
	s.graph.Nodes = append(s.graph.Nodes, n)
	if moves {
		s.values[n.Outputs[0].Name] = s.clone(n.Outputs[0], n.Origin)
	}
	return nil
}

// convertHuge turns an integer that does not fit in an int64 into a float if the call's tensors are floating-point,
// since PyTorch then does the same. A comparison's result may be boolean.
func (s *scope) convertHuge(raw *rawNode) {
	for _, huge := range raw.args {
		if huge.GetKind() != kindHuge {
			continue
		}
		floating, integral := false, false
		for _, a := range flatten(flatten(nil, raw.args), raw.outputs) {
			if m := s.raw.tensors[a.GetText()]; m != nil && a.GetKind() == kindTensor {
				t, _ := elementType(m.scalarType)
				floating, integral = floating || t.IsFloat(), integral || !t.IsFloat() && t != dtype.Bool
			}
		}
		if floating && !integral {
			huge.Kind, huge.Text = kindFloat, ""
		}
	}
}

// changesDevice reports whether a conversion copies because its result is on another device. Rules see no devices.
func (s *scope) changesDevice(op string, raw *rawNode) bool {
	if !strings.HasPrefix(op, "aten::to.") && op != "aten::type_as.default" || len(raw.args) == 0 || len(raw.outputs) != 1 || !isValue(raw.outputs[0]) {
		return false
	}
	from, to := s.raw.tensors[raw.args[0].GetText()], s.raw.tensors[raw.outputs[0].GetText()]
	return from != nil && to != nil && from.device != to.device
}

// link makes the arguments refer to the node's inputs, where they named values.
func (s *scope) link(n *program.Node, args []*wire.Argument) error {
	for _, a := range args {
		switch a.GetKind() {
		case kindTensor, kindNumber:
			v, err := s.lookup(a.GetText())
			if err != nil {
				return err
			}
			if s.subclasses[v] != nil {
				return errPickled(v.Name)
			}
			if a.Kind, a.Int, a.Text = kindTensor, int64(len(n.Inputs)), ""; v.Number {
				a.Kind = kindNumber
			}
			n.Inputs = append(n.Inputs, v)
		case kindList:
			if err := s.link(n, a.GetItems()); err != nil {
				return err
			}
		case kindGraph:
			if a.GetInt() < 0 || a.GetInt() >= int64(len(n.Graphs)) {
				return s.archive.damaged("%s lacks a subgraph", n.Call.GetOp())
			}
			a.Items = n.Graphs[a.GetInt()].ResultTypes()
		case kindHuge:
			return diag.Errorf("cannot export %s, which is given the integer %s", n.Call.GetOp(), a.GetText()).Detailf("%s", n.Origin).
				Detailf("it does not fit in an int64").Tryf("a number of at most 2**63 - 1, or a float")
		case kindRefused:
			return diag.Errorf("cannot export %s, which is given %s", n.Call.GetOp(), a.GetText()).Detailf("%s", n.Origin)
		default:
		}
	}
	return nil
}

func (s *scope) subgraph(raw *rawGraph) (*program.Graph, error) {
	g := &program.Graph{}
	inner := s.newScope(raw, g)
	inner.autocast = s.autocast
	for _, a := range raw.inputs {
		if !isValue(a) {
			// The caller passes a literal, which the subgraph has baked in.
			g.Inputs = append(g.Inputs, &program.Value{Number: true})
			continue
		}
		v, refused := s.value(raw, a.GetText())
		if refused != nil {
			return nil, refused
		}
		inner.values[v.Name], g.Inputs = v, append(g.Inputs, v)
	}
	if err := inner.nodes(); err != nil {
		return nil, err
	}
	outputs, err := inner.results(raw.outputs)
	g.Outputs = slices.DeleteFunc(outputs, func(v *program.Value) bool { return v == nil })
	return g, err
}
