// Package hostbin finds the opdock program that belongs to this SDK, for tests to run.
package hostbin

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Command returns a run of opdock that none of the user's OPDOCK_ variables can sway.
// dir is any folder of a module that uses the SDK.
func Command(dir string, args ...string) (*exec.Cmd, error) {
	path, err := find(dir)
	if err != nil {
		return nil, err
	}
	// go test then runs a test again when the program has changed, if that lies inside the module.
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("cannot find opdock: %w", err)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "OPDOCK_") })
	return cmd, nil
}

func find(dir string) (string, error) {
	if path := os.Getenv("OPDOCK_BIN"); path != "" {
		return path, nil
	}
	list := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/opdock/opdock")
	list.Dir = dir
	out, _ := list.Output()
	if root := strings.TrimSuffix(string(out), "\n"); root != "" {
		beside := filepath.Join(root, "build", "bin", "opdock")
		if prefix, installed := strings.CutSuffix(root, "/share/opdock"); installed {
			beside = filepath.Join(prefix, "bin", "opdock")
		}
		if _, err := os.Stat(beside); err == nil {
			return beside, nil
		}
	}
	path, err := exec.LookPath("opdock")
	if err != nil {
		return "", fmt.Errorf("cannot find opdock beside the SDK or on the PATH; set OPDOCK_BIN or, in a checkout, run make build: %w", err)
	}
	return path, nil
}
