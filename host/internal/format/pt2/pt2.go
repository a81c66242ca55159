// Package pt2 reads the archives that torch.export.save writes, from PyTorch 2.9 on.
// Weights stay in the file, and nothing is unpickled.
package pt2

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// The limits, all far above real use. docs/export.md states them.
const (
	maxNodes    = 1_000_000
	maxNesting  = 32
	maxText     = 1 << 30   // bytes of a JSON entry
	maxUnpacked = 16 << 30  // bytes of all compressed entries
	maxWeight   = 256 << 30 // bytes of one weight, once its strides are expanded
)

const schemaMajor = 8

// reader turns a document into a program.
type reader struct {
	archive  *archive
	doc      *document
	payloads map[string]payload
	weights  map[payload]*program.Value
	// subclasses has what is inside the values that stand for pickled weights.
	subclasses map[*program.Value]*subclass
	examples   map[string]int64 // of PyTorch's symbols
	dims       *program.Dims    // nil until the inputs are read
	warnings   diag.List

	// By their text in the file.
	operators map[string]string
	formulas  map[string]*formula.Formula
	sizes     map[string]sym.Expr
}

// Open reads the program in a file. Its weights refer to the file, so close that only once they are written.
func Open(path string, names program.Naming) (*program.Program, publish.Source, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe must not block
	if problem, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, nil, diag.Errorf("cannot open %s: %v", path, problem.Err)
	}
	a := &archive{name: path, file: file}
	p, err := read(a, names)
	if err != nil {
		_ = a.Close() // the first error is the one to report
		return nil, nil, err
	}
	return p, a, nil
}

func read(a *archive, names program.Naming) (*program.Program, error) {
	if err := a.index(); err != nil {
		return nil, err
	}
	entry := "models/" + a.model + ".json"
	text, err := a.text(entry)
	if err != nil {
		return nil, err
	}
	doc, err := decodeDocument(text)
	if err != nil {
		return nil, a.unreadable(entry, err)
	}
	switch {
	case doc.major < schemaMajor:
		return nil, a.tooOld()
	case doc.major > schemaMajor:
		return nil, diag.Errorf("%s was saved by PyTorch %s, in a format newer than opdock knows", a.name, doc.torchVersion).
			Detailf("its schema version is %d, and opdock reads %d", doc.major, schemaMajor).Tryf("a newer opdock, or an older PyTorch")
	case len(doc.inputs) != len(doc.graph.inputs) || len(doc.outputs) != len(doc.graph.outputs):
		return nil, a.damaged("its signature does not match its graph")
	}
	r := &reader{
		archive: a, doc: doc, weights: map[payload]*program.Value{}, subclasses: map[*program.Value]*subclass{}, examples: map[string]int64{},
		operators: map[string]string{}, formulas: map[string]*formula.Formula{}, sizes: map[string]sym.Expr{},
	}
	if r.payloads, err = a.payloads(); err != nil {
		return nil, err
	}
	return r.program(names)
}

// unreadable explains a failure to decode an entry: it is past a limit, or is not what PyTorch writes.
func (a *archive) unreadable(entry string, err error) error {
	if limit, ok := errors.AsType[*diag.Diagnostic](err); ok {
		return limit
	}
	return a.damaged("%s: %v", entry, err)
}

func (r *reader) program(names program.Naming) (*program.Program, error) {
	s := r.newScope(r.doc.graph, nil)
	s.weights = map[string]string{}
	arguments, err := r.inputs(s)
	if err != nil {
		return nil, err
	}
	if err := r.checkExamples(arguments); err != nil {
		return nil, err
	}
	guards := r.guards(arguments)
	inputs := slices.DeleteFunc(arguments, func(v *program.Value) bool { return v == nil })
	p, dims, err := program.New(program.Signature{Inputs: inputs, Examples: r.examples, Guards: guards, Sizes: r.testedSizes}, names)
	if err != nil {
		return nil, err
	}
	r.dims, s.graph, p.Warnings = dims, p.Graph, r.warnings
	p.Graph.Nodes = make([]*program.Node, 0, len(s.raw.nodes))
	if err := s.nodes(); err != nil {
		return nil, err
	}
	return p, r.outputs(s, p, names)
}

// inputs defines the graph's inputs. It returns the leaves of the call's arguments, nil for one that is baked in.
func (r *reader) inputs(s *scope) (arguments []*program.Value, err error) {
	for i, spec := range r.doc.inputs {
		a := s.raw.inputs[i]
		switch {
		case spec.kind == "parameter" || spec.kind == "buffer" || spec.kind == "tensor_constant":
			s.weights[a.GetText()] = spec.target
		case spec.kind == "custom_obj":
			return nil, diag.Errorf("the program holds %s, an object of a custom class", spec.target).
				Detailf("it is pickled, and opdock never unpickles").Tryf("keep its state in tensors")
		case spec.kind == "token": // it only keeps calls with effects in order
		case spec.kind != "user_input" && spec.kind != "constant_input":
			return nil, diag.Errorf("the program has an input of an unknown kind: %s", spec.kind)
		case !isValue(a):
			arguments = append(arguments, nil)
		default:
			v, refused := r.value(s.raw, a.GetText())
			if refused != nil {
				return nil, refused.Detailf("it is the input %s", a.GetText())
			}
			if slices.ContainsFunc(v.Recorded.Dims, func(e sym.Expr) bool { return e.IsUnknown() || e.Less(sym.Int(0)) == sym.Yes }) {
				return nil, r.archive.damaged("the size of the input %s cannot be read", v.Name)
			}
			s.values[v.Name], arguments = v, append(arguments, v)
		}
	}
	return arguments, nil
}

func isValue(a *wire.Argument) bool { return a.GetKind() == kindTensor || a.GetKind() == kindNumber }

func (r *reader) outputs(s *scope, p *program.Program, names program.Naming) error {
	var results []*program.Value
	updates := map[*program.Value]*program.Value{}
	for i, spec := range r.doc.outputs {
		if spec.kind == "token" {
			continue
		}
		v, err := s.result(s.raw.outputs[i])
		if err != nil {
			return err
		}
		if s.subclasses[v] != nil {
			return errPickled(v.Name)
		}
		switch spec.kind {
		case "user_output", "loss_output":
			results = append(results, v)
		case "user_input_mutation":
			updates[s.values[spec.target]] = v
		case "buffer_mutation", "parameter_mutation":
			weight, err := r.weight(spec.target)
			if err != nil {
				return err
			}
			if weight.Data == nil || v == nil {
				return errPickled(weight.Name)
			}
			p.Writes = append(p.Writes, program.Write{Weight: weight, Final: v})
		default:
			return diag.Errorf("the program has an output that is not a result: %s", spec.kind).Tryf("export the forward pass alone")
		}
	}
	var outputs []*program.Value
	var keys []string
	paths := leafPaths(r.doc.outSpec, r.doc.tupleFields)
	for i, v := range results {
		if v == nil {
			continue
		}
		outputs, keys = append(outputs, v), append(keys, "")
		if len(paths) == len(results) {
			keys[len(keys)-1] = outputKey(paths[i])
		}
	}
	p.SetOutputs(outputs, keys, names)
	for _, in := range p.Graph.Inputs {
		if final := updates[in]; final != nil {
			if err := p.AddUpdate(in, final); err != nil {
				return err
			}
		}
	}
	return nil
}
