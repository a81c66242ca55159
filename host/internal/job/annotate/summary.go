package annotate

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// maxListed is the most items that a message lists.
const maxListed = 10

// Result is the reply to POST /v1/infer.
type Result struct {
	Inputs  []Value `json:"inputs"`
	Outputs []Value `json:"outputs"`
	// Values counts what nodes compute, and Exact those of them with a type and dims that follow from the inputs' dims.
	Values int `json:"values"`
	Exact  int `json:"exact"`
	// Unknown lists the rest.
	Unknown []Value `json:"unknown"`
	// All lists every computed value, if that was asked for.
	All          []Value       `json:"all,omitempty"`
	MissingRules []MissingRule `json:"missing_rules"`
	// DataFile is the external data file that was written, relative to the output's folder.
	DataFile    string    `json:"data_file,omitempty"`
	Diagnostics diag.List `json:"diagnostics"`
}

// Value is what is known of one value.
type Value struct {
	Name string `json:"name"`
	// Op is the operator that computes it.
	Op string `json:"op,omitempty"`
	// Text gives the type and the dims, as in f32[batch,3].
	Text string `json:"text"`
	// Type is a tensor's element type, if it is known.
	Type string `json:"type,omitempty"`
	// Shape has a number or a text for each dim of a tensor. It is null if the rank is not known.
	Shape []any `json:"shape"`
}

// MissingRule is an operator that no rule answered for.
type MissingRule struct {
	Op    string `json:"op"`
	Nodes int    `json:"nodes"`
	// Values counts those that are not exact and that it is the nearest such operator upstream of.
	Values int `json:"values"`
}

func summarize(m *onnxio.Model, report *infer.Report, r *recorder, all bool) *Result {
	result := &Result{Inputs: []Value{}, Outputs: []Value{}, Unknown: []Value{}, Diagnostics: diag.List{}}
	for _, in := range m.Graph.Inputs {
		result.Inputs = append(result.Inputs, valueOf(in.Name, "", r.spelled(in.Fact)))
	}
	for _, out := range m.Graph.Outputs {
		result.Outputs = append(result.Outputs, valueOf(out.Name, "", r.spelled(out.Fact)))
	}
	var conflicts diag.List
	for n := range m.Graph.All() {
		for _, v := range n.Outputs {
			if v == nil {
				continue
			}
			result.Values++
			if isExact(v.Fact) {
				result.Exact++
			} else {
				result.Unknown = append(result.Unknown, valueOf(v.Name, n.QualifiedOp(), r.spelled(v.Fact)))
			}
			if all {
				result.All = append(result.All, valueOf(v.Name, n.QualifiedOp(), r.spelled(v.Fact)))
			}
		}
		if conflict := report.Conflicts[n]; conflict != nil && len(conflicts) < maxListed {
			conflicts = append(conflicts, conflict.Locate(diag.Warningf("a subgraph fails if it runs: %s", conflict.Message)))
		}
	}
	result.MissingRules = blame(m.Graph, report)
	result.Diagnostics = append(append(result.Diagnostics, missingRules(result.MissingRules, diag.Warningf)...), conflicts...)
	if names := overridableSizes(m.Graph); len(names) > 0 {
		result.Diagnostics = append(result.Diagnostics,
			diag.Warningf("some dims depend on %s that a caller may override", diag.Counted(len(names), "initializer")).
				Detailf("listed as inputs too: %s", strings.Join(names[:min(len(names), maxListed)], ", ")).
				Tryf("if they are constants, remove them from the graph's inputs"))
	}
	if len(r.stale) > 0 {
		d := diag.Warningf("replaced %s that inference contradicts", diag.Counted(len(r.stale), "stale declared shape"))
		d.Details = r.stale[:min(len(r.stale), maxListed)]
		result.Diagnostics = append(result.Diagnostics, d)
	}
	if report.Refuted != nil {
		result.Diagnostics = append(result.Diagnostics, diag.Warningf("the declared shapes were not used, since some are stale").
			Detailf("with them, %v", report.Refuted))
	}
	return result
}

func valueOf(name, op string, f *fact.Fact) Value {
	v := Value{Name: name, Op: op, Text: f.String()}
	if f == nil || f.Kind != fact.KindTensor {
		return v
	}
	if f.Type != dtype.Unknown {
		v.Type = f.Type.String()
	}
	if f.Ranked {
		v.Shape = make([]any, len(f.Dims))
	}
	for i, d := range f.Dims {
		if n, ok := d.Const(); ok {
			v.Shape[i] = n
		} else {
			v.Shape[i] = d.String()
		}
	}
	return v
}

func isOpen(e sym.Expr) bool { return e.IsUnknown() || e.HasFresh() }

func isExact(f *fact.Fact) bool {
	switch {
	case f == nil:
		return false
	case f.Kind == fact.KindTensor:
		return f.Type != dtype.Unknown && f.Ranked && !slices.ContainsFunc(f.Dims, isOpen)
	}
	return isExact(f.Elem)
}

// describe gives a declared type in the file's own words.
func describe(t *onnx.TypeProto) string {
	return onnxio.Declared(t, sym.Var).String()
}
