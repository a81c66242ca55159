package convert

import (
	"maps"
	"slices"

	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/onnx"
)

// Result tells what a conversion wrote, and what it changed.
type Result struct {
	Output    string   `json:"output"`
	DataFiles []string `json:"data_files,omitempty"`
	Bytes     int64    `json:"bytes"`
	Opset     int      `json:"opset"`
	// NodesBefore and Nodes include those of subgraphs, and not those of functions.
	NodesBefore int `json:"nodes_before"`
	Nodes       int `json:"nodes"`
	// Operators lists those whose count has changed, by name.
	Operators []Operator `json:"operators"`
	// Changes counts what was done, by the name of a rewrite rule or of one of the host's own steps.
	Changes map[string]int `json:"changes"`
	// Weights is set if any were narrowed.
	Weights     *weights.Report `json:"weights,omitempty"`
	Diagnostics diag.List       `json:"diagnostics,omitempty"`
}

// Operator gives the number of an operator's nodes.
type Operator struct {
	Op     string `json:"op"`
	Before int    `json:"before"`
	After  int    `json:"after"`
}

func countOps(g *onnx.GraphProto) map[string]int {
	counts := map[string]int{}
	var visit func(g *onnx.GraphProto)
	visit = func(g *onnx.GraphProto) {
		for _, n := range g.GetNode() {
			counts[graph.JoinOp(onnx.CanonicalDomain(n.GetDomain()), n.GetOpType())]++
			for _, a := range n.GetAttribute() {
				for _, sub := range append(slices.Clip(a.GetGraphs()), a.GetG()) {
					visit(sub)
				}
			}
		}
	}
	visit(g)
	return counts
}

func newResult(path string, m *graph.Model, written *onnxio.Written, before, after, changes map[string]int, report *infer.Report) *Result {
	r := &Result{
		Output: path, DataFiles: written.DataFiles, Bytes: written.Bytes, Opset: m.Opsets[""], Nodes: written.Nodes,
		Operators: []Operator{}, Changes: changes, Diagnostics: written.Warnings,
	}
	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, op := range slices.Sorted(maps.Keys(either)) {
		if r.NodesBefore += before[op]; before[op] != after[op] {
			r.Operators = append(r.Operators, Operator{op, before[op], after[op]})
		}
	}
	unruled := slices.Concat(slices.Collect(maps.Values(report.Unruled))...)
	slices.Sort(unruled)
	for _, op := range slices.Compact(unruled) {
		r.Diagnostics = append(r.Diagnostics, diag.Notef("no shape rule for %s, so its nodes stay, and little is known after them", op).
			Tryf("add a rule of your own (opdock plugin new)"))
	}
	return r
}
