package cli

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/ir/target"
)

func targetFlags(cmd *cobra.Command, choice *target.Choice) {
	flags := cmd.Flags()
	flags.StringVar(&choice.Target, "target", "", "fit the model to a built-in target, or to that of a .toml file, by `NAME`")
	flags.StringSliceVar(&choice.Forbid, "forbid", nil, "replace these `OPERATORS`, separated by commas")
	flags.StringVar(&choice.Weights, "weights", "", "store large weights in a `FORMAT`: int4, int8 or float16")
	flags.BoolVar(&choice.Plain, "plain", false, "leave out the nodes that only reproduce PyTorch on NaN, fully masked rows or the last digit")
}

func (a *app) targetsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "targets [NAME]",
		Short:   "List the built-in targets, or print one to copy",
		Example: "  opdock targets onnxruntime > mine.toml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 {
				text, err := target.Text(args[0])
				if err == nil {
					_, err = a.stdout.Write(text)
				}
				return err
			}
			table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
			for _, name := range target.Names() {
				text, _ := target.Text(name)
				summary, _, _ := strings.Cut(strings.TrimPrefix(string(text), "# "), "\n")
				fmt.Fprintf(table, "%s\t%s\n", name, summary)
			}
			return table.Flush()
		},
	}
}
