package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/job/convert"
)

func (a *app) convertCommand() *cobra.Command {
	var (
		options convert.Options
		dims    []string
	)
	cmd := &cobra.Command{
		Use:     "convert MODEL.onnx -o OUT.onnx",
		Short:   "Simplify an ONNX model, and fit it to an opset or a target",
		Example: "  opdock convert model.onnx -o simpler.onnx --dim batch=1",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			options.Input = args[0]
			if options.Dims, err = parseDims(dims); err != nil {
				return err
			}
			result, err := runJob(cmd.Context(), a, job.Convert(), options)
			if err != nil {
				return err
			}
			a.printDiagnostics(result.Diagnostics)
			if a.json {
				return a.printJSON(result)
			}
			return a.printConverted(result)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&options.Output, "output", "o", "", "write the model to `FILE`")
	flags.IntVar(&options.Opset, "opset", 0, "write standard ONNX of opset `N` (default: the target's, or the model's own)")
	flags.StringArrayVar(&dims, "dim", nil, "fix an input dim, as `NAME=SIZE`; repeatable")
	flags.BoolVar(&options.ExternalData, "external-data", false, "put the weights in a file beside the model, as is done anyway if they were in one")
	targetFlags(cmd, &options.Choice)
	a.jsonFlag(cmd)
	_ = cmd.MarkFlagRequired("output")
	return cmd
}

func (a *app) printConverted(r *convert.Result) error {
	files := strings.Join(append([]string{r.Output}, r.DataFiles...), " and ")
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "wrote %s: opset %d, %d nodes from %d, %s\n", diag.Printable(files), r.Opset, r.Nodes, r.NodesBefore, byteSize(r.Bytes))
	for _, op := range r.Operators {
		fmt.Fprintf(table, "  %s\t%d\t-> %d\n", diag.Printable(op.Op), op.Before, op.After)
	}
	var changes []string
	for _, name := range slices.Sorted(maps.Keys(r.Changes)) {
		changes = append(changes, fmt.Sprintf("%s %d", diag.Printable(name), r.Changes[name]))
	}
	if len(changes) > 0 {
		fmt.Fprintf(table, "changes: %s\n", strings.Join(changes, ", "))
	} else if len(r.Operators) == 0 {
		fmt.Fprintln(table, "nothing changed")
	}
	defer a.printWeights(r.Weights)
	return table.Flush()
}
