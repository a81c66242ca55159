package plugincheck

import (
	"regexp"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/author/trial"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	kindLower = wire.RuleKind_RULE_KIND_LOWER
	kindShape = wire.RuleKind_RULE_KIND_SHAPE
	kindView  = wire.RuleKind_RULE_KIND_VIEW
)

// title names a rule in a message.
func title(r *registry.Rule) string {
	if r.IsRewrite() {
		return "the rewrite rule " + r.GetOp()
	}
	return "the " + map[wire.RuleKind]string{kindLower: "lowering", kindShape: "shape", kindView: "view"}[r.GetKind()] + " rule for " + r.GetOp()
}

func (c *checker) checkDeclarations(d *wire.Description) {
	if len(c.rules) == 0 {
		c.report(diag.Errorf("%s has no rules", c.name).Tryf("list them in the Rules of the sdk.Plugin that main serves"))
	}
	if d.GetName() != c.name {
		c.report(diag.Warningf("the plugin calls itself %q, but its file is named %s", d.GetName(), c.name).
			Detailf("the configuration and messages go by the file's name").Tryf("give both the same name"))
	}
	torchName, onnxName := regexp.MustCompile(`^\w+::\w+(\.\w+)?$`), regexp.MustCompile(`^([^:\s]+::)?[^:\s]+$`)
	for _, r := range c.rules {
		if r.IsRewrite() {
			c.checkRewriteRule(r)
			continue
		}
		switch op := r.GetOp(); {
		case r.GetKind() != kindShape && !torchName.MatchString(op):
			c.report(diag.Errorf("%s would never be asked", title(r)).Tryf("name the operator as namespace::name or namespace::name.overload"))
		case r.GetKind() != kindShape:
			c.checkTorchRule(r)
		case !onnxName.MatchString(op) || strings.HasPrefix(op, "ai.onnx::"):
			c.report(diag.Errorf("%s would never be asked", title(r)).Tryf("name the operator as Concat or, outside the default domain, as com.acme::Gate"))
		case !strings.Contains(op, "::") && !slices.Contains(schema.Operators(""), op):
			c.report(diag.Warningf("ONNX has no operator %s", op).Tryf("check the spelling, or put its domain first, as in com.acme::%s", op))
		}
		if r.GetKind() != kindLower {
			c.checkSingle(r)
		}
	}
}

// checkSingle is for the kinds of rule of which only one is ever asked.
func (c *checker) checkSingle(r *registry.Rule) {
	rivals, _ := c.session.Candidates(r.GetKind(), r.GetOp())
	if slices.ContainsFunc(rivals, func(other *registry.Rule) bool {
		return other.Plugin == c.name && other.Index < r.Index && other.GetOp() == r.GetOp() &&
			other.GetSetting() == r.GetSetting() && other.GetSince() == r.GetSince()
	}) {
		c.report(diag.Errorf("%s is declared twice, and only the first would be asked", title(r)).Tryf("remove one"))
	}
}

func (c *checker) checkSince(r *registry.Rule) {
	if r.GetSince() > onnx.LatestOpset {
		c.report(diag.Errorf("%s starts at opset %d, and the newest is %d", title(r), r.GetSince(), onnx.LatestOpset).Tryf("a lower Since"))
	}
}

func (c *checker) checkTorchRule(r *registry.Rule) {
	op, base := r.GetOp(), registry.WithoutOverload(r.GetOp())
	c.checkSince(r)
	signature, err := trial.Signature(op, r)
	if err != nil {
		c.report(diag.Errorf("%s has a schema that does not parse", title(r)).Detailf("%v", err).
			Tryf("copy it from print(torch.ops.%s._schema)", strings.Replace(trial.WithOverload(op), "::", ".", 1)))
		return
	}
	overloads := schema.Overloads(base)
	if signature == nil && strings.HasPrefix(op, "aten::") && (op != base || len(overloads) == 0) {
		d := diag.Warningf("the PyTorch that opdock knows has no %s", op).Tryf("check the spelling; for an operator of another version, declare its Schema")
		if len(overloads) > 0 {
			d.Detailf("it has %s", strings.Join(overloads, ", "))
		}
		c.report(d)
	}
	if r.GetKind() == kindView {
		if !slices.ContainsFunc(append(overloads, op), func(overload string) bool {
			rules, _ := c.session.Candidates(kindLower, trial.WithOverload(overload))
			return len(rules) > 0
		}) {
			c.report(diag.Warningf("%s has a view rule, but no plugin lowers it", op).Tryf("add sdk.Lower(%q, ...)", op))
		}
	} else if signature != nil && (op != base || len(overloads) <= 1) {
		c.checkWrites(r, signature)
	}
}

// checkWrites compares what a rule says it writes with its schema. A write that the host does not know of would be lost.
func (c *checker) checkWrites(r *registry.Rule, signature *schema.Signature) {
	for _, name := range r.GetWrites() {
		if signature.Arg(name) == nil {
			c.report(diag.Errorf("%s writes to %q, which is not among its arguments", title(r), name).Tryf("name it as the schema does"))
		}
	}
	for _, arg := range signature.Args {
		if arg.Written && r.GetSchema() != "" && !slices.Contains(r.GetWrites(), arg.Name) {
			c.report(diag.Errorf("the schema of %s marks %s as written, and the rule does not", r.GetOp(), arg.Name).
				Tryf("add .Writes(%q), and return its new value after the results", arg.Name))
		}
	}
}
