package onnxio

import (
	"maps"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

const mlDomain = "ai.onnx.ml"

// Model is a file's graph, with its names resolved and its nodes sorted. Its inputs and constants have facts,
// and other values have what the file declares.
type Model struct {
	graph.Model
	// Scopes holds the main graph, then its subgraphs at any depth.
	Scopes []*Scope

	file      *File
	editing   bool
	functions map[string]*onnx.FunctionProto
}

// Read links the messages of a file into a graph to infer on, and leaves them as they are. Its constants have no Data.
// The function dim gives the expression for a dim's text, or sym.Unknown.
func Read(file *File, dim func(text string) sym.Expr) (*Model, error) { return read(file, dim, false) }

// Edit is Read for a graph that will be changed and given to Write. Initializers and Constant nodes, in any graph
// or function, become values with Data, and those nodes are gone. Three kinds have no Data:
//   - An initializer that is also an input, from IR version 4 on, is an input, since a caller may override it.
//   - An initializer of strings, a sparse one, a malformed one or one that training binds is a value that no node computes.
//   - A Constant node of those kinds stays a node.
func Edit(file *File, dim func(text string) sym.Expr) (*Model, error) {
	m, err := read(file, dim, true)
	if err == nil {
		file.pinned = pinnedIn(file.Model, m.Scopes[0])
	}
	return m, err
}

func read(file *File, dim func(text string) sym.Expr, editing bool) (*Model, error) {
	m := &Model{file: file, editing: editing, functions: functionsOf(file.Model)}
	m.Metadata = metadataMap(file.Model.MetadataProps)
	var err error
	if m.Opsets, err = opsets(map[string]int{}, file.Model.OpsetImport); err != nil {
		return nil, err
	}
	if len(m.Opsets) == 0 {
		m.Opsets[""] = 1 // the file is from before there were others
	}
	if err := m.checkExpansion(); err != nil {
		return nil, err
	}
	l := linker{file: file, editing: editing, dim: dim, opsets: m.Opsets, declared: map[*onnx.TypeProto]*fact.Fact{}}
	if m.Graph, err = l.graph(file.Model.Graph, nil); err != nil {
		return nil, err
	}
	m.Scopes = l.scopes
	for _, in := range m.Graph.Inputs {
		in.Fact = (&fact.Fact{}).Fill(in.Declared, nil)
	}
	return m, nil
}

func opsets(inherited map[string]int, imports []*onnx.OperatorSetIdProto) (map[string]int, error) {
	versions := maps.Clone(inherited)
	for _, entry := range imports {
		domain, version := onnx.CanonicalDomain(entry.GetDomain()), entry.GetVersion()
		name, latest := "ONNX", int64(onnx.LatestOpset)
		if domain == mlDomain {
			name, latest = domain, onnx.LatestMLOpset
		}
		if (domain == "" || domain == mlDomain) && (version < 1 || version > latest) {
			return nil, diag.Errorf("the model uses %s opset %d, and opdock knows opsets 1 to %d", name, version, latest).
				Tryf("export the model at opset %d or lower, or use a newer opdock", latest)
		}
		versions[domain] = int(version)
	}
	return versions, nil
}

// Body returns a new copy of the model's function that n calls, with n's attributes in place, or nil if it
// calls none. The graph has an input for each of n's, which is nil where that is absent.
func (m *Model) Body(n *graph.Node) (*graph.Model, error) {
	fn := m.functions[n.QualifiedOp()]
	if fn == nil {
		return nil, nil
	}
	if len(n.Inputs) > len(fn.Input) || len(n.Outputs) > len(fn.Output) {
		return nil, diag.Errorf("%s has %d inputs and %d outputs, but its function has %d and %d",
			n, len(n.Inputs), len(n.Outputs), len(fn.Input), len(fn.Output))
	}
	versions, err := opsets(m.Opsets, fn.OpsetImport)
	if err != nil {
		return nil, err
	}
	// A function's dim names are its own, and stand for other sizes in each call.
	unnamed := func(string) sym.Expr { return sym.Unknown() }
	l := linker{
		file: m.file, editing: m.editing, dim: unnamed, opsets: versions,
		caller: n, defaults: fn.AttributeProto, declared: map[*onnx.TypeProto]*fact.Fact{},
	}
	s := l.open(&onnx.GraphProto{Node: fn.Node, ValueInfo: fn.ValueInfo}, nil)
	for i, name := range fn.Input {
		var in *graph.Value
		if i < len(n.Inputs) {
			if n.Inputs[i] != nil {
				in = &graph.Value{Name: name}
			}
			s.Graph.Inputs = append(s.Graph.Inputs, in)
		}
		s.names[name] = binding{value: in, producer: noProducer}
	}
	if err := l.body(s, fn.Output[:len(n.Outputs)]); err != nil {
		return nil, diag.From(err)[0].Detailf("in the function %s", n.QualifiedOp())
	}
	return &graph.Model{Graph: s.Graph, Opsets: versions}, nil
}
