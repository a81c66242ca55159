package export

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// BenchmarkProgram exports the program that OPDOCK_BENCH_PT2 names, for taking profiles.
func BenchmarkProgram(b *testing.B) {
	path := os.Getenv("OPDOCK_BENCH_PT2")
	if path == "" {
		b.Skip("OPDOCK_BENCH_PT2 is not set")
	}
	c := config.Default()
	c.BuiltinDir = plugintest.Builtins(b)
	r := registry.Start(b.Context(), c, registry.Options{})
	defer r.Close()
	plugintest.Check(b, r.Ready())
	o := Options{Input: path, Output: filepath.Join(b.TempDir(), "m.onnx"), Opset: 18}
	b.ReportAllocs()
	for b.Loop() {
		s := r.Session(nil)
		_, err := Run(b.Context(), s, o)
		plugintest.Check(b, err)
		s.Close()
	}
}
