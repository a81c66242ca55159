package plugincheck

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/author/trial"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/job"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

func (c *checker) checkRewriteRule(r *registry.Rule) {
	c.checkSince(r)
	if r.GetKind() != rewrite.Expand && slices.ContainsFunc(c.rules, func(other *registry.Rule) bool {
		return other.Index < r.Index && other.IsRewrite() && other.GetOp() == r.GetOp() &&
			other.GetSetting() == r.GetSetting() && other.GetSince() == r.GetSince()
	}) {
		c.report(diag.Warningf("%s is declared twice, and reports cannot tell the two apart", title(r)).Tryf("another name for one"))
	}
	for _, part := range r.GetPattern() {
		for _, op := range part.GetOps() {
			c.checkPatternOp(r, part, op)
		}
	}
}

func (c *checker) checkPatternOp(r *registry.Rule, part *wire.Pattern, op string) {
	domain, name := graph.SplitOp(op)
	traits, _ := c.session.Traits(op) // the plugins have loaded
	switch {
	case domain == "ai.onnx", name == op && !traits.Known && !slices.Contains(schema.Operators(""), op):
		c.report(diag.Errorf("%s would never match, since ONNX has no operator %q", title(r), op).
			Tryf("name the operator as Concat or, outside the default domain, as com.acme::Gate"))
	case !traits.Known:
		c.report(diag.Warningf("%s matches %s, which has no shape rule", title(r), op).
			Detailf("convert never removes a node of such an operator").Tryf("check the spelling, or add sdk.Shape(%q, ...)", op))
	case !fitsAnyVersion(part, domain, name, int(r.GetSince())):
		c.report(diag.Errorf("%s would never match %s, which does not take %d inputs", title(r), op, len(part.GetOperands())).
			Tryf("give an operand for each input, or end them with pattern.Rest"))
	}
}

// fitsAnyVersion reports whether a node of the operator can have the part's operands. One without a schema can.
func fitsAnyVersion(part *wire.Pattern, domain, name string, since int) bool {
	if domain != "" {
		since = 1
	}
	fits, operands := schema.ONNX(domain, name, math.MaxInt32) == nil, len(part.GetOperands())
	for version := min(since, onnx.LatestOpset); version <= onnx.LatestOpset && !fits; version++ {
		op := schema.ONNX(domain, name, version)
		fits = op != nil && operands <= op.MaxInputs && (operands >= op.MinInputs || part.GetMoreInputs())
	}
	return fits
}

// checkRewritten gives the reasons of a rule that has not applied to its example. If it has, the example is tried
// beside all the other rules, one of which may undo the rewrite for ever.
func (c *checker) checkRewritten(ctx context.Context, r *registry.Rule, example string, result *trial.Result) error {
	var reasons []string
	for _, w := range result.RewritesOf(r) {
		if w.Applied > 0 {
			graph := strings.TrimSuffix(strings.TrimSpace(example), ";") + ";"
			_, err := job.Try().Run(ctx, c.first, trial.Options{Call: graph, Opset: result.Opset, Settings: c.switchOn(r)})
			return err
		}
		reasons = append(reasons, w.Declined)
	}
	return errors.New(strings.Join(reasons, "; "))
}
