package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/weights"
)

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
