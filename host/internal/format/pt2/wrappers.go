package pt2

import (
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/wire"
)

// inline puts the nodes of a region in its place. Its graph is the argument at this position, and its operands start at another.
func (s *scope) inline(raw *rawNode, position, firstOperand int, autocast bool) error {
	if len(raw.graphs) != 1 || len(raw.args) < firstOperand || raw.args[position].GetKind() != kindGraph {
		return s.archive.damaged("%s lacks its subgraph", raw.target)
	}
	operands, err := s.results(raw.args[firstOperand:])
	if err != nil {
		return err
	}
	inner := s.newScope(raw.graphs[0], s.graph)
	inner.autocast = autocast
	if err := inner.bind(inner.raw.inputs, operands); err != nil {
		return err
	}
	if err := inner.nodes(); err != nil {
		return err
	}
	results, err := inner.results(inner.raw.outputs)
	if err != nil || !slices.ContainsFunc(raw.outputs, isValue) {
		return err
	}
	return s.bind(raw.outputs, results)
}

func (s *scope) bind(names []*wire.Argument, values []*program.Value) error {
	if len(names) != len(values) {
		return s.archive.damaged("a region has %d values where it needs %d", len(values), len(names))
	}
	for i, a := range names {
		if isValue(a) {
			s.values[a.GetText()] = values[i]
		}
	}
	return nil
}

// withEffects reads a call that has an effect. Its wrapper takes a token and the operator first, and gives a token first.
func (s *scope) withEffects(raw *rawNode) error {
	if len(raw.args) < 2 {
		return s.archive.damaged("%s lacks its operator", raw.target)
	}
	call := &rawNode{args: raw.args[2:], outputs: raw.outputs[min(1, len(raw.outputs)):], graphs: raw.graphs, origin: raw.origin}
	if !slices.ContainsFunc(call.outputs, isValue) {
		call.outputs = nil
	}
	return s.node(s.operator(raw.args[1].GetText()), call)
}

// emit adds a call whose first argument is self, and returns its result.
func (s *scope) emit(op string, origin *graph.Origin, self *program.Value, recorded *fact.Fact, args ...*wire.Argument) *program.Value {
	result := &program.Value{Name: self.Name, Recorded: recorded}
	s.graph.Nodes = append(s.graph.Nodes, &program.Node{
		Call:   &wire.Call{Op: op, Arguments: append([]*wire.Argument{{Name: "self", Kind: kindTensor}}, args...)},
		Inputs: []*program.Value{self}, Outputs: []*program.Value{result}, Origin: origin,
	})
	return result
}

func (s *scope) clone(v *program.Value, origin *graph.Origin) *program.Value {
	copied := s.emit("aten::clone.default", origin, v, v.Recorded)
	copied.Layout = v.Layout
	return copied
}

// unwrap turns the functional form of a custom operator that writes back into that operator, applied to copies.
// The wrapper's arguments are the operator, those that it only reads, the bases of the others, and for each
// of those, under names that start with an underscore, which view of which base it is.
// Its results are the operator's, then the new values of the bases.
func (s *scope) unwrap(raw *rawNode) error {
	described := map[string]*wire.Argument{}
	for _, a := range raw.args {
		described[a.GetName()] = a
	}
	bases, err := s.results(described["_all_bases"].GetItems())
	if err != nil {
		return err
	}
	own := len(raw.outputs) - len(bases)
	if len(bases) == 0 || own < 0 || slices.ContainsFunc(bases, func(v *program.Value) bool { return v == nil || v.Recorded == nil }) {
		return diag.Errorf("cannot export this form of a custom operator that writes to its arguments").
			Detailf("%s", &raw.origin).Tryf("save the program without run_decompositions()")
	}
	for i, base := range bases {
		bases[i] = s.clone(base, &raw.origin)
	}
	call := &rawNode{outputs: raw.outputs[:own], origin: raw.origin}
	if own == 1 && raw.outputs[0].GetKind() == kindNone {
		call.outputs = nil
	}
	view := func(prefix string) *wire.Argument { return s.writtenView(raw, bases, described, prefix) }
	inList := map[string]bool{}
	for _, a := range raw.args[1:] {
		name, internal := strings.CutPrefix(a.GetName(), "_")
		if list, ok := strings.CutSuffix(name, "_length"); ok && internal {
			written := &wire.Argument{Name: list, Kind: kindList}
			for i := range min(a.GetInt(), int64(len(raw.args))) {
				item := list + "_" + strconv.FormatInt(i, 10)
				written.Items, inList[item] = append(written.Items, view("_"+item)), true
			}
			call.args = append(call.args, written)
		} else if tensor, ok := strings.CutSuffix(name, "_base_index"); ok && internal && !inList[tensor] {
			written := view("_" + tensor)
			written.Name = tensor
			call.args = append(call.args, written)
		} else if !internal {
			call.args = append(call.args, a)
		}
	}
	if err := s.node(s.operator(raw.args[0].GetText()), call); err != nil {
		return err
	}
	return s.bind(raw.outputs[own:], bases)
}

// writtenView gives the argument that the wrapper's arguments with this prefix describe.
func (s *scope) writtenView(raw *rawNode, bases []*program.Value, described map[string]*wire.Argument, prefix string) *wire.Argument {
	index := described[prefix+"_base_index"]
	if index.GetKind() != kindInt || index.GetInt() < 0 || index.GetInt() >= int64(len(bases)) {
		return &wire.Argument{}
	}
	v := bases[index.GetInt()]
	op, stem, names := "aten::slice.Tensor", prefix+"_slice_", []string{"dim", "start", "end"}
	if described[prefix+"_size"] != nil {
		op, stem, names = "aten::as_strided.default", prefix+"_", []string{"size", "stride", "storage_offset"}
	}
	var args []*wire.Argument
	for _, name := range names {
		if a := described[stem+name]; a != nil {
			args = append(args, &wire.Argument{Name: name, Kind: a.GetKind(), Int: a.GetInt(), Text: a.GetText(), Items: a.GetItems()})
		}
	}
	if args != nil {
		v = s.emit(op, &raw.origin, v, fact.Unranked(v.Recorded.Type), args...)
		if s.link(s.graph.Nodes[len(s.graph.Nodes)-1], args) != nil {
			return &wire.Argument{Kind: kindRefused, Text: "a view that cannot be read"}
		}
	}
	// No name in a file has a space.
	name := "written " + prefix
	s.values[name] = v
	return &wire.Argument{Kind: kindTensor, Text: name}
}
