package convert

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// BenchmarkModel converts the model that OPDOCK_BENCH_ONNX names, for taking profiles.
func BenchmarkModel(b *testing.B) {
	path := os.Getenv("OPDOCK_BENCH_ONNX")
	if path == "" {
		b.Skip("OPDOCK_BENCH_ONNX is not set")
	}
	c := config.Default()
	c.BuiltinDir = plugintest.Builtins(b)
	r := registry.Start(b.Context(), c, registry.Options{})
	defer r.Close()
	plugintest.Check(b, r.Ready())
	o := Options{Input: path, Output: filepath.Join(b.TempDir(), "m.onnx")}
	b.ReportAllocs()
	for b.Loop() {
		s := r.Session(nil)
		_, err := Run(b.Context(), s, o)
		plugintest.Check(b, err)
		s.Close()
	}
}
