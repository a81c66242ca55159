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
	c := config.Default()
	c.BuiltinDir, c.ForbiddenOps = plugintest.Builtins(tb), setup.Forbidden
	if len(setup.Samples) > 0 {
		c.PluginDirs = []string{tb.TempDir()}
		plugintest.Install(tb, filepath.Join(c.PluginDirs[0], "sample"), script.Script{Samples: setup.Samples})
	}
	reg := registry.Start(tb.Context(), c, registry.Options{})
	tb.Cleanup(reg.Close)
	plugintest.Check(tb, reg.Ready())
	s := reg.Session(nil)
	tb.Cleanup(s.Close)
	return s
}
