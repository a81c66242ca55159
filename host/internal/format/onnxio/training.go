package onnxio

import (
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/onnx"
)

// This file protects the graphs in a model's training_info, which are written back as they were read.

// trained returns the names of the initializers to which training gives other elements, if the graph is to be edited.
func (l *linker) trained(s *Scope) map[string]bool {
	if !l.editing || s.Proto != l.file.Model.Graph {
		return nil
	}
	names := map[string]bool{}
	for _, training := range l.file.Model.TrainingInfo {
		for _, bound := range slices.Concat(training.InitializationBinding, training.UpdateBinding) {
			names[bound.GetKey()] = true
		}
	}
	return names
}

// checkTraining fails if an edited model no longer fits its training graphs.
func checkTraining(p *onnx.ModelProto, newOpset bool) error {
	for _, training := range p.TrainingInfo {
		if newOpset && len(training.Initialization.GetNode())+len(training.Algorithm.GetNode()) > 0 {
			return diag.Errorf("cannot change the opset of the graphs in the model's training_info").
				Tryf("keep the model's opset, or remove training_info if the model is only for inference")
		}
		defined := map[string]bool{"": true}
		for _, name := range slices.Concat(namesIn(p.Graph, defined), namesIn(training.Algorithm, defined)) {
			if !defined[name] {
				return diag.Errorf("the model's training_info reads %s, which the simplified graph does not have", name).
					Tryf("make it an output of the graph, or remove training_info if the model is only for inference")
			}
		}
	}
	return nil
}

// namesIn returns the names that a graph and its subgraphs read, and notes those that they define.
func namesIn(g *onnx.GraphProto, defined map[string]bool) (read []string) {
	for _, in := range g.GetInput() {
		defined[in.GetName()] = true
	}
	for _, t := range g.GetInitializer() {
		defined[t.GetName()] = true
	}
	for _, t := range g.GetSparseInitializer() {
		defined[t.GetValues().GetName()] = true
	}
	for _, n := range g.GetNode() {
		read = append(read, n.Input...)
		for _, name := range n.Output {
			defined[name] = true
		}
		for _, a := range n.Attribute {
			for _, inner := range graphsOf(a) {
				read = append(read, namesIn(inner, defined)...)
			}
		}
	}
	for _, out := range g.GetOutput() {
		read = append(read, out.GetName())
	}
	return read
}
