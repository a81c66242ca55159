// Package traced reads the second input format of an export: a traced PyTorch graph, which the Python client writes as
// an ONNX file of aten and quantized nodes. docs/python.md describes it. Weights stay in their files.
package traced

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"

	"github.com/opdock/opdock/host/internal/format/filekind"
	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// formatVersion is the file's model_version.
	formatVersion = 1
	// notesKey is the entry of the file's metadata that holds its notes.
	notesKey = "opdock.traced"
)

// notes is what the trace knows and an ONNX graph has no field for.
type notes struct {
	// Layouts gives the strides that values had, by name.
	Layouts map[string]*wire.Layout `json:"layouts"`
	// OutputKeys parallels the outputs: the dictionary key of each, or nothing.
	OutputKeys []string `json:"output_keys"`
	// Guards are the conditions on the inputs under which the trace holds.
	Guards []string `json:"guards"`
}

type reader struct {
	path   string
	notes  notes
	values map[*graph.Value]*program.Value
}

// Is reports whether the file at path is a traced graph.
func Is(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() { // opening a pipe would wait for a writer
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return filekind.IsTraced(file)
}

// Open reads the program in a file. Its weights refer to the file, so close that only once they are written.
func Open(path string, names program.Naming) (*program.Program, publish.Source, error) {
	file, err := onnxio.Open(path)
	if err != nil {
		return nil, nil, err
	}
	r := &reader{path: path, values: map[*graph.Value]*program.Value{}}
	p, err := r.read(file, names)
	if err != nil {
		_ = file.Close() // the first error is the one to report
		return nil, nil, err
	}
	return p, file, nil
}

func (r *reader) damaged(format string, args ...any) error {
	return diag.Errorf("%s is not a valid traced graph", r.path).Detailf(format, args...).Tryf("trace the model again")
}

func (r *reader) read(file *onnxio.File, names program.Naming) (*program.Program, error) {
	if version := file.Model.GetModelVersion(); version != formatVersion {
		return nil, diag.Errorf("%s is a traced graph of version %d, and opdock reads version %d", r.path, version, formatVersion).
			Tryf("a Python client and an opdock from one install")
	}
	for _, entry := range file.Model.MetadataProps {
		if entry.GetKey() != notesKey {
			continue
		}
		if err := json.Unmarshal([]byte(entry.GetValue()), &r.notes); err != nil {
			return nil, r.damaged("%s: %v", notesKey, err)
		}
	}
	for name, layout := range r.notes.Layouts {
		if layout == nil || len(layout.Sizes) != len(layout.Strides) {
			return nil, r.damaged("the sizes and strides of %q do not match", name)
		}
		layout.Recorded = true
	}
	m, err := onnxio.Edit(file, func(text string) sym.Expr { return sym.Parse(text, nil) })
	if err != nil {
		return nil, err
	}
	p, err := r.start(m.Graph.Inputs, names)
	if err != nil {
		return nil, err
	}
	outputs, err := r.body(m.Graph, p.Graph)
	if err != nil {
		return nil, err
	}
	keys := make([]string, len(outputs))
	copy(keys, r.notes.OutputKeys)
	p.SetOutputs(outputs, keys, names)
	return p, nil
}

// start makes a program with these inputs. Their dims keep the names that the file gives them.
func (r *reader) start(inputs []*graph.Value, names program.Naming) (*program.Program, error) {
	var signature program.Signature
	names.Guards = slices.Concat(r.notes.Guards, names.Guards)
	names.Axes = make([][]string, len(inputs))
	for i, in := range inputs {
		if in.Fact.Kind != fact.KindTensor || !in.Fact.Ranked || in.Fact.Type == dtype.Unknown {
			return nil, r.damaged("the input %q is not a tensor with a type and a rank", in.Name)
		}
		dims := make([]sym.Expr, len(in.Fact.Dims))
		names.Axes[i] = make([]string, len(dims))
		for axis, dim := range in.Fact.Dims {
			if symbol, ok := dim.Symbol(); ok {
				names.Axes[i][axis] = symbol.Name
			} else if dim.IsUnknown() {
				dim = sym.Var("input " + strconv.Itoa(i) + "." + strconv.Itoa(axis))
			}
			dims[axis] = dim
		}
		signature.Inputs = append(signature.Inputs, r.define(in, fact.Tensor(in.Fact.Type, dims...)))
	}
	p, _, err := program.New(signature, names)
	if err == nil {
		p.Examples = map[string]int64{} // no recorded dim has a name
	}
	return p, err
}

func (r *reader) define(v *graph.Value, recorded *fact.Fact) *program.Value {
	value := &program.Value{Name: v.Name, Recorded: recorded}
	if layout := r.notes.Layouts[v.Name]; layout != nil {
		value.Layout = func() *wire.Layout { return layout }
	}
	r.values[v] = value
	return value
}

func (r *reader) lookUp(values []*graph.Value) ([]*program.Value, error) {
	found := make([]*program.Value, len(values))
	for i, v := range values {
		if v != nil && v.Data != nil && r.values[v] == nil {
			r.define(v, v.Fact).Data = v.Data
		}
		if found[i] = r.values[v]; found[i] == nil {
			return nil, r.damaged("it reads a value that is absent, or a weight that is not a whole dense tensor")
		}
	}
	return found, nil
}
