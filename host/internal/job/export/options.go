package export

import (
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
)

// Options is one export request, and the body of POST /v1/export.
type Options struct {
	Input  string `json:"input"`
	Output string `json:"output"`
	// Opset is the version of the default domain to write. In a request, 0 stands for the target's, or the configured default.
	Opset        int  `json:"opset,omitempty"`
	ExternalData bool `json:"external_data,omitempty"`
	target.Choice
	// Contrib allows ONNX Runtime's fused operators. It takes effect through the session's settings.
	Contrib     bool     `json:"contrib,omitempty"`
	InputNames  []string `json:"input_names,omitempty"`
	OutputNames []string `json:"output_names,omitempty"`
	// AxisNames names dynamic dims by where they are: it has, for each input, a name or "" for each axis.
	AxisNames [][]string `json:"axis_names,omitempty"`
	// DimNames renames dynamic dims, and Dims fixes them, by their new names.
	DimNames map[string]string `json:"dim_names,omitempty"`
	Dims     map[string]int64  `json:"dims,omitempty"`
	// Guards are further conditions under which the program holds, such as "inputs[0].shape[1] >= 2".
	Guards []string `json:"guards,omitempty"`
	// Unchecked leaves the checks of the guards out of the model.
	Unchecked bool `json:"unchecked,omitempty"`
	// Training allows active dropout.
	Training bool `json:"training,omitempty"`
	// State allows a program that writes to its buffers, and says what becomes of them.
	State program.StateMode `json:"state,omitempty"`
	// Probe makes each node's results outputs too, to find where a model parts from PyTorch.
	Probe bool `json:"probe,omitempty"`
	// Check is for testing rules and opdock itself: rules must read even the arguments left to
	// their defaults, and the final graph is checked against the ONNX schemas again.
	Check bool `json:"check,omitempty"`
}

// Validate reports a request that is wrong whatever the model is.
func (o Options) Validate() error {
	switch {
	case o.Input == "" || o.Output == "":
		return diag.Errorf("an export needs an input and an output path")
	case o.Opset < lower.FirstOpset || o.Opset > onnx.LatestOpset:
		return diag.Errorf("cannot export at opset %d", o.Opset).Tryf("an opset from %d to %d", lower.FirstOpset, onnx.LatestOpset)
	case o.State != "" && o.State != program.StateIO && o.State != program.StateReset:
		return diag.Errorf("there is no way of keeping state named %q", o.State).Tryf("%s or %s", program.StateIO, program.StateReset)
	}
	return nil
}
