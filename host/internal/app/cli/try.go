package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/author/trial"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

func (a *app) tryCommand() *cobra.Command {
	var options trial.Options
	var settings []string
	cmd := &cobra.Command{
		Use:   "try CALL",
		Short: "Lower a PyTorch call, infer an ONNX node or rewrite a small graph, and print the nodes and the results",
		Long: `Lower a PyTorch call, infer an ONNX node or rewrite a small graph, and print the nodes and the results.

A graph is nested ONNX calls, or calls that end with semicolons. It prints the rules that applied, and why others declined.

With - for CALL, it reads {"call": ..., "opset": ..., "rule": ..., "settings": {PLUGIN: {...}}} objects from stdin,
and prints for each what --json would. A call that fails then does not change the exit status.`,
		Example: `  opdock plugin try 'aten::flip(x: f32[B,3], dims=[1])' --opset 11
  opdock plugin try 'aten::split.Tensor(x: f32[B,6], split_size=2, dim=1) -> 3'
  opdock plugin try 'Reshape(x: f32[B,6], shape: i64[2]=[-1,3])'
  opdock plugin try 'Relu(Add(Conv(x: f32[B,3,H,W], w: f32[8,3,3,3]=...), f32[8,1,1]=...))'
  opdock plugin try 'acme::swish(x: f32[B,8])' --plugin-dir . --set acme.fuse=true`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Settings, err = parseSettings(settings); err != nil {
				return err
			}
			c, err := a.source.Load()
			if err != nil {
				return err
			}
			reg, stop := a.startPlugins(cmd.Context(), c)
			defer stop()
			if err := reg.Ready(); err != nil {
				return err
			}
			for name := range options.Settings {
				if reg.Description(name) == nil {
					return diag.Errorf("--set names the plugin %s, which is not loaded", name).Tryf("--plugin-dir with its folder")
				}
			}
			if options.Call = args[0]; options.Call == "-" {
				return a.tryEach(cmd.Context(), reg, cmd.InOrStdin(), options)
			}
			result, err := job.Try().Run(cmd.Context(), reg, options)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(result)
			}
			a.printLines(result.Lines()...)
			return nil
		},
	}
	cmd.Flags().IntVar(&options.Opset, "opset", 0, "the target opset `N` (default 18, or as configured)")
	cmd.Flags().StringVar(&options.Rewrite, "rule", "", "ask only the rewrite rule with this `NAME`")
	cmd.Flags().StringArrayVar(&settings, "set", nil, "lay a setting over the configured ones, as `PLUGIN.KEY=VALUE` with JSON or text for VALUE; repeatable")
	a.jsonFlag(cmd)
	return cmd
}

// tryEach answers a stream of requests. The flags hold for those that leave a field out.
func (a *app) tryEach(ctx context.Context, reg *registry.Registry, requests io.Reader, flags trial.Options) error {
	decoder := json.NewDecoder(requests)
	decoder.DisallowUnknownFields()
	for count := 1; ctx.Err() == nil; count++ {
		var o trial.Options
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return diag.Errorf("cannot read request %d on stdin: %v", count, err).Tryf(`objects such as {"call": "Relu(x: f32[3])", "opset": 13}`)
		}
		if o.Opset, o.Rewrite = cmp.Or(o.Opset, flags.Opset), cmp.Or(o.Rewrite, flags.Rewrite); o.Settings == nil {
			o.Settings = flags.Settings
		}
		var reply any
		reply, err := job.Try().Run(ctx, reg, o)
		if err != nil {
			reply = job.FailureOf(err)
		}
		if err := a.printJSON(reply); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func parseSettings(flags []string) (registry.Settings, error) {
	settings := registry.Settings{}
	for _, flag := range flags {
		path, text, assigns := strings.Cut(flag, "=")
		plugin, key, dotted := strings.Cut(path, ".")
		if !assigns || !dotted {
			return nil, usagef("--set takes PLUGIN.KEY=VALUE, not %q", flag)
		}
		if settings[plugin] == nil {
			settings[plugin] = map[string]any{}
		}
		var value any
		if json.Unmarshal([]byte(text), &value) != nil {
			value = text
		}
		settings[plugin][key] = value
	}
	return settings, nil
}
