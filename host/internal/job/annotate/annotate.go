// Package annotate is the infer job: it reads an ONNX model, infers the type and dims of every value,
// and writes them into a copy in which all else is the same.
package annotate

import (
	"context"

	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/sym"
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
	model, err := onnxio.Read(file, sym.Var)
	if err != nil {
		return nil, err
	}
	progress.Start(ctx, "inferring shapes", 0)
	report, err := infer.Model(ctx, s, &model.Model, infer.Options{
		Dims: o.Dims, Body: model.Body, MergeDims: o.AutoMerge, MaxDim: o.IntMax, GuessRank: o.GuessOutputRank,
	})
	if err != nil {
		return nil, err
	}

	r := newRecorder(model, report, len(o.Dims) > 0)
	r.record()
	result := summarize(model, report, r, o.AllValues)
	if o.Strict && len(result.MissingRules) > 0 {
		return nil, missingRules(result.MissingRules, diag.Errorf)
	}
	if out != nil {
		err = out.save(ctx, result)
	}
	return result, err
}
