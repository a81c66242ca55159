package convert

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/sdk/sym"
)

// checkGuards fails if the fixed dims break a guard that an export has listed in the model's metadata.
// The list is there even if the model does not check its guards.
func checkGuards(m *graph.Model, dims map[string]int64) error {
	numbers := map[string]bool{} // inputs that a guard names stand for their value, which may be negative
	for _, in := range m.Graph.Inputs {
		numbers[in.Name] = true
	}
	for guard := range strings.SplitSeq(m.Metadata[graph.GuardsKey], "\n") {
		flags := map[string]bool{}
		condition := formula.Parse(guard, formula.Names{Bare: func(name string) sym.Expr {
			if size, fixed := dims[name]; fixed {
				flags["--dim "+name+"="+strconv.FormatInt(size, 10)] = true
				return sym.Int(size)
			} else if numbers[name] {
				return sym.VarIn(name, sym.NegInf, sym.PosInf)
			}
			return sym.Var(name)
		}})
		if condition != nil && len(flags) > 0 && condition.Fold(nil).Decide() == sym.No {
			return diag.Errorf("%s breaks a guard of the model", strings.Join(slices.Sorted(maps.Keys(flags)), " ")).
				Detailf("it holds only under the condition %s", guard).
				Tryf("sizes that meet the condition, or export the program again at the sizes you need")
		}
	}
	return nil
}

// distrustCheckedAxes forgets the name of each input axis that a guard compares with that name, as in
// "y.shape[0] == batch". Inference takes axes of one name to be equal, which would prove the check away.
// An axis that becomes a number needs no check, since a runtime holds an input to that.
func distrustCheckedAxes(m *graph.Model, dims map[string]int64) {
	checked := map[string]bool{}
	for guard := range strings.SplitSeq(m.Metadata[graph.GuardsKey], "\n") {
		axis, _, _ := strings.Cut(guard, " == ")
		checked[axis] = true
	}
	for _, in := range m.Graph.Inputs {
		if in.Declared == nil {
			continue
		}
		axis := -1
		in.Declared = in.Declared.Map(func(d sym.Expr) sym.Expr {
			axis++
			_, fixed := dims[d.String()]
			if checked[in.Name+".shape["+strconv.Itoa(axis)+"]"] && !fixed && infer.IsName(d.String()) {
				return sym.Unknown()
			}
			return d
		})
	}
}
