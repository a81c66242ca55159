package plugincheck

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/wire"
)

// checkClashes reports where the plugin ties with another, which fails jobs, and where one overrides the other.
func (c *checker) checkClashes(with *config.Config) {
	if builtin, err := os.Stat(filepath.Join(with.BuiltinDir, c.name)); err == nil {
		if own, err := os.Stat(with.Candidate); err == nil && !os.SameFile(builtin, own) {
			c.report(diag.Warningf("%s would take the place of the built-in plugin of that name, and of all its rules", c.name).
				Tryf("another name, unless that is what you want"))
		}
	}
	c.checkTies()

	all, _ := c.session.Rules()
	type operator struct {
		kind wire.RuleKind
		base string
	}
	others := map[operator][]*registry.Rule{}
	key := func(r *registry.Rule) operator {
		if r.IsRewrite() {
			return operator{r.GetKind(), r.GetOp()}
		}
		return operator{r.GetKind(), registry.WithoutOverload(r.GetOp())}
	}
	for _, r := range all {
		if r.Plugin != c.name {
			others[key(r)] = append(others[key(r)], r)
		}
	}
	for _, r := range c.rules {
		above, below := map[string]bool{}, map[string]bool{}
		for _, other := range others[key(r)] {
			base := key(r).base
			if other.GetOp() != r.GetOp() && other.GetOp() != base && r.GetOp() != base {
				continue
			}
			if other.Priority > r.Priority {
				above[other.Plugin] = true
			} else if other.Priority < r.Priority {
				below[other.Plugin] = true
			}
		}
		switch {
		case r.IsRewrite():
			c.reportNamesakes(r, above, below)
		case len(above) > 0:
			c.report(diag.Warningf("%s is overridden by %s", title(r), names(above)).Tryf("a higher priority under [plugins.%s]", c.name))
		case len(below) > 0:
			c.report(diag.Notef("%s overrides %s", title(r), names(below)))
		}
	}
}

// reportNamesakes is for a rewrite rule, which takes no other's place: one with its name is asked too.
func (c *checker) reportNamesakes(r *registry.Rule, above, below map[string]bool) {
	if len(above) > 0 {
		c.report(diag.Warningf("%s goes after that of %s", title(r), names(above)).Tryf("a higher priority under [plugins.%s]", c.name))
	} else if len(below) > 0 {
		c.report(diag.Notef("%s goes before that of %s, which is asked where it does not apply", title(r), names(below)))
	}
}

func names(set map[string]bool) string { return strings.Join(slices.Sorted(maps.Keys(set)), ", ") }

// checkTies looks with the plugin's settings as configured, and with all those that switch on a rule.
// Rules that tie do so at the newest opset too.
func (c *checker) checkTies() {
	switched := c.first.Session(c.switchOn(c.rules...))
	defer switched.Close()
	seen := map[string]bool{}
	for _, tie := range slices.Concat(c.session.Ties(onnx.LatestOpset), switched.Ties(onnx.LatestOpset)) {
		if !seen[tie.Summary] && strings.Contains(tie.Fix, "[plugins."+c.name+"]") {
			seen[tie.Summary] = true
			c.report(tie)
		}
	}
}

// switchOn returns the settings under which the rules are asked.
func (c *checker) switchOn(rules ...*registry.Rule) registry.Settings {
	on := map[string]any{}
	for _, r := range rules {
		if r.GetSetting() != "" {
			on[r.GetSetting()] = true
		}
	}
	return registry.Settings{c.name: on}
}
