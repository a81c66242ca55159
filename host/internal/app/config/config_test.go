package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func write(t *testing.T, text string) string {
	t.Helper()
	for _, name := range []string{"CONFIG", "SOCKET", "PLUGIN_DIR", "OPSET", "LOG_LEVEL", "LOG_FORMAT"} {
		t.Setenv("OPDOCK_"+name, "")
	}
	path := filepath.Join(t.TempDir(), "réglages du jour.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, s Source) *Config {
	t.Helper()
	c, err := s.Load()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestExampleHoweverItIsSaved(t *testing.T) {
	text, err := os.ReadFile("../../../../examples/opdock.toml")
	if err != nil {
		t.Fatal(err)
	}
	want := load(t, Source{File: write(t, string(text))})
	if want.DefaultOpset != 17 || len(want.ForbiddenOps) != 2 || want.Limits.DrainTimeout.Duration != time.Minute || want.Plugins["contrib"].Settings["fuse"] != false {
		t.Fatalf("misread: %+v", want)
	}
	for _, variant := range []string{"\ufeff" + string(text), strings.ReplaceAll(string(text), "\n", "\r\n"), strings.TrimSpace(string(text))} {
		if got := load(t, Source{File: write(t, variant)}); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"\n\nopsett = 1":                          `:3: unknown key "opsett"`,
		"[log]\nlevel = 'info'\ndefault_opset=9":  `:3: unknown key "log.default_opset"`,
		"x = 1":                                   "unknown key \"x\"\n",
		"[plugins.a]\nenable = false":             `:2: unknown key "plugins.a.enable"`,
		"\ndefault_opset = '11'":                  ":2: cannot decode TOML string into a key that takes int",
		"default_opset = 11\ndefault_opset = 12":  "default_opset is already defined",
		"default_opset = 8":                       "default_opset is 8, and must be from 9",
		"[limits]\ncall_timeout = 10":             "with a unit",
		"[limits]\ncall_timeout = '-1s'":          "not a positive duration",
		"[limits]\nconcurrent_requests = 0":       "at least 1",
		"[log]\nformat = 'xml'":                   "one of text, json",
		"[plugins.a]\nsha256 = ''":                "64 hexadecimal digits",
		"[plugins.a.settings]\nx = nan":           "cannot be sent as JSON",
		"plugin_dirs = ['']":                      "empty path",
		"forbidden_ops = ['gelu']":                `did you mean "Gelu"?`,
		"forbidden_ops = ['Gelu, Erf']":           "not an ONNX operator",
		"forbidden_ops = ['aten::gelu']":          "takes ONNX operators",
		"forbidden_ops = ['com.microsoft::Nope']": "not an ONNX operator",
		"\xff\xfea\x00":                           "not UTF-8",
	} {
		if _, err := (Source{File: write(t, text)}).Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestPathsAreRelativeToTheFile(t *testing.T) {
	path := write(t, "plugin_dirs = ['rules', '/abs', '~/mine', '../up']\nsocket = 'run/s'")
	dir := filepath.Dir(path)
	t.Setenv("HOME", "/home/u")
	t.Chdir(filepath.Dir(dir))
	c := load(t, Source{File: filepath.Join(filepath.Base(dir), filepath.Base(path))})
	if want := []string{dir + "/rules", "/abs", "/home/u/mine", dir + "/../up"}; !slices.Equal(c.PluginDirs, want) || c.Socket != dir+"/run/s" {
		t.Errorf("got %q and %q, want %q", c.PluginDirs, c.Socket, want)
	}
}

func TestFlagsBeatEnvironmentBeatsFile(t *testing.T) {
	t.Setenv("OPDOCK_CONFIG", write(t, "plugin_dirs = ['/file']\nsocket = '/file'\ndefault_opset = 11\n[log]\nlevel = 'error'"))
	expect := func(s Source, place string, opset int, level string) {
		t.Helper()
		if c := load(t, s); !slices.Equal(c.PluginDirs, []string{place}) || c.Socket != place || c.DefaultOpset != opset || c.Log.Level != level {
			t.Errorf("got %+v, want %s, %d, %s", c, place, opset, level)
		}
	}
	expect(Source{}, "/file", 11, "error")
	t.Setenv("OPDOCK_PLUGIN_DIR", ":/env:")
	t.Setenv("OPDOCK_SOCKET", "/env")
	t.Setenv("OPDOCK_OPSET", "13")
	t.Setenv("OPDOCK_LOG_LEVEL", "warn")
	expect(Source{}, "/env", 13, "warn")
	expect(Source{PluginDirs: []string{"/flag"}, Socket: "/flag", LogLevel: "debug"}, "/flag", 13, "debug")
}
