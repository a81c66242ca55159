package job

import (
	"context"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/author/trial"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/host/internal/job/annotate"
	"github.com/opdock/opdock/host/internal/job/convert"
	"github.com/opdock/opdock/host/internal/job/export"
	"github.com/opdock/opdock/host/internal/job/ops"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// All lists the jobs that the daemon serves.
func All() []Any {
	return []Any{
		Export(),
		Convert(),
		Infer(),
		Ops(),
	}
}

// Export turns a PyTorch program into an ONNX file.
func Export() Job[export.Options, *export.Result] {
	return Job[export.Options, *export.Result]{
		Name: "export",
		Do: func(ctx context.Context, s *registry.Session, o export.Options) (_ *export.Result, err error) {
			if o.Opset, err = s.Target().ChooseOpset(o.Opset, defaultOpset(s, o)); err != nil {
				return nil, err
			}
			return export.Run(ctx, s, o)
		},
		Paths:    func(o *export.Options) map[string]*string { return files(&o.Input, &o.Output, &o.Choice) },
		Target:   func(o export.Options) (*target.Target, error) { return o.Load(target.Any()) },
		Settings: func(o export.Options) registry.Settings { return contrib(o.Contrib) },
	}
}

// defaultOpset is the configured one. Standard ONNX has no integers of four bits at the built-in default, so for those it is raised.
func defaultOpset(s *registry.Session, o export.Options) int {
	const fourBitsSince = 21
	if o.Weights == "int4" && o.Target == "" && !o.Contrib && s.DefaultOpset() == config.Default().DefaultOpset {
		return fourBitsSince
	}
	return s.DefaultOpset()
}

// Convert simplifies an ONNX file, and fits it to an opset and a target.
func Convert() Job[convert.Options, *convert.Result] {
	return Job[convert.Options, *convert.Result]{
		Name:  "convert",
		Do:    convert.Run,
		Paths: func(o *convert.Options) map[string]*string { return files(&o.Input, &o.Output, &o.Choice) },
		// Whoever asks for an opset wants standard ONNX.
		Target: func(o convert.Options) (*target.Target, error) {
			return o.Load(&target.Target{RuntimeOps: o.Opset == 0})
		},
	}
}

// files returns the Paths of a job that writes a model for a target.
func files(input, output *string, choice *target.Choice) map[string]*string {
	paths := map[string]*string{"input": input, "output": output}
	if choice.IsFile() {
		paths["target"] = &choice.Target
	}
	return paths
}

// Infer writes the shapes of an ONNX model into it, or only reports them.
func Infer() Job[annotate.Options, *annotate.Result] {
	return Job[annotate.Options, *annotate.Result]{
		Name: "infer",
		Do:   annotate.Run,
		Paths: func(o *annotate.Options) map[string]*string {
			paths := map[string]*string{"input": &o.Input}
			if o.Output != "" {
				paths["output"] = &o.Output
			}
			return paths
		},
	}
}

// Ops lists the rules, or explains those of one operator.
func Ops() Job[ops.Options, *ops.Result] {
	return Job[ops.Options, *ops.Result]{
		Name:     "ops",
		Do:       ops.Run,
		Settings: func(o ops.Options) registry.Settings { return contrib(o.Contrib) },
	}
}

// Try lowers, infers or rewrites one call for a plugin's author. The daemon does not serve it.
func Try() Job[trial.Options, *trial.Result] {
	return Job[trial.Options, *trial.Result]{
		Name:     "plugin try",
		Do:       trial.Run,
		Settings: func(o trial.Options) registry.Settings { return o.Settings },
	}
}

// contrib turns on the contrib plugin's fused operators. Off, it leaves the configured setting as it is.
func contrib(on bool) registry.Settings {
	if !on {
		return nil
	}
	return registry.Settings{"contrib": {"fuse": true}}
}
