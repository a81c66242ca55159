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
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/pass/inline"
	"github.com/opdock/opdock/host/internal/pass/simplify"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

const (
	// maxGrown is the size of the largest constant that is folded from sizes and small tables. docs/convert.md states it.
	maxGrown = 1 << 20
	// maxRounds bounds how often a model is inferred. A simpler graph may have better facts, which simplify it further.
	maxRounds = 16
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
	changes, report, err := simplifyInRounds(ctx, s, m, model.Body, o.Dims, opset)
	if err != nil {
		return nil, err
	}
	narrower := weights.NewNarrower()
	if report, err = storeWeights(ctx, s, model, o.Dims, narrower, changes, report); err != nil {
		return nil, err
	}
	if err := checkDefaults(m.Graph, o.Dims); err != nil {
		return nil, err
	}
	declare(m.Graph, report)
	progress.Start(ctx, "writing the model", 0)
	written, err := onnxio.Write(ctx, m, out, onnxio.Options{
		Source: file, ExternalData: o.ExternalData, FixDims: len(o.Dims) > 0, UnnamedDims: s.Target().UnnamedDims,
	})
	if err != nil {
		return nil, err
	}
	result := newResult(o.Output, m, written, before, countOps(file.Model.GetGraph()), changes, report)
	stored, warnings := simplify.ReportWeights(s, narrower)
	result.Weights, result.Diagnostics = stored, slices.Concat(result.Diagnostics, warnings, s.Target().Notes())
	return result, nil
}

// storeWeights narrows the weights, or ties equal ones. It follows the rounds, which would widen small weights again.
// It adds to the changes, and returns the report of inference on the model as it then is.
func storeWeights(ctx context.Context, s *registry.Session, model *onnxio.Model, dims map[string]int64, narrower *weights.Narrower,
	changes simplify.Changes, report *infer.Report) (*infer.Report, error) {
	m := &model.Model
	if s.Target().Weights == "" {
		if tied, err := simplify.HasTies(ctx, m); !tied || err != nil {
			return report, err
		}
	}
	more, err := simplify.Run(ctx, s, m, simplify.Options{FromFile: true, Opset: m.Opsets[""], Legalize: true, Narrower: narrower})
	if err != nil {
		return nil, err
	}
	if changes.Add(more); s.Target().Weights != "" {
		return infer.Model(ctx, s, m, infer.Options{Dims: dims, Proven: true, Body: model.Body})
	}
	more, report, err = simplifyInRounds(ctx, s, m, model.Body, dims, m.Opsets[""])
	changes.Add(more)
	return report, err
}

func chooseOpset(s *registry.Session, m *graph.Model, asked int) (int, error) {
	own := m.Opsets[""]
	if asked != 0 && asked != own && (asked < lower.FirstOpset || asked > onnx.LatestOpset) {
		return 0, diag.Errorf("cannot convert to opset %d", asked).Tryf("an opset from %d to %d", lower.FirstOpset, onnx.LatestOpset)
	}
	return s.Target().ChooseOpset(asked, own)
}

// simplifyInRounds inlines the functions of m, and then infers and simplifies it until that changes nothing.
// It does so first at the model's own opset, where the most is known of it, and then legalizes it and does so again.
func simplifyInRounds(ctx context.Context, s *registry.Session, m *graph.Model, body inline.Body, dims map[string]int64, opset int) (simplify.Changes, *infer.Report, error) {
	inlined, err := inline.Run(s, m, body)
	if err != nil {
		return nil, nil, err
	}
	changes := simplify.Changes{}
	if inlined > 0 {
		changes["function_call"] = inlined
	}
	o := simplify.Options{FromFile: true, MaxGrown: maxGrown, Opset: opset}
	needsLegalizing := opset != m.Opsets[""] || s.Target().Restricts() || s.Target().FixedSizes
	for round := 0; ; round++ {
		report, err := infer.Model(ctx, s, m, infer.Options{Dims: dims, Proven: true, Body: body})
		if err != nil || round == maxRounds {
			return changes, report, err
		}
		more, err := simplify.Run(ctx, s, m, o)
		if err != nil {
			return nil, nil, err
		}
		if settled := len(more) == 0; settled && o.Legalize == needsLegalizing {
			return changes, report, nil
		} else if settled || round >= maxRounds/2 {
			o.Legalize = needsLegalizing
		}
		changes.Add(more)
	}
}
