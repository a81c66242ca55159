// Package plugintest gives tests the real programs: the host, the built-in plugins, and a plugin that follows a script.
package plugintest

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
)

// waitLimit is far beyond what anything waited for should take, so that a busy machine fails no test.
const waitLimit = 60 * time.Second

// Each is built once for a test binary. The output stays under build/test, so the next one only checks it.
var (
	root     = sync.OnceValues(findRoot)
	scripted = sync.OnceValues(func() (string, error) { return build("", "./host/internal/plugin/plugintest/testdata/scripted") })
	host     = sync.OnceValues(func() (string, error) { return build("bin", "./host/cmd/opdock") })
	builtins = sync.OnceValues(func() (string, error) {
		return build("libexec/opdock", "./plugins/opset9", "./plugins/opset10", "./plugins/opset12", "./plugins/opset18", "./plugins/contrib")
	})
)

func findRoot() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(string(out)), err
}

func build(folder string, packages ...string) (string, error) {
	module, err := root()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(module, "build", "test", folder)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir) // the tests of several packages run at once
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	// go build touches a program that is up to date, which another package's daemon would take for a change.
	staged := filepath.Join(module, "build", "test", "go")
	cmd := exec.Command("go", slices.Concat([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", staged + "/"}, packages)...)
	cmd.Dir, cmd.Env, cmd.Stderr = module, append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := cmd.Run(); err != nil {
		return "", err
	}
	for _, path := range packages {
		name := filepath.Base(path)
		if err := copyIfChanged(filepath.Join(staged, name), filepath.Join(dir, name)); err != nil {
			return "", err
		}
	}
	return dir, nil
}

func copyIfChanged(from, to string) error {
	program, err := os.ReadFile(from)
	if old, _ := os.ReadFile(to); err != nil || bytes.Equal(old, program) {
		return err
	}
	_ = os.Remove(to) // it may be running
	return write(to, program)
}

func must(tb testing.TB, find func() (string, error)) string {
	tb.Helper()
	path, err := find()
	Check(tb, err)
	return path
}

// Check ends the test on an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Root is the folder of the module.
func Root(tb testing.TB) string { return must(tb, root) }

// Builtins is a folder that holds the built-in plugins.
func Builtins(tb testing.TB) string { return must(tb, builtins) }

// Host is the opdock program, installed beside Builtins.
func Host(tb testing.TB) string {
	Builtins(tb)
	return filepath.Join(must(tb, host), "opdock")
}

// Program returns the content of a plugin that follows s.
func Program(tb testing.TB, s script.Script) []byte {
	tb.Helper()
	program, err := os.ReadFile(filepath.Join(must(tb, scripted), "scripted"))
	Check(tb, err)
	text, err := json.Marshal(s)
	Check(tb, err)
	return append(append(program, script.Marker...), text...)
}

// Write writes a program over whatever is at path, as cp does.
func Write(tb testing.TB, path string, program []byte) {
	tb.Helper()
	Check(tb, write(path, program))
}

func write(path string, program []byte) error {
	syscall.ForkLock.RLock() // a child forked meanwhile would keep the file busy
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, program, 0o755)
}

// Install puts a plugin that follows s at path, as mv does.
func Install(tb testing.TB, path string, s script.Script) {
	tb.Helper()
	Write(tb, path+".tmp", Program(tb, s))
	Check(tb, os.Rename(path+".tmp", path))
}

// Eventually waits for a condition.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Exists reports whether there is a file at path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Alive reports whether a process runs. One that has ended and is not yet reaped does not.
func Alive(pid int) bool {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ")
}
