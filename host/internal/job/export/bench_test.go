package export

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
)

// BenchmarkProgram exports the program that OPDOCK_BENCH_PT2 names, for taking profiles.
func BenchmarkProgram(b *testing.B) {
	path := os.Getenv("OPDOCK_BENCH_PT2")
	if path == "" {
		b.Skip("OPDOCK_BENCH_PT2 is not set")
	}
	o := Options{Input: path, Output: filepath.Join(b.TempDir(), "m.onnx"), Opset: 18}
	registrytest.Benchmark(b, func(s *registry.Session) error {
		_, err := Run(b.Context(), s, o)
		return err
	})
}
