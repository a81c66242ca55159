// Package target describes what will run a model: the opset and the operators that a runtime or a chip has.
package target

import (
	"cmp"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/schema"
)

// Target is the content of a target file, with what a request adds to it. docs/targets.md describes the keys.
type Target struct {
	// Opset is the highest that it runs, or 0 for any.
	Opset int `toml:"opset"`
	// AllowedOps, unless empty, lists all the operators that it has.
	AllowedOps   []string `toml:"allowed_ops"`
	ForbiddenOps []string `toml:"forbidden_ops"`
	// Limits gives, by operator and attribute, the only values that it runs.
	Limits map[string]map[string][]any `toml:"limits"`
	// MaxRank, unless 0, and ForbiddenTypes hold for the tensors inside a graph.
	MaxRank        int      `toml:"max_rank"`
	ForbiddenTypes []string `toml:"forbidden_types"`
	// RuntimeOps says that it has the operators that ONNX Runtime adds to the standard.
	RuntimeOps bool `toml:"onnxruntime_ops"`
	FixedSizes bool `toml:"fixed_sizes"`
	// UnsharedConstants gives each reader of a small constant a copy of its own.
	UnsharedConstants bool `toml:"unshared_constants"`
	// UnnamedDims declares the dynamic dims of all but the inputs without names.
	UnnamedDims bool `toml:"unnamed_dims"`
	// Plain leaves out the nodes that only reproduce PyTorch on NaN, fully masked rows or the last digit.
	Plain bool `toml:"plain"`
	// Weights is the format in which large weights are stored, or "" to leave them as they are. Only a request sets it.
	Weights string `toml:"-"`
	// Settings gives plugin settings, by plugin.
	Settings map[string]map[string]any `toml:"settings"`
}

// Any is the target of a request that names none. It lacks nothing.
func Any() *Target { return &Target{RuntimeOps: true} }

// Restricts reports whether there is any node that the target cannot run.
func (t *Target) Restricts() bool {
	return !t.RuntimeOps || len(t.AllowedOps)+len(t.ForbiddenOps)+len(t.Limits)+len(t.ForbiddenTypes)+t.MaxRank > 0
}

// Lacks reports whether the target cannot run an operator, given as "Gelu" or "com.microsoft::MoE", in a model of that opset.
func (t *Target) Lacks(op string, opset int) bool {
	switch {
	case slices.Contains(t.ForbiddenOps, op):
		return true
	case len(t.AllowedOps) > 0:
		return !slices.Contains(t.AllowedOps, op)
	}
	return !t.RuntimeOps && IsRuntimeOp(op, opset)
}

// IsRuntimeOp reports whether ONNX Runtime defines an operator that the standard does not have at that opset.
func IsRuntimeOp(op string, opset int) bool {
	s := schema.ONNX("", op, opset)
	return strings.HasPrefix(op, "com.microsoft") || s != nil && s.RuntimeOnly
}

// Forbidding returns a copy of t that also lacks these operators.
func (t *Target) Forbidding(ops []string) *Target {
	stricter := *t
	stricter.ForbiddenOps = slices.Concat(t.ForbiddenOps, ops)
	return &stricter
}

// ChooseOpset returns the opset to write: the one asked for, or else the target's, or else the fallback.
func (t *Target) ChooseOpset(asked, fallback int) (int, error) {
	if t.Opset != 0 && asked > t.Opset {
		return 0, diag.Errorf("the target runs opsets up to %d, and %d was asked for", t.Opset, asked).Tryf("leave the opset out")
	}
	return cmp.Or(asked, t.Opset, fallback), nil
}

// Choice is how a request names its target.
type Choice struct {
	// Target is the name of a built-in target, or the path of a file that ends in .toml.
	Target string `json:"target,omitempty"`
	// Forbid and Plain add to what it says.
	Forbid []string `json:"forbid,omitempty"`
	Plain  bool     `json:"plain,omitempty"`
	// Weights is the format in which large weights are stored, such as "int4".
	Weights string `json:"weights,omitempty"`
}

// IsFile reports whether the choice names a file.
func (c Choice) IsFile() bool { return strings.HasSuffix(strings.ToLower(c.Target), ".toml") }

// Load returns the chosen target, or the fallback with the additions if none is named.
func (c Choice) Load(fallback *Target) (t *Target, err error) {
	switch {
	case c.IsFile():
		t, err = readFile(c.Target)
	case c.Target != "":
		t, err = builtin(c.Target)
	default:
		t = fallback
	}
	if err != nil {
		return nil, err
	}
	forbid := slices.Clone(c.Forbid)
	if problems := CheckOperators("the list of operators to forbid", forbid); len(problems) > 0 {
		return nil, problems
	}
	t = t.Forbidding(forbid)
	t.Plain, t.Weights = t.Plain || c.Plain, c.Weights
	return t, nil
}
