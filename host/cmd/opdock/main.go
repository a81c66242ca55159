// Command opdock exports PyTorch programs to ONNX and infers the shapes of ONNX models.
package main

import (
	"os"

	"github.com/opdock/opdock/host/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }
