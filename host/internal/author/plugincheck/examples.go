package plugincheck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/author/calltext"
	"github.com/opdock/opdock/host/internal/author/trial"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
)

// Example is a call that a rule declares, and the opsets at which the rule answers it.
type Example struct {
	Call   string `json:"call"`
	Opsets []int  `json:"opsets"`
}

// String gives the call and the runs of opsets: "Relu(x: f32[3]) at opsets 9 to 12, 14".
func (e Example) String() string {
	var runs []string
	for rest := e.Opsets; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n] == rest[0]+n {
			n++
		}
		if n == 1 {
			runs = append(runs, fmt.Sprint(rest[0]))
		} else {
			runs = append(runs, fmt.Sprintf("%d to %d", rest[0], rest[n-1]))
		}
		rest = rest[n:]
	}
	return e.Call + " at opsets " + strings.Join(runs, ", ")
}

func (c *checker) checkExamples(ctx context.Context) []Example {
	examples, declared := []Example{}, false
	for _, r := range c.rules {
		for _, call := range r.GetExamples() {
			declared = true
			opsets, problem := c.checkExample(ctx, r, call)
			if problem != nil {
				problem.Details = slices.Insert(problem.Details, 0, "the example is "+call)
				c.report(problem)
			}
			examples = append(examples, Example{call, opsets})
		}
	}
	if !declared && len(c.rules) > 0 {
		c.report(diag.Warningf("no rule declares an example, so no answer was checked").
			Tryf(`add one to each rule, as in .Example("aten::flip(x: f32[B,3], dims=[1])")`))
	}
	return examples
}

// checkExample tries a call at every opset that its rule is for. The rule may decline at some, but not at all.
func (c *checker) checkExample(ctx context.Context, r *registry.Rule, text string) (opsets []int, problem *diag.Diagnostic) {
	calls, err := calltext.Parse(text)
	if err != nil {
		return nil, restate(diag.Errorf("%s has an example that cannot be read", title(r)), err).Tryf("%s", diag.From(err)[0].Fix)
	}
	if op, call := r.GetOp(), calls[0]; !r.IsRewrite() && call.Op != op && trial.WithOverload(call.Op) != op && registry.WithoutOverload(call.Op) != op {
		return nil, diag.Errorf("%s has an example of another operator", title(r)).Tryf("call %s in it", op)
	}
	// again is the same rule in the other run.
	second := c.second.Session(nil)
	defer second.Close()
	rivals, _ := second.Candidates(r.GetKind(), r.GetOp())
	again := rivals[slices.IndexFunc(rivals, func(other *registry.Rule) bool { return other.Plugin == r.Plugin && other.Index == r.Index })]

	var refused error
	first := lower.FirstOpset
	if r.IsRewrite() && r.GetKind() != rewrite.Expand {
		first = 1 // convert reads files that are older than any export
	}
	for opset := max(int(r.GetSince()), first); opset <= onnx.LatestOpset; opset++ {
		reproduce := fmt.Sprintf("opdock plugin try --opset %d with the example, and --plugin-dir", opset)
		if r.IsRewrite() {
			reproduce += ", with and without --rule " + r.GetOp()
		}
		result, err := c.try(ctx, c.first, r, text, opset)
		if err == nil && r.IsRewrite() {
			err = c.checkRewritten(ctx, r, text, result)
		}
		if _, fault := errors.AsType[trial.FaultError](err); fault {
			return nil, restate(diag.Errorf("%s gives an invalid answer at opset %d", title(r), opset), err).Tryf("mend the rule; to see this again, run %s", reproduce)
		} else if err != nil {
			refused = err
			continue
		}
		if result.Incomplete && r.IsRewrite() {
			return nil, diag.Errorf("%s leaves an operator without a shape rule at opset %d", title(r), opset).
				Detailf("convert infers the model again after rewriting it").Tryf("add sdk.Shape for each operator of your own that it emits")
		} else if result.Incomplete {
			return nil, diag.Errorf("%s gives a result whose element type or rank cannot be inferred at opset %d", title(r), opset).
				Tryf("add sdk.Shape for each operator of your own that it emits, or state the result with Builder.Declare")
		}
		for _, repeat := range []struct {
			*registry.Registry
			rule *registry.Rule
		}{{c.first, r}, {c.second, again}} {
			other, err := c.try(ctx, repeat.Registry, repeat.rule, text, opset)
			if difference := differ(result, other, err); difference != nil {
				d := diag.Errorf("%s answers the same question differently at opset %d", title(r), opset)
				d.Details = difference
				return nil, d.Tryf("make it depend on the call and the settings alone: no order of a map, random number, clock or variable that outlives the call")
			}
		}
		opsets = append(opsets, opset)
	}
	if len(opsets) == 0 && refused != nil {
		return nil, restate(diag.Errorf("%s answers its example at no opset", title(r)), refused).Tryf("mend the example, or the rule")
	}
	return opsets, nil
}

func (c *checker) try(ctx context.Context, reg *registry.Registry, r *registry.Rule, call string, opset int) (*trial.Result, error) {
	o := trial.Options{Call: call, Opset: opset, Settings: c.switchOn(r), Rule: r}
	if r.GetKind() == kindView {
		o.Rule = nil // a call alone writes through nothing, so this tries the operator's lowering
	}
	return job.Try().Run(ctx, reg, o)
}

// differ shows the first line in which a repeated answer departs from the first, or is nil.
func differ(first, second *trial.Result, err error) []string {
	if err != nil {
		return []string{"first it answered, and then: " + diag.From(err)[0].Summary}
	}
	a, b := append(first.Lines(), "nothing more"), append(second.Lines(), "nothing more")
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return []string{"first: " + strings.TrimSpace(a[i]), "then:  " + strings.TrimSpace(b[i])}
		}
	}
	return nil
}

// restate adds what err says to d, without its advice, which is for the plugin's user.
func restate(d *diag.Diagnostic, err error) *diag.Diagnostic {
	for _, cause := range diag.From(err) {
		d.Details = slices.Concat(d.Details, []string{cause.Summary}, cause.Details)
	}
	return d
}
