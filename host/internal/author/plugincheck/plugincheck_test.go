package plugincheck

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
)

func installed(t *testing.T) *config.Config {
	c := config.Default()
	c.BuiltinDir = plugintest.Builtins(t)
	return c
}

func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from:\n%v", part, got)
		}
	}
}

func TestTheBuiltInPluginsPass(t *testing.T) {
	c := installed(t)
	for _, name := range []string{"opset9", "opset10", "opset12", "opset18", "contrib"} {
		if result, err := Run(t.Context(), c, filepath.Join(c.BuiltinDir, name), nil); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if len(result.Examples) == 0 {
			t.Errorf("%s declares no example", name)
		}
	}
}

func TestEachFlawIsNamed(t *testing.T) {
	c, program := installed(t), filepath.Join(t.TempDir(), "flawed")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./testdata/flawed")
	build.Stderr = os.Stderr
	plugintest.Check(t, build.Run())
	named := func(name string) string {
		path := filepath.Join(t.TempDir(), name)
		plugintest.Check(t, os.Link(program, path))
		return path
	}
	for name, want := range map[string][]string{
		"empty":     {"has no rules"},
		"opset18":   {"take the place of the built-in plugin"},
		"forgetful": {"invalid answer at opset 9", `ignores the argument "dim"`},
		"unshaped":  {"cannot be inferred", "add sdk.Shape"},
		"misspelt":  {"Softmax has no attribute dim"},
		"counting":  {"differently", "first: output: f32[B,3] = Add(x, f32[]=[1])"},
		"perpid":    {"differently"},
		"shifting":  {"each time it starts"},
		"declining": {"at no opset", "never"}, // though a built-in rule would answer
		"panicking": {"index out of range", "main.go:"},
		"unmatched": {"rewrite rule r answers its example at no opset", "its pattern does not match"},
		"retyping":  {"invalid answer at opset 9", "bool[3] in place of f32[3]"},
		"vendor":    {"without a shape rule", "add sdk.Shape"},
		"undone":    {"rewriting does not end", "r of plugin undone"},
		"patterns":  {`no operator "Rleu"`, "Reshape, which does not take 1 inputs", "com.acme::Op, which has no shape rule", "c is declared twice", "starts at opset 99"},
		"declared": {
			"torch.ops.acme.op would never be asked", "has no aten::layernorm", "starts at opset 99", "does not parse",
			`add .Writes("x")`, "cannot be read", "example of another operator", "declared twice",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Run(t.Context(), c, named(name), nil)
			wantText(t, err, want...)
		})
	}

	// An installed plugin gives way to the one being checked, and ties with another.
	c.PluginDirs = []string{filepath.Dir(named("sound"))}
	c.Plugins = map[string]config.Plugin{"sound": {Settings: map[string]any{"on": true}}}
	result, err := Run(t.Context(), c, named("sound"), nil)
	plugintest.Check(t, err)
	wantText(t, result.Examples, "at opsets 11 to ", "Relu(f32[3]) at opsets 14 to ")
	wantText(t, result.Diagnostics, "aten::neg overrides opset9", "the rewrite rule identity goes before that of opset9")
	_, err = Run(t.Context(), c, named("rival"), nil)
	wantText(t, err, "the plugins rival and sound tie for acme::op", "tie for identity")
}

func TestAFailedStartSaysWhatToFix(t *testing.T) {
	c, path := installed(t), filepath.Join(t.TempDir(), "acme")
	_, err := Run(t.Context(), c, path, nil)
	wantText(t, err, "no such file")
	_, err = Run(t.Context(), c, filepath.Dir(path), nil)
	wantText(t, err, "is a folder")

	plugintest.Install(t, path, script.Script{Start: "newer", Raw: true})
	_, err = Run(t.Context(), c, path, nil)
	wantText(t, err, "handshake failed", "protocol version 1")

	plugintest.Write(t, path, []byte("#!/bin/sh\necho hello\n"))
	_, err = Run(t.Context(), c, path, nil)
	wantText(t, err, `it printed "hello"`, "sdk.Serve")
}

func TestASharedFolderMustBeSticky(t *testing.T) {
	c, path := installed(t), filepath.Join(t.TempDir(), "scripted")
	plugintest.Install(t, path, script.Script{Rules: []script.Rule{{Op: "aten::relu", Do: "Abs"}}})
	plugintest.Check(t, os.Chmod(filepath.Dir(path), 0o777))
	_, err := Run(t.Context(), c, path, nil)
	wantText(t, err, "world-writable")

	plugintest.Check(t, os.Chmod(filepath.Dir(path), 0o777|os.ModeSticky))
	_, err = Run(t.Context(), c, path, nil)
	plugintest.Check(t, err)
}
