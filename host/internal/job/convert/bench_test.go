package convert

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
)

// BenchmarkModel converts the model that OPDOCK_BENCH_ONNX names, for taking profiles.
func BenchmarkModel(b *testing.B) {
	path := os.Getenv("OPDOCK_BENCH_ONNX")
	if path == "" {
		b.Skip("OPDOCK_BENCH_ONNX is not set")
	}
	o := Options{Input: path, Output: filepath.Join(b.TempDir(), "m.onnx")}
	registrytest.Benchmark(b, func(s *registry.Session) error {
		_, err := Run(b.Context(), s, o)
		return err
	})
}
