// Package annotate is the infer job: it reads an ONNX model, infers the type and dims of every value,
// and writes them into a copy in which all else is the same.
package annotate

import (
	"context"
	"errors"

	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
)

// Options is the body of POST /v1/infer.
type Options struct {
	Input string `json:"input"`
	// Output may be empty, and then nothing is written.
	Output string `json:"output,omitempty"`
	// Dims fixes input dims, by name.
	Dims map[string]int64 `json:"dims,omitempty"`
	// Strict fails the job if an operator has no rule.
	Strict bool `json:"strict,omitempty"`
	// AllValues asks for Result.All.
	AllValues bool `json:"all_values,omitempty"`

	// AutoMerge guesses that two symbolic dims that broadcast together are equal.
	AutoMerge bool `json:"auto_merge,omitempty"`
	// IntMax, if positive, guesses that no input dim is larger. A slice up to it then takes everything.
	IntMax int64 `json:"int_max,omitempty"`
	// GuessOutputRank guesses that an output of unknown rank has that of its node's first input.
	GuessOutputRank bool `json:"guess_output_rank,omitempty"`

	// SaveAsExternalData moves initializers of at least ExternalDataSizeThreshold bytes to a data file.
	SaveAsExternalData        bool   `json:"save_as_external_data,omitempty"`
	ExternalDataSizeThreshold *int64 `json:"external_data_size_threshold,omitempty"`
	// ExternalDataLocation names that file, relative to the output's folder.
	ExternalDataLocation string `json:"external_data_location,omitempty"`
}

// Run does the job.
func Run(ctx context.Context, s *registry.Session, o Options) (*Result, error) {
	progress.Start(ctx, "reading the model", 0)
	file, err := onnxio.Open(o.Input)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var out *output
	if o.Output != "" {
		if out, err = begin(file, o); err != nil {
			return nil, err
		}
		defer out.pending.Close()
	}
	dims, err := nameInputs(file.Model.Graph, o)
	if err != nil {
		return nil, err
	}
	found, err := inferNarrowed(ctx, s, file, dims, o)
	if err != nil {
		return nil, err
	}

	r := newRecorder(found.model, dims, found.refuted == nil)
	r.record()
	result := summarize(found.model, found.report, r, o.AllValues)
	if found.refuted != nil {
		result.Diagnostics = append(result.Diagnostics, diag.Warningf("the declared shapes were not used, since some are stale").
			Detailf("with them, %v", found.refuted))
	}
	if o.Strict && len(result.MissingRules) > 0 {
		return nil, missingRules(result.MissingRules, diag.Errorf)
	}
	if out != nil {
		err = out.save(ctx, result)
	}
	return result, err
}

// inference is a model whose values have their facts.
type inference struct {
	model  *onnxio.Model
	report *infer.Report
	// refuted is the conflict that the declared shapes led to, if they were dropped.
	refuted *infer.ConflictError
}

// inferNarrowed infers the model until it shows nothing new about its inputs.
func inferNarrowed(ctx context.Context, s *registry.Session, file *onnxio.File, dims *inputDims, o Options) (inference, error) {
	for round := 0; ; round++ {
		sizes := newSurvey()
		// The first layers mostly show it all, so the first round need not go on.
		enough := func(done []*graph.Node) bool { return round == 0 && sizes.narrows(done) }
		found, err := inferModel(ctx, s, file, dims, o, enough)
		if err != nil && !errors.Is(err, infer.ErrEnough) {
			return found, err
		}
		if !sizes.narrows(found.model.Graph.Nodes) || round == maxNarrowings {
			return found, nil
		}
		dims.narrow(sizes.least)
	}
}

func inferModel(
	ctx context.Context, s *registry.Session, file *onnxio.File, dims *inputDims, o Options, enough func([]*graph.Node) bool,
) (inference, error) {
	model, err := onnxio.Read(file, dims.parse)
	if err != nil {
		return inference{}, err
	}
	progress.Start(ctx, "inferring shapes", 0)
	engine := infer.New(s, infer.Options{MergeDims: o.AutoMerge, GuessRank: o.GuessOutputRank, Body: model.Body})
	report, err := engine.Model(ctx, &model.Model, enough)
	// A conflict is proven only if it does not rest on a declared shape.
	refuted, _ := errors.AsType[*infer.ConflictError](err)
	if refuted != nil && forgetDeclared(model) {
		report, err = engine.Model(ctx, &model.Model, nil)
	}
	return inference{model, report, refuted}, explain(err)
}

// forgetDeclared drops the declared shapes of computed values, and reports whether there were any.
func forgetDeclared(m *onnxio.Model) (found bool) {
	for n := range m.Graph.All() {
		for _, out := range n.Outputs {
			if out != nil && out.Declared != nil {
				found = found || out.Declared.Ranked || out.Declared.Elem != nil
				out.Declared = withoutShape(out.Declared)
			}
		}
	}
	return found
}

func withoutShape(f *fact.Fact) *fact.Fact {
	if f == nil {
		return nil
	}
	return &fact.Fact{Kind: f.Kind, Type: f.Type, Length: f.Length, Elem: withoutShape(f.Elem)}
}

func explain(err error) error {
	if conflict, ok := errors.AsType[*infer.ConflictError](err); ok {
		return detailConflict(diag.Errorf("the model cannot run: %s", conflict.Message), conflict)
	}
	if fault, ok := errors.AsType[*infer.RuleError](err); ok {
		return diag.Errorf("the shape rule for %s in plugin %s failed", fault.Rule.Op, fault.Rule.Plugin).
			Detailf("at %s", fault.Node).Detailf("%v", fault.Err).
			Tryf("report it to the plugin's author; the model is not at fault")
	}
	return err
}

func detailConflict(d *diag.Diagnostic, conflict *infer.ConflictError) *diag.Diagnostic {
	d.Detailf("at %s", conflict.Node)
	for _, caller := range conflict.Callers {
		d.Detailf("in the function called by %s", caller)
	}
	for i, in := range conflict.Node.Inputs[:min(len(conflict.Inputs), maxListed)] {
		if in != nil {
			d.Detailf("input %q is %s", in.Name, conflict.Inputs[i])
		}
	}
	return d
}
