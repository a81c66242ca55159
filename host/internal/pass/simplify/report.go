package simplify

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/sdk/sym"
)

// maxListed is how many causes, and how many places, a message gives for one operator.
const maxListed = 8

// report returns the error for nodes that stay illegal: a diagnostic for each thing that the target lacks, in the model's order.
func (p *simplifier) report(nodes []*graph.Node) error {
	if len(nodes) == 0 {
		return nil
	}
	return diag.PerGroup(nodes, func(n *graph.Node) string { return cmp.Or(p.misfit(n), n.QualifiedOp()) }, p.diagnose)
}

func (p *simplifier) misfit(n *graph.Node) string {
	return p.session.Target().Misfit(n, p.model.Opsets[""])
}

func (p *simplifier) diagnose(subject string, nodes []*graph.Node) *diag.Diagnostic {
	op, opset, count := nodes[0].QualifiedOp(), p.model.Opsets[""], diag.Nodes(len(nodes))
	lacked := p.misfit(nodes[0]) != ""
	d := diag.Errorf("cannot write %s at opset %d (%s)", op, opset, count)
	if lacked {
		d = diag.Errorf("cannot replace %s, which the target lacks (%s)", subject, count)
	}
	d.Operator, d.Count = op, len(nodes)

	var places, causes []string
	lowest := map[string]int{} // nodes that were left for the same reasons need the same opset
	for _, n := range nodes {
		places, causes = diag.AppendNew(maxListed, places, rewrite.Place(n)), diag.AppendNew(maxListed, causes, p.reasons[n]...)
		if key := strings.Join(p.reasons[n], "\n"); len(lowest) < maxListed {
			if _, known := lowest[key]; !known {
				lowest[key] = p.engine.LowestOpset(p.ctx, n)
			}
		}
	}
	if len(nodes) > maxListed && len(places) == maxListed {
		places = append(places, "and others")
	}
	if len(causes) == 0 {
		causes = []string{"no plugin has a rule that expands it"}
	}
	d.Details = slices.Concat(places, causes)

	var fixes []string
	if needed := slices.Sorted(maps.Values(lowest)); needed[0] > 0 {
		d.LowestOpset = needed[len(needed)-1]
		fixes = append(fixes, fmt.Sprint("--opset ", d.LowestOpset))
	}
	if lacked && !p.session.Target().RuntimeOps && target.IsRuntimeOp(op, opset) {
		fixes = append(fixes, "--target onnxruntime, which has the operator")
	}
	if !p.FromFile && slices.ContainsFunc(nodes, func(n *graph.Node) bool { return n.Pinned }) {
		fixes = append(fixes, "--unchecked, since it checks a guard")
	}
	if p.hasDynamicInputs() && lacked {
		fixes = append(fixes, "fix the dynamic dims with --dim")
	}
	return d.Tryf("%s", strings.Join(append(fixes, "add a rule of your own (opdock plugin new)"), ", or "))
}

func isDynamic(v *graph.Value) bool {
	_, fixed := sym.Consts(v.Fact.Dims)
	return !fixed || !v.Fact.Ranked
}

func (p *simplifier) hasDynamicInputs() bool {
	return slices.ContainsFunc(p.model.Graph.Inputs, isDynamic)
}

// checkFixedSizes refuses a model with dynamic inputs if the target needs fixed ones.
func (p *simplifier) checkFixedSizes() error {
	if !p.Legalize || !p.session.Target().FixedSizes || !p.hasDynamicInputs() {
		return nil
	}
	d := diag.Errorf("the target needs fixed sizes").Tryf("give each dim a size, as in --dim batch=1")
	for _, in := range p.model.Graph.Inputs {
		if isDynamic(in) {
			d.Details = diag.AppendNew(maxListed, d.Details, fmt.Sprintf("the input %s is %s", in.Name, in.Fact))
		}
	}
	return d
}

// checkLegal refuses what the last steps have added and the target lacks.
func (p *simplifier) checkLegal() error {
	if !p.Legalize || p.Only != nil {
		return nil
	}
	if p.session.Target().Restricts() {
		p.model.Graph.Link() // the outputs have been connected anew
	}
	illegal := slices.DeleteFunc(p.illegalNodes(), func(n *graph.Node) bool { return n.Version == 0 && p.misfit(n) == "" })
	for n := range p.model.Graph.All() {
		if p.changedOpset && n.Op == identity { // an old one takes no sequence
			if err := lowering.CheckNode(n, p.model.Opsets[n.Domain]); err != nil {
				illegal, p.reasons[n] = append(illegal, n), []string{err.Error()}
			}
		}
	}
	return p.report(illegal)
}
