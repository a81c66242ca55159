package export

import (
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
)

// Result tells what an export wrote.
type Result struct {
	Output    string   `json:"output"`
	DataFiles []string `json:"data_files,omitempty"`
	Bytes     int64    `json:"bytes"`
	Opset     int      `json:"opset"`
	Nodes     int      `json:"nodes"`
	Inputs    []Port   `json:"inputs"`
	Outputs   []Port   `json:"outputs"`
	// State pairs the inputs and outputs that hold state, and StateFile has their initial values.
	State     []StatePort `json:"state,omitempty"`
	StateFile string      `json:"state_file,omitempty"`
	// Probes describes the outputs that Options.Probe added.
	Probes []Probe `json:"probes,omitempty"`
	// Guards are the conditions on the inputs' dims under which the program was captured, and the model holds.
	Guards []string `json:"guards,omitempty"`
	// Checked is set if the model checks them, so that a run outside them fails.
	Checked bool `json:"checked,omitempty"`
	// Weights is set if any were narrowed.
	Weights *weights.Report `json:"weights,omitempty"`
	// Diagnostics holds the warnings and notes.
	Diagnostics diag.List `json:"diagnostics,omitempty"`
}

// Port is an input or an output of the model.
type Port struct {
	Name string `json:"name"`
	// Type gives the element type and the dims: "f32[batch,3]".
	Type string `json:"type"`
}

func describe(values []*graph.Value) []Port {
	ports := make([]Port, len(values))
	for i, v := range values {
		ports[i] = Port{Name: v.Name, Type: v.Fact.String()}
	}
	return ports
}
