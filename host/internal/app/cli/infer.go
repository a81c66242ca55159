package cli

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/job/annotate"
)

// maxUnknownRows is the most values that the table lists as unknown.
const maxUnknownRows = 20

func (a *app) inferCommand() *cobra.Command {
	var (
		o       annotate.Options
		dims    []string
		verbose int
	)
	cmd := &cobra.Command{
		Use:   "infer MODEL.onnx [-o OUT.onnx]",
		Short: "Infer the type and symbolic shape of every value in an ONNX model",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if (len(args) == 1) == (o.Input != "") {
				return usagef("name one model, either as the argument or with --input")
			}
			if len(args) == 1 {
				o.Input = args[0]
			}
			if cmd.Flags().Changed("output") && o.Output == "" {
				return usagef("the output's name is empty")
			}
			if o.Dims, err = parseDims(dims); err != nil {
				return err
			}
			o.AllValues = verbose > 1
			result, err := runJob(cmd.Context(), a, job.Infer(), o)
			if err != nil {
				return err
			}
			a.printDiagnostics(result.Diagnostics)
			if a.json {
				return a.printJSON(result)
			}
			return a.printInferred(result, o.Output, verbose > 0)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&o.Output, "output", "o", "", "write the model with its shapes to `FILE`; without it, print a table")
	flags.StringArrayVar(&dims, "dim", nil, "fix an input dim, as `NAME=SIZE`; repeatable")
	flags.BoolVar(&o.Strict, "strict", false, "fail if an operator has no shape rule")
	a.jsonFlag(cmd)
	flags.StringVar(&o.Input, "input", "", "read the model from `FILE`, in place of the argument")
	flags.IntVar(&verbose, "verbose", 0, "at `LEVEL` 1 print the table also with -o; from 2 list every value")
	flags.BoolVar(&o.AutoMerge, "auto_merge", false, "guess that two symbolic dims that broadcast together are equal")
	flags.Int64Var(&o.IntMax, "int_max", 0, "guess that no input dim is above `N`, so that a slice up to N takes everything")
	flags.BoolVar(&o.GuessOutputRank, "guess_output_rank", false, "guess that an output of unknown rank has that of its node's first input")
	flags.BoolVar(&o.SaveAsExternalData, "save_as_external_data", false, "move the weights to a data file beside the output")
	flags.Bool("all_tensors_to_one_file", false, "has no effect: the weights always go to one file")
	flags.StringVar(&o.ExternalDataLocation, "external_data_location", "", "the data file's `NAME`, relative to the output's folder")
	o.ExternalDataSizeThreshold = flags.Int64("external_data_size_threshold", annotate.DefaultThreshold, "move only weights of at least `BYTES`")
	return cmd
}

func (a *app) printInferred(r *annotate.Result, output string, verbose bool) error {
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	section := func(title string, values []annotate.Value, limit int) {
		if len(values) > 0 {
			fmt.Fprintln(table, title)
		}
		for i, v := range values {
			if i == limit {
				fmt.Fprintf(table, "  and %d more (--json lists them)\n", len(values)-limit)
				break
			}
			fmt.Fprintf(table, "  %s\t%s", diag.Printable(v.Name), diag.Printable(v.Text))
			if v.Op != "" {
				fmt.Fprintf(table, "\tfrom %s", diag.Printable(v.Op))
			}
			fmt.Fprintln(table)
		}
	}
	if output == "" || verbose {
		section("Inputs", r.Inputs, -1)
		section("Outputs", r.Outputs, -1)
		section("Values", r.All, -1)
		section("Unknown", r.Unknown, maxUnknownRows)
	}
	if output != "" {
		fmt.Fprintf(table, "wrote %s", diag.Printable(output))
		if r.DataFile != "" {
			fmt.Fprintf(table, " and %s", diag.Printable(r.DataFile))
		}
		fmt.Fprint(table, ": ")
	}
	fmt.Fprintf(table, "%d of %d values exact\n", r.Exact, r.Values)
	return table.Flush()
}
