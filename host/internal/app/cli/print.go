package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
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

func byteSize(n int64) string {
	size, unit := float64(n)/1e3, "kB"
	for _, larger := range []string{"MB", "GB"} {
		if size >= 1e3 {
			size, unit = size/1e3, larger
		}
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}

// printWeights takes a report that may be nil.
func (a *app) printWeights(r *weights.Report) {
	if r == nil {
		return
	}
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(r.Tensors)) {
		counts = append(counts, fmt.Sprintf("%d as %s", r.Tensors[name], name))
	}
	fmt.Fprintf(a.stdout, "weights: %s; the largest relative errors:\n", strings.Join(counts, ", "))
	for _, loss := range r.Worst {
		fmt.Fprintf(a.stdout, "  %6.3f%%  %s\n", 100*loss.Error, diag.Printable(loss.Name))
	}
}
