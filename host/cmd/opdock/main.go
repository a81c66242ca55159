// Command opdock exports PyTorch programs to ONNX and infers the shapes of ONNX models.
package main

import (
	"os"
	"runtime"

	"github.com/opdock/opdock/host/internal/app/cli"
)

func main() {
	// Untouched memory costs nothing, and puts the collector off until a job has allocated as much. Most never do.
	ballast := make([]byte, 32<<20)
	status := cli.Main(os.Args[1:], os.Stdout, os.Stderr)
	runtime.KeepAlive(ballast)
	os.Exit(status)
}
