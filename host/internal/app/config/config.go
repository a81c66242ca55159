// Package config owns a deployment's configuration: its defaults, the TOML file, the environment,
// and the order in which they and the flags win.
package config

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

// Config is the configuration in force. It is not changed once loaded.
type Config struct {
	// BuiltinDir is the folder of the built-in plugins. Empty means none.
	BuiltinDir string `toml:"-"`
	// Candidate is the file of a plugin that is being checked, or empty. It takes the place of any with its name.
	Candidate string `toml:"-"`

	PluginDirs   []string          `toml:"plugin_dirs"`
	DefaultOpset int               `toml:"default_opset"`
	ForbiddenOps []string          `toml:"forbidden_ops"`
	Socket       string            `toml:"socket"`
	Limits       Limits            `toml:"limits"`
	Log          Log               `toml:"log"`
	Plugins      map[string]Plugin `toml:"plugins"`
}

// Limits bounds the daemon's load and the patience with plugins.
type Limits struct {
	ConcurrentRequests int      `toml:"concurrent_requests"`
	CallTimeout        Duration `toml:"call_timeout"`
	StartTimeout       Duration `toml:"start_timeout"`
	DrainTimeout       Duration `toml:"drain_timeout"`
}

// Log says what is logged, and how.
type Log struct {
	Level  string `toml:"level"`
	Format string `toml:"format"`
}

// Plugin is what the file says of one plugin. The zero Plugin is the default.
type Plugin struct {
	Enabled  *bool          `toml:"enabled"`
	Priority *int           `toml:"priority"`
	SHA256   *string        `toml:"sha256"`
	Settings map[string]any `toml:"settings"`
}

// Disabled reports whether the plugin is to be left alone.
func (p Plugin) Disabled() bool { return p.Enabled != nil && !*p.Enabled }

// Pin is the SHA-256 that the plugin's file must have, in lower case, or "" if any will do.
func (p Plugin) Pin() string {
	if p.SHA256 == nil {
		return ""
	}
	return *p.SHA256
}

// Duration is a time.Duration written with its unit. It is a struct so that a bare number is refused.
type Duration struct{ time.Duration }

// UnmarshalText reads a positive duration such as "10s".
func (d *Duration) UnmarshalText(text []byte) (err error) {
	if d.Duration, err = time.ParseDuration(string(text)); err != nil || d.Duration <= 0 {
		return fmt.Errorf(`%q is not a positive duration with a unit, such as "10s" or "500ms"`, text)
	}
	return nil
}

// Default is the configuration when nothing is configured.
func Default() *Config {
	return &Config{
		BuiltinDir:   builtinDir(),
		DefaultOpset: 18,
		Socket:       defaultSocket(),
		Limits: Limits{
			ConcurrentRequests: max(4, runtime.NumCPU()),
			CallTimeout:        Duration{10 * time.Second},
			StartTimeout:       Duration{10 * time.Second},
			DrainTimeout:       Duration{time.Minute},
		},
		Log: Log{Level: "info", Format: "text"},
	}
}

func builtinDir() string {
	self, err := os.Executable()
	if err != nil {
		return ""
	}
	if resolved, err := filepath.EvalSymlinks(self); err == nil {
		self = resolved
	}
	return filepath.Join(self, "..", "..", "libexec", "opdock")
}

func defaultSocket() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "opdock.sock")
	}
	return fmt.Sprintf("/tmp/opdock-%d/opdock.sock", os.Getuid())
}
