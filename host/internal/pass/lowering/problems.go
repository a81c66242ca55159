package lowering

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

// maxListed is how many places, and how many causes, a message gives for one operator.
const maxListed = 3

// refusal says that no rule supports a call. It has no reasons if no rule was asked.
type refusal struct {
	reasons []string
	// cycle is set if a rule was passed over because the call is nested in its own answer.
	cycle bool
}

func refuse(format string, args ...any) *refusal {
	return &refusal{reasons: []string{fmt.Sprintf(format, args...)}}
}

func (r *refusal) lines() []string {
	switch {
	case len(r.reasons) > 0:
		return r.reasons
	case r.cycle:
		return []string{"the rules call each other in a cycle"}
	default:
		return []string{"no plugin has a rule for it at this opset"}
	}
}

func (r *refusal) Error() string { return strings.Join(r.lines(), "; ") }

// through restates the refusal of a nested call for the rule that made the call.
func (r *refusal) through(op string) *refusal {
	outer := &refusal{}
	for _, reason := range r.lines() {
		outer.reasons = append(outer.reasons, "through "+displayName(op)+": "+reason)
	}
	return outer
}

// fault says that a rule found the call invalid, or is itself at fault. No other rule is asked.
type fault struct {
	rule    *registry.Rule
	cause   string
	invalid bool
}

func (f *fault) Error() string {
	if f.invalid {
		return f.cause
	}
	return fmt.Sprintf("the rule for %s in plugin %s is at fault: %s", f.rule.GetOp(), f.rule.Plugin, f.cause)
}

func failureError(rule *registry.Rule, failure *wire.Failure) error {
	if failure.GetKind() == wire.FailureKind_FAILURE_KIND_DECLINED {
		return refuse("%s", failure.GetMessage())
	}
	return &fault{rule: rule, cause: failure.GetMessage(), invalid: failure.GetKind() == wire.FailureKind_FAILURE_KIND_INVALID}
}

// problem is a node that cannot be lowered.
type problem struct {
	node *program.Node
	// cause is a *refusal or a *fault.
	cause error
	// lowest is the lowest opset that would work, or 0.
	lowest int
}

type problems []problem

func (p problems) Error() string { return p[0].cause.Error() }

// report gives one diagnostic for each operator, in the order in which the program reaches them.
func (p problems) report(opset int) diag.List {
	operator := func(one problem) string { return displayName(one.node.Call.GetOp()) }
	return diag.PerGroup(p, operator, func(op string, group problems) *diag.Diagnostic { return group.diagnose(op, opset) })
}

func (p problems) diagnose(op string, opset int) *diag.Diagnostic {
	d := diag.Errorf("cannot export %s at opset %d (%s)", op, opset, diag.Nodes(len(p)))
	d.Operator, d.Count = op, len(p)

	var places, causes []string
	var blamed *fault
	list := func(list *[]string, line string) { *list = diag.AppendNew(maxListed, *list, line) }
	for _, one := range p {
		if len(places) < maxListed {
			list(&places, one.node.Origin.String())
		}
		if one.node.WriteBack {
			list(&causes, "the program writes to this view, and the write cannot be followed")
		}
		switch cause := one.cause.(type) {
		case *refusal:
			for _, reason := range cause.lines() {
				list(&causes, reason)
			}
		case *fault:
			blamed = cause
			list(&causes, strings.TrimPrefix(cause.Error(), "error: "))
			list(&causes, "the node is "+one.node.Origin.Node)
		}
	}
	d.Details = slices.Concat(places, causes)

	byLowest := func(a, b problem) int { return cmp.Compare(a.lowest, b.lowest) }
	switch {
	case blamed != nil && blamed.invalid:
		return d
	case blamed != nil:
		return d.Tryf("report this to the author of plugin %s, or override the rule (opdock plugin new)", blamed.rule.Plugin)
	case slices.MinFunc(p, byLowest).lowest == 0:
		return d.Detailf("no later opset would work").Tryf("add a rule of your own (opdock plugin new)")
	}
	d.LowestOpset = slices.MaxFunc(p, byLowest).lowest
	return d.Tryf("--opset %d, or add a rule of your own (opdock plugin new)", d.LowestOpset)
}

// displayName gives an operator as people write it.
func displayName(op string) string { return strings.TrimSuffix(op, ".default") }
