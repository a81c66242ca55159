// Command opdock exports PyTorch programs to ONNX, and simplifies ONNX models and infers their shapes.
package main

import (
	"os"
	"runtime"

	"github.com/opdock/opdock/host/internal/app/cli"
)

func main() {
	// The ballast delays garbage collection until a job has allocated as much again, which most never do.
	// It costs nothing, since its pages are never touched.
	ballast := make([]byte, 32<<20)
	status := cli.Main(os.Args[1:], os.Stdout, os.Stderr)
	runtime.KeepAlive(ballast)
	os.Exit(status)
}
