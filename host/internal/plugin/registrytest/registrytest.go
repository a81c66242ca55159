// Package registrytest gives the tests of a pass a session on real plugins.
package registrytest

import (
	"path/filepath"
	"testing"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// Setup is what runs beside the built-in plugins.
type Setup struct {
	// Samples names the sample rules of the scripted plugin, which is then installed as "sample".
	Samples   []string
	Forbidden []string
}

// Session starts the plugins, which run until the test ends.
func Session(tb testing.TB, setup Setup) *registry.Session {
	tb.Helper()
	s := start(tb, setup).Session(nil)
	tb.Cleanup(s.Close)
	return s
}

// Benchmark times a job on the built-in plugins, with a new session for each run.
func Benchmark(b *testing.B, job func(*registry.Session) error) {
	reg := start(b, Setup{})
	b.ReportAllocs()
	for b.Loop() {
		s := reg.Session(nil)
		plugintest.Check(b, job(s))
		s.Close()
	}
}

func start(tb testing.TB, setup Setup) *registry.Registry {
	tb.Helper()
	c := config.Default()
	c.BuiltinDir, c.ForbiddenOps = plugintest.Builtins(tb), setup.Forbidden
	if len(setup.Samples) > 0 {
		c.PluginDirs = []string{tb.TempDir()}
		plugintest.Install(tb, filepath.Join(c.PluginDirs[0], "sample"), script.Script{Samples: setup.Samples})
	}
	reg := registry.Start(tb.Context(), c, registry.Options{})
	tb.Cleanup(reg.Close)
	plugintest.Check(tb, reg.Ready())
	return reg
}
