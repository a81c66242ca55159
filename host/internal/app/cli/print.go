package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
)

// jsonFlag gives a command the --json flag.
func (a *app) jsonFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print the result, or the error, as JSON")
}

func (a *app) printJSON(value any) error { return job.WriteJSON(a.stdout, value) }

// printDiagnostics shows the warnings and notes of a job that succeeded.
func (a *app) printDiagnostics(list diag.List) {
	if len(list) > 0 {
		fmt.Fprintln(a.stderr, list)
	}
}

func (a *app) printLines(lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(a.stdout, diag.Printable(line))
	}
}

// printTable aligns the rows, with a dash for an empty cell.
func (a *app) printTable(rows [][]string) error {
	out := bufio.NewWriter(a.stdout)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, text := range row {
			row[i] = cmp.Or(diag.Printable(text), "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return errors.Join(table.Flush(), out.Flush())
}
