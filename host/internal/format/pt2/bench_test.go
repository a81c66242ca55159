package pt2

import (
	"os"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/program"
)

// BenchmarkOpen reads the file that OPDOCK_BENCH_PT2 names, or else the demo.
func BenchmarkOpen(b *testing.B) {
	path := os.Getenv("OPDOCK_BENCH_PT2")
	if path == "" {
		path = demoPath
	}
	b.ReportAllocs()
	for b.Loop() {
		_, file, err := Open(path, program.Naming{})
		if err != nil {
			b.Fatal(err)
		}
		_ = file.Close()
	}
}
