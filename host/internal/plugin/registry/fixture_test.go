package registry

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/sdk/wire"
)

const testOp = "aten::relu.default"

// echoing is a raw plugin with one rule, for testOp.
func echoing(version string) script.Script {
	return script.Script{Raw: true, Version: version, Rules: []script.Rule{{Op: testOp, Since: 9}}}
}

// install returns a configuration of the plugins given. A name that starts with "builtin/" is built in.
func install(tb testing.TB, plugins map[string]script.Script) *config.Config {
	tb.Helper()
	c, dir := config.Default(), tb.TempDir()
	c.BuiltinDir, c.PluginDirs = filepath.Join(dir, "builtin"), []string{dir}
	plugintest.Check(tb, os.Mkdir(c.BuiltinDir, 0o755))
	for name, s := range plugins {
		plugintest.Install(tb, filepath.Join(dir, name), s)
	}
	return c
}

func start(tb testing.TB, c *config.Config, options Options) *Registry {
	tb.Helper()
	r := Start(tb.Context(), c, options)
	tb.Cleanup(r.Close)
	plugintest.Check(tb, r.Ready())
	return r
}

func open(tb testing.TB, r *Registry, settings Settings) *Session {
	s := r.Session(settings)
	tb.Cleanup(s.Close)
	return s
}

// ask puts a question to the winning rule for testOp.
func ask(ctx context.Context, s *Session, what string) (echo script.Echo, err error) {
	rules, err := s.Lowering(testOp, 18)
	if err != nil {
		return echo, err
	}
	answer, err := s.Ask(ctx, rules[0], &wire.Question{Kind: &wire.Question_Lower{Lower: &wire.LowerQuestion{Fresh: what}}})
	if err != nil {
		return echo, err
	}
	return echo, json.Unmarshal([]byte(answer.GetFailure().GetMessage()), &echo)
}

func mustAsk(tb testing.TB, s *Session) script.Echo {
	tb.Helper()
	echo, err := ask(tb.Context(), s, "hello")
	plugintest.Check(tb, err)
	return echo
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got the error %v, want one with %q", err, text)
		}
	}
}
