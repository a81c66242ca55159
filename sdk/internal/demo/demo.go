// Package demo runs the rules of the SDK's examples through the real host.
package demo

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/internal/hostbin"
	"github.com/opdock/opdock/sdk/wire"
)

// Try prints what "opdock plugin try" does with these arguments, given a plugin named demo with these rules.
// Call it once, from the example itself: the plugin is the test program, running that same example.
func Try(rules []sdk.Rule, args ...string) {
	if os.Getenv(wire.LifelineEnv) != "" {
		os.Stdout = os.NewFile(uintptr(syscall.Stdout), "stdout") // package testing has taken it
		sdk.Serve(sdk.Plugin{Name: "demo", Rules: rules})
		return
	}
	caller, _, _, _ := runtime.Caller(1)
	example := strings.TrimPrefix(filepath.Ext(runtime.FuncForPC(caller).Name()), ".")
	dir := must(os.MkdirTemp("", "demo"))
	defer os.RemoveAll(dir)
	script := fmt.Sprintf("#!/bin/sh\nexec '%s' -test.run '^%s$'\n", strings.ReplaceAll(must(os.Executable()), "'", `'\''`), example)
	must(0, os.WriteFile(filepath.Join(dir, "demo"), []byte(script), 0o700))
	// A failure is part of what an example shows.
	output, _ := must(hostbin.Command(".", append([]string{"plugin", "try", "--plugin-dir", dir}, args...)...)).CombinedOutput()
	fmt.Printf("%s", output)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
