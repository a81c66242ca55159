package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/job/export"
)

// portsShown keeps the summary short for a model with a key/value cache. --json gives them all.
const portsShown = 8

func (a *app) exportCommand() *cobra.Command {
	var (
		options       export.Options
		dims, renames []string
	)
	cmd := &cobra.Command{
		Use:     "export MODEL.pt2 -o OUT.onnx",
		Short:   "Export a PyTorch program to ONNX",
		Example: "  opdock export model.pt2 -o model.onnx --opset 11\n  opdock export model.pt2 -o model.onnx --rename-dim x_0=batch --dim batch=1",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			options.Input = args[0]
			if options.Dims, err = parseDims(dims); err != nil {
				return err
			}
			if options.DimNames, err = parseRenames(renames); err != nil {
				return err
			}
			if !cmd.Flags().Changed("opset") {
				// Read here, so that it counts when a daemon does the work.
				if options.Opset, err = config.EnvOpset(); err != nil {
					return err
				}
			} else if options.Opset == 0 {
				return options.Validate() // in a request, 0 would stand for the default
			}
			result, err := runJob(cmd.Context(), a, job.Export(), options)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(result)
			}
			a.printExport(result)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&options.Output, "output", "o", "", "write the model to `FILE`")
	flags.IntVar(&options.Opset, "opset", 0, "export at opset `N` (default 18, or as configured; $OPDOCK_OPSET)")
	flags.BoolVar(&options.ExternalData, "external-data", false, "put the weights in a file beside the model, as is done anyway near 2 GiB")
	flags.BoolVar(&options.Contrib, "contrib", false, "use ONNX Runtime's fused operators")
	flags.StringSliceVar(&options.InputNames, "input-names", nil, "give the inputs these `NAMES`, in order, separated by commas")
	flags.StringSliceVar(&options.OutputNames, "output-names", nil, "give the outputs these `NAMES`, in order, separated by commas")
	flags.StringSliceVar(&renames, "rename-dim", nil, "rename a dynamic dim, as `OLD=NEW`; repeatable")
	flags.StringArrayVar(&dims, "dim", nil, "fix a dynamic dim, by its new name, as `NAME=SIZE`; repeatable")
	flags.BoolVar(&options.Unchecked, "unchecked", false, "leave the checks of the guards out of the model")
	flags.BoolVar(&options.Training, "training", false, "allow active dropout, which makes the results random")
	flags.StringVar((*string)(&options.State), "state", "", "allow writes to buffers; `MODE` io makes each an input and an output, and reset starts each run from its captured value")
	flags.BoolVar(&options.Check, "check", false, "for rule authors: fail on an unread default argument, and check the final graph again")
	targetFlags(cmd, &options.Choice)
	a.jsonFlag(cmd)
	_ = cmd.MarkFlagRequired("output")
	return cmd
}

func (a *app) printExport(result *export.Result) {
	files := strings.Join(append([]string{result.Output}, result.DataFiles...), " and ")
	fmt.Fprintf(a.stdout, "wrote %s: opset %d, %d nodes, %s\n", diag.Printable(files), result.Opset, result.Nodes, byteSize(result.Bytes))
	a.printPorts("input ", result.Inputs)
	a.printPorts("output", result.Outputs)
	a.printWeights(result.Weights)
	if result.StateFile != "" {
		fmt.Fprintf(a.stdout, "wrote %s: the initial state\n", diag.Printable(result.StateFile))
	}
	a.printDiagnostics(result.Diagnostics)
	if len(result.Guards) > 0 {
		summary := "the model holds only where the program's guards do, and does not check them"
		if result.Checked {
			summary = "the model checks the program's guards, and a run outside them fails"
		}
		a.printDiagnostics(diag.List{{Severity: diag.SeverityNote, Summary: summary, Details: result.Guards}})
	}
}

func (a *app) printPorts(role string, ports []export.Port) {
	for i, port := range ports {
		if i == portsShown && len(ports) > portsShown+1 {
			fmt.Fprintf(a.stdout, "  %s and %d more\n", role, len(ports)-i)
			return
		}
		fmt.Fprintf(a.stdout, "  %s %s\n", role, diag.Printable(port.Name+": "+port.Type))
	}
}
