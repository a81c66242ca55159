// Package export is the job that turns a PyTorch program into an ONNX file. It only runs the stages in order.
package export

import (
	"context"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/app/progress"
	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/format/pt2"
	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/format/traced"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/autocast"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/pass/simplify"
	"github.com/opdock/opdock/host/internal/pass/unmutate"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// Run exports one program. Options.Opset must be set.
func Run(ctx context.Context, s *registry.Session, o Options) (*Result, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	progress.Start(ctx, "reading", 0)
	open := pt2.Open
	if traced.Is(o.Input) {
		open = traced.Open
	}
	p, source, err := open(o.Input, program.Naming{
		Inputs: o.InputNames, Outputs: o.OutputNames, Axes: o.AxisNames, Dims: o.DimNames, Fixed: o.Dims, Guards: o.Guards,
	})
	if err != nil {
		return nil, err
	}
	defer source.Close()
	out, err := publish.Begin(publish.Target{Path: o.Output, Source: source, HasData: o.ExternalData})
	if err != nil {
		return nil, err
	}
	defer out.Close()

	progress.Start(ctx, "lowering", 0)
	p.Graph.CompleteModules()
	if err := autocast.Run(s, p.Graph); err != nil {
		return nil, err
	}
	recorded := slices.Clone(p.Graph.Nodes)
	p.StateMode = o.State
	if err := unmutate.Run(ctx, s, p, o.Opset); err != nil {
		return nil, err
	}
	var probes []Probe
	if o.Probe {
		probes = addProbes(p, recorded)
	}
	narrower := weights.NewNarrower()
	m, guards, err := Lower(ctx, s, p, narrower, lowering.Options{Opset: o.Opset, Strict: o.Check, Training: o.Training, Unchecked: o.Unchecked})
	if err != nil {
		return nil, err
	}
	state, stateFile, err := writeState(ctx, out, p.State)
	if err != nil {
		return nil, err
	}
	written, err := onnxio.Write(ctx, m, out, onnxio.Options{ExternalData: o.ExternalData, UnnamedDims: s.Target().UnnamedDims})
	if err != nil {
		return nil, err
	}
	stored, warnings := simplify.ReportWeights(s, narrower)
	return &Result{
		Output: o.Output, DataFiles: written.DataFiles, Bytes: written.Bytes, Opset: o.Opset, Nodes: written.Nodes,
		Inputs: describe(m.Graph.Inputs), Outputs: describe(m.Graph.Outputs), Probes: probes,
		Guards: guards, Checked: len(guards) > 0 && !o.Unchecked, Weights: stored, State: state, StateFile: stateFile,
		Diagnostics: slices.Concat(p.Warnings, warnings, mentionPlain(m), s.Target().Notes()),
	}, nil
}

// Lower turns a functional program into the model that is written, and lists the guards under which that holds.
// Without a narrower, its weights stay as they are.
func Lower(ctx context.Context, s *registry.Session, p *program.Program, narrower *weights.Narrower, o lowering.Options) (m *graph.Model, guards []string, err error) {
	m, conditions, err := lowering.Run(ctx, s, p, o)
	if err != nil {
		return nil, nil, err
	}
	for _, condition := range conditions {
		guards = append(guards, condition.String())
	}
	if len(guards) > 0 {
		m.Metadata = map[string]string{graph.GuardsKey: strings.Join(guards, "\n")}
	}
	progress.Start(ctx, "simplifying", 0)
	if _, err := simplify.Run(ctx, s, m, simplify.Options{Legalize: true, Narrower: narrower, Strict: o.Strict}); err != nil {
		return nil, nil, err
	}
	if o.Strict {
		err = checkSchemas(m)
	}
	return m, guards, err
}

// mentionPlain tells of the nodes that a plain export would not have.
func mentionPlain(m *graph.Model) diag.List {
	const maxPlaces = 3
	note := diag.Notef("some nodes only reproduce PyTorch on NaN, fully masked rows or the last digit").
		Tryf("--plain, if the model need not: it is then smaller and faster")
	for n := range m.Graph.All() {
		if n.Faithful && n.Origin != nil && len(note.Details) < maxPlaces {
			note.Details = diag.AppendNew(maxPlaces, note.Details, n.Origin.String())
		}
	}
	if len(note.Details) == 0 {
		return nil
	}
	return diag.List{note}
}

// checkSchemas holds the nodes that simplifying added to what the rules' nodes were held to.
func checkSchemas(m *graph.Model) error {
	for n := range m.Graph.All() {
		if err := lowering.CheckNode(n, m.Opsets[n.Domain]); err != nil {
			return diag.Errorf("simplifying left the invalid node %s", n.Name).Detailf("%v", err).Detailf("this is a bug in opdock")
		}
	}
	return nil
}
