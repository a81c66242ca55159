package config

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/format/tomlfile"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/target"
)

const (
	logLevels  = "debug, info, warn, error, off"
	logFormats = "text, json"
)

// read lays the file at path over c.
func (c *Config) read(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return diag.Errorf("cannot read the configuration: %v", err)
	}
	if err := tomlfile.Decode(path, text, c); err != nil {
		return err
	}
	if problems := c.check(path); len(problems) > 0 {
		return problems
	}
	if path, err = Absolute(path); err != nil {
		return err
	}
	dir, _ := filepath.Split(path)
	for i := range c.PluginDirs {
		if c.PluginDirs[i], err = resolve(dir, c.PluginDirs[i]); err != nil {
			return err
		}
	}
	c.Socket, err = resolve(dir, c.Socket)
	return err
}

func resolve(dir, path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return under(home, rest), err
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	return under(dir, path), nil
}

// check lists the values that TOML allows and opdock does not, and normalises the pins and the operators.
func (c *Config) check(path string) diag.List {
	var problems diag.List
	report := func(key, problem string) {
		if problem != "" {
			problems = append(problems, diag.Errorf("%s: %s %s", path, key, problem))
		}
	}
	report("default_opset", target.CheckOpset(c.DefaultOpset))
	report("log.level", checkChoice(c.Log.Level, logLevels))
	report("log.format", checkChoice(c.Log.Format, logFormats))
	if slices.Contains(c.PluginDirs, "") {
		report("plugin_dirs", `holds an empty path; the file's own folder is "."`)
	}
	problems = append(problems, target.CheckOperators(path+": forbidden_ops", c.ForbiddenOps)...)
	if c.Socket == "" {
		report("socket", "is empty")
	}
	if c.Limits.ConcurrentRequests < 1 {
		report("limits.concurrent_requests", fmt.Sprintf("is %d, and must be at least 1", c.Limits.ConcurrentRequests))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Plugins)) {
		p := c.Plugins[name]
		if p.SHA256 != nil {
			*p.SHA256 = strings.ToLower(*p.SHA256)
			if sum, err := hex.DecodeString(*p.SHA256); err != nil || len(sum) != 32 {
				report("plugins."+name+".sha256", "must be 64 hexadecimal digits, as sha256sum prints them")
			}
		}
		if _, err := json.Marshal(p.Settings); err != nil {
			report("plugins."+name+".settings", fmt.Sprintf("cannot be sent as JSON: %v", err))
		}
	}
	return problems
}

func checkChoice(value, choices string) string {
	if !slices.Contains(strings.Split(choices, ", "), strings.ToLower(value)) {
		return fmt.Sprintf("is %q, and must be one of %s", value, choices)
	}
	return ""
}
