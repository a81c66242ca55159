package registry

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
)

func TestABadFileFailsTheStartButNotAReload(t *testing.T) {
	good := plugintest.Program(t, echoing("2"))
	for name, row := range map[string]struct {
		program []byte
		mode    os.FileMode
		want    string
	}{
		"empty":          {nil, 0o755, "empty"},
		"cut":            {good[:len(good)*9/10], 0o755, "cut short"},
		"text":           {[]byte("hello"), 0o755, "exec format error"},
		"other program":  {[]byte("#!/bin/sh\necho usage: other"), 0o755, `not an opdock plugin: it printed "usage: other"`},
		"no interpreter": {[]byte("#!/bin/sh\r\n"), 0o755, "#! line"},
		"tcp":            {[]byte("#!/bin/sh\necho '1|1|tcp|127.0.0.1:0|grpc'; sleep 9"), 0o755, "only to Unix sockets"},
		"exits":          {plugintest.Program(t, script.Script{Start: "exit"}), 0o755, "exit status 3) after printing: the licence has expired"},
		"hangs":          {plugintest.Program(t, script.Script{Start: "hang"}), 0o755, "start_timeout"},
		"incompatible":   {plugintest.Program(t, script.Script{Raw: true, Start: "newer"}), 0o755, "incompatible API version"},
		"malformed rule": {plugintest.Program(t, script.Script{Raw: true, Rules: []script.Rule{{}}}), 0o755, "rule 0 is malformed"},
		"world-writable": {good, 0o757, "world-writable"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onePlugin(t)
			r := start(t, c, Options{Private: true})
			pid := mustAsk(t, open(t, r, nil)).PID
			path := filepath.Join(c.PluginDirs[0], "p")
			plugintest.Write(t, path, row.program)
			plugintest.Check(t, os.Chmod(path, row.mode))
			next := *c
			if name == "hangs" {
				next.Limits.StartTimeout.Duration = 100 * time.Millisecond
			}

			plugintest.Check(t, r.Reload(t.Context(), &next, false))
			if p := r.Status().Plugins[0]; !p.Stale || !strings.Contains(p.LastError, row.want) || mustAsk(t, open(t, r, nil)).PID != pid {
				t.Errorf("after the reload: %+v", p)
			}
			fresh := Start(t.Context(), &next, Options{})
			defer fresh.Close()
			_, err := open(t, fresh, nil).Lowering(testOp, 18)
			wantError(t, err, "cannot load the plugin p", row.want)

			plugintest.Install(t, path, echoing("3"))
			plugintest.Check(t, r.Reload(t.Context(), c, false))
			if p := r.Status().Plugins[0]; p.Version != "3" || p.Stale || p.LastError != "" {
				t.Errorf("after the repair: %+v", p)
			}
		})
	}
}

func TestASessionKeepsItsGeneration(t *testing.T) {
	c := install(t, map[string]script.Script{"p": echoing("1"), "unchanged": {Raw: true}})
	r := start(t, c, Options{Private: true})
	old, before := open(t, r, nil), r.Status()
	plugintest.Install(t, filepath.Join(c.PluginDirs[0], "unchanged"), script.Script{Raw: true})
	plugintest.Check(t, r.Reload(t.Context(), c, true))
	if got := r.Status().Generation; got != 1 {
		t.Errorf("the same content made generation %d", got)
	}

	plugintest.Install(t, filepath.Join(c.PluginDirs[0], "p"), echoing("2"))
	plugintest.Check(t, r.Reload(t.Context(), c, false))
	if was, is := mustAsk(t, old).Version, mustAsk(t, open(t, r, nil)).Version; was != "1" || is != "2" {
		t.Errorf("the old session sees %s and a new one %s", was, is)
	}
	old.Close()
	plugintest.Eventually(t, "the old process is retired", func() bool { return !plugintest.Alive(before.Plugins[0].PID) })
	if after := r.Status(); after.Generation != 2 || after.Plugins[1] != before.Plugins[1] {
		t.Errorf("before %+v, after %+v", before, after)
	}
}

func TestPins(t *testing.T) {
	c := onePlugin(t)
	pinned := func(version string) *config.Config {
		next := *c
		next.Plugins = map[string]config.Plugin{"p": {SHA256: new(fmt.Sprintf("%x", sha256.Sum256(plugintest.Program(t, echoing(version)))))}}
		return &next
	}
	wrong := Start(t.Context(), pinned("2"), Options{})
	defer wrong.Close()
	wantError(t, wrong.Ready(), "the configuration pins")

	r := start(t, pinned("1"), Options{Private: true})
	wantError(t, r.Reload(t.Context(), pinned("2"), false), "the configuration pins")
	plugintest.Install(t, filepath.Join(c.PluginDirs[0], "p"), echoing("2"))
	for _, version := range []string{"1", "2"} {
		plugintest.Check(t, r.Reload(t.Context(), pinned(version), false))
		if got := mustAsk(t, open(t, r, nil)).Version; got != version {
			t.Errorf("pinned to %s, but %s serves", version, got)
		}
	}
}

func TestWhatAFolderHolds(t *testing.T) {
	broken := script.Script{Start: "exit"}
	c := install(t, map[string]script.Script{"builtin/p": broken, "p": echoing("mine"), "off": broken, ".hidden": broken, "p.bak": broken})
	dir := c.PluginDirs[0]
	plugintest.Check(t, os.WriteFile(filepath.Join(dir, "README"), nil, 0o644))
	c.PluginDirs = append(c.PluginDirs, dir+"/.")
	c.Plugins = map[string]config.Plugin{"off": {Enabled: new(false)}, "typo": {}}
	r := start(t, c, Options{Private: true})
	status := r.Status()
	if p := status.Plugins; len(p) != 2 || p[0].State != Disabled || p[1].Version != "mine" || p[1].Priority != builtinPriority || len(status.Warnings) != 1 {
		t.Errorf("got %+v", status)
	}

	other := *c
	other.PluginDirs = []string{dir, onePlugin(t).PluginDirs[0]}
	wantError(t, r.Reload(t.Context(), &other, false), "two plugins are named p")
	other.PluginDirs = []string{dir + "/typo"}
	wantError(t, r.Reload(t.Context(), &other, false), "cannot read a plugin folder")
	plugintest.Check(t, os.Chmod(dir, 0o777))
	wantError(t, r.Reload(t.Context(), c, false), "world-writable")
	mustAsk(t, open(t, r, nil))
}

func TestALinkIntoAWorldWritableFolderIsRefused(t *testing.T) {
	shared, c := onePlugin(t).PluginDirs[0], install(t, nil)
	plugintest.Check(t, os.Chmod(shared, 0o777))
	plugintest.Check(t, os.Symlink(filepath.Join(shared, "p"), filepath.Join(c.PluginDirs[0], "p")))
	r := Start(t.Context(), c, Options{})
	defer r.Close()
	wantError(t, r.Ready(), shared+" is world-writable")
}
