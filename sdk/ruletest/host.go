package ruletest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/opdock/opdock/sdk/internal/hostbin"
)

// reply is what "opdock plugin try --json" prints, as far as rows need it.
type reply struct {
	Error    string
	Plugin   string
	Rewrites []struct{ Rule, Declined string }
	Nodes    []node
	Results  []struct{ Type string }
}

type node struct {
	Op        string
	Subgraphs []struct{ Nodes []node }
}

// ask builds the plugin and puts all the rows to one run of the host.
func ask(dir string, cases []Case) ([]reply, error) {
	plugins, err := os.MkdirTemp("", "ruletest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(plugins)
	name, err := build(dir, plugins)
	if err != nil {
		return nil, err
	}
	var requests bytes.Buffer
	for _, c := range cases {
		request := map[string]any{"call": c.Call, "opset": c.Opset, "settings": map[string]any{name: c.Settings}}
		if c.Rule != "" {
			request["rule"] = c.Rule
		}
		if err := json.NewEncoder(&requests).Encode(request); err != nil {
			return nil, fmt.Errorf("the settings for %s: %w", c.Call, err)
		}
	}
	host, err := hostbin.Command(dir, "plugin", "try", "--plugin-dir", plugins, "-")
	if err != nil {
		return nil, err
	}
	host.Stdin, host.Stderr = &requests, os.Stderr // what a rule prints is logged there
	output, err := host.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", host.Path, err)
	}
	replies, decoder := make([]reply, len(cases)), json.NewDecoder(bytes.NewReader(output))
	for i := range replies {
		if err := decoder.Decode(&replies[i]); err != nil {
			return nil, fmt.Errorf("the reply of %s: %w", host.Path, err)
		}
	}
	return replies, nil
}

// build writes the plugin's program into an empty folder, and returns its name.
func build(dir, into string) (string, error) {
	if _, err := runGo(dir, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", into+"/", "."); err != nil {
		return "", err
	}
	// The linker drops rules that the test program never calls, so go test would reuse an old verdict after
	// an edit to one. It does not if the test has read the folders that hold them.
	sources, err := runGo(dir, "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", ".")
	if err != nil {
		return "", err
	}
	for source := range strings.Lines(sources) {
		_, _ = os.ReadDir(strings.TrimSuffix(source, "\n"))
	}
	built, err := os.ReadDir(into)
	if err != nil || len(built) != 1 {
		return "", errors.Join(errors.New("go build wrote no program; the test belongs in the plugin's main package"), err)
	}
	return built[0].Name(), os.Chmod(into+"/"+built[0].Name(), 0o700) // the host refuses what a lax umask gives
}

func runGo(dir string, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, &complaints)
	}
	return string(output), nil
}
