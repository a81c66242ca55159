package config

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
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
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return diag.Errorf("%s is not UTF-8 text, which TOML requires", path).Tryf("save it as UTF-8")
	}
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c); err != nil {
		return decodeError(path, err)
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

func decodeError(path string, err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var list diag.List
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			list = append(list, diag.Errorf("%s:%d: unknown key %q", path, line, strings.Join(e.Key(), ".")).
				Tryf("check its spelling, and the [table] that it comes after"))
		}
		return list
	}
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	cause = regexp.MustCompile(`struct field \S+ of type`).ReplaceAllString(cause, "a key that takes")
	if e, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := e.Position()
		return diag.Errorf("%s:%d: %s", path, line, cause)
	}
	return diag.Errorf("%s: %s", path, cause)
}

// check lists the values that TOML allows and opdock does not, and normalises the pins and the operators.
func (c *Config) check(path string) diag.List {
	var problems diag.List
	report := func(key, problem string) {
		if problem != "" {
			problems = append(problems, diag.Errorf("%s: %s %s", path, key, problem))
		}
	}
	report("default_opset", CheckOpset(c.DefaultOpset))
	report("log.level", checkChoice(c.Log.Level, logLevels))
	report("log.format", checkChoice(c.Log.Format, logFormats))
	if slices.Contains(c.PluginDirs, "") {
		report("plugin_dirs", `holds an empty path; the file's own folder is "."`)
	}
	for i, op := range c.ForbiddenOps {
		c.ForbiddenOps[i] = strings.TrimPrefix(op, "ai.onnx::")
		report("forbidden_ops", checkOperator(c.ForbiddenOps[i]))
	}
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

// CheckOpset says what is wrong with a target opset, as the rest of a sentence, or returns "".
func CheckOpset(opset int) string {
	if opset < lower.FirstOpset || opset > onnx.LatestOpset {
		return fmt.Sprintf("is %d, and must be from %d to %d", opset, lower.FirstOpset, onnx.LatestOpset)
	}
	return ""
}

func checkChoice(value, choices string) string {
	if !slices.Contains(strings.Split(choices, ", "), strings.ToLower(value)) {
		return fmt.Sprintf("is %q, and must be one of %s", value, choices)
	}
	return ""
}

// checkOperator refuses a misspelt operator, which would forbid nothing. A vendor's own domain cannot be checked.
func checkOperator(qualified string) string {
	domain, op, ok := strings.Cut(qualified, "::")
	if !ok {
		domain, op = "", qualified
	}
	if ok && (domain == "" || domain == "aten") {
		return fmt.Sprintf(`holds %q, and takes ONNX operators such as "Gelu" or "com.microsoft::MoE"`, qualified)
	}
	known := schema.Operators(domain)
	if len(known) == 0 || slices.Contains(known, op) {
		return ""
	}
	if i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(op)) }); i >= 0 {
		return fmt.Sprintf("holds %q, which ONNX spells %q", qualified, known[i])
	}
	return fmt.Sprintf("holds %q, which is not an ONNX operator", qualified)
}
