// Package convert is the job that simplifies an ONNX file and fits it to a target. It only runs the stages in order.
package convert

import (
	"context"
	"slices"

	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/pass/simplify"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Options is one request, and the body of POST /v1/convert.
type Options struct {
	Input  string `json:"input"`
	Output string `json:"output"`
	// Opset is the one to write. 0 stands for the target's, or the file's own.
	Opset int `json:"opset,omitempty"`
	target.Choice
	// Dims fixes input dims, by name.
	Dims         map[string]int64 `json:"dims,omitempty"`
	ExternalData bool             `json:"external_data,omitempty"`
}

// Run converts one file.
func Run(ctx context.Context, s *registry.Session, o Options) (*Result, error) {
	if o.Input == "" || o.Output == "" {
		return nil, diag.Errorf("a conversion needs an input and an output path")
	}
	progress.Start(ctx, "reading the model", 0)
	file, err := onnxio.Open(o.Input)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	out, err := publish.Begin(publish.Target{Path: o.Output, Source: file, InPlace: true, HasData: o.ExternalData || file.HasExternalData()})
	if err != nil {
		return nil, err
	}
	defer out.Close()
	before := countOps(file.Model.GetGraph())
	model, err := onnxio.Edit(file, sym.Var)
	if err != nil {
		return nil, err
	}
	m := &model.Model
	opset, err := chooseOpset(s, m, o.Opset)
	if err != nil {
		return nil, err
	}
	if err := checkGuards(m, o.Dims); err != nil {
		return nil, err
	}
	if o.Dims, err = withDerivedDims(m.Graph, file.Model.GetProducerName(), o.Dims); err != nil {
		return nil, err
	}
	distrustCheckedAxes(m, o.Dims)

	progress.Start(ctx, "simplifying", 0)
	r := &rounds{session: s, model: model, dims: o.Dims, changes: simplify.Changes{}, declined: rewrite.Declined{}}
	if err := r.simplify(ctx, opset); err != nil {
		return nil, err
	}
	narrower := weights.NewNarrower()
	if err := r.storeWeights(ctx, narrower); err != nil {
		return nil, err
	}
	if err := checkDefaults(m.Graph, o.Dims); err != nil {
		return nil, err
	}
	declare(m.Graph, r.report)
	progress.Start(ctx, "writing the model", 0)
	written, err := onnxio.Write(ctx, m, out, onnxio.Options{
		Source: file, ExternalData: o.ExternalData, FixDims: len(o.Dims) > 0, UnnamedDims: s.Target().UnnamedDims,
	})
	if err != nil {
		return nil, err
	}
	result := newResult(o.Output, m, written, before, countOps(file.Model.GetGraph()), r.changes, r.report)
	stored, warnings := simplify.ReportWeights(s, narrower)
	result.Weights, result.Diagnostics = stored, slices.Concat(result.Diagnostics, warnings, s.Target().Notes())
	return result, nil
}

func chooseOpset(s *registry.Session, m *graph.Model, asked int) (int, error) {
	own := m.Opsets[""]
	if asked != 0 && asked != own && (asked < lower.FirstOpset || asked > onnx.LatestOpset) {
		return 0, diag.Errorf("cannot convert to opset %d", asked).Tryf("an opset from %d to %d", lower.FirstOpset, onnx.LatestOpset)
	}
	return s.Target().ChooseOpset(asked, own)
}
