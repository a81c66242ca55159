package registry

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/logs"
)

// State is what a plugin is doing.
type State string

// The states.
const (
	Starting   State = "starting"
	Running    State = "running"
	Restarting State = "restarting"
	Down       State = "down"   // it was loaded, and does not start again
	Failed     State = "failed" // no version of it has loaded
	Disabled   State = "disabled"
)

// Status is the registry at one moment.
type Status struct {
	Generation int            `json:"generation"`
	Plugins    []PluginStatus `json:"plugins"`
	Warnings   []string       `json:"warnings,omitempty"`
}

// PluginStatus describes the version of a plugin that is serving.
type PluginStatus struct {
	Name     string `json:"name"`
	Path     string `json:"path"`
	PID      int    `json:"pid"`
	State    State  `json:"state"`
	Version  string `json:"version"`
	SHA256   string `json:"sha256"`
	Priority int    `json:"priority"`
	Rules    int    `json:"rules"`
	Restarts int    `json:"restarts"`
	// Stale means that the file now at Path was refused or is still starting, and an earlier one is serving.
	Stale bool `json:"stale"`
	// LastError says why the file was refused or, failing that, why the process last ended.
	LastError string `json:"last_error"`
}

// Status reports every plugin that the folders hold.
func (r *Registry) Status() Status {
	r.mu.Lock()
	s, found, refused := r.current, r.found, r.refused
	r.mu.Unlock()
	status := Status{Generation: s.generation, Plugins: []PluginStatus{}, Warnings: append([]string(nil), found.warnings...)}
	for _, f := range found.files {
		p := PluginStatus{Name: f.name, Path: f.path, State: Disabled, Priority: s.priority(f)}
		m := s.find(f.name)
		if m.instance != nil {
			health := m.Health()
			p.State, p.PID, p.Restarts, p.LastError = Running, health.PID, health.Restarts, logs.OneLine(health.LastErr)
			p.Version, p.SHA256, p.Rules = m.Description.GetVersion(), m.sha256, len(m.Description.GetRules())
			if health.Down {
				p.State = Down
			} else if health.PID == 0 {
				p.State = Restarting
			}
		}
		if refusal := refused[f.name]; refusal != nil {
			p.LastError, p.Stale = refusal.err.Error(), m.instance != nil
			if !p.Stale && refusal.starting() {
				p.State = Starting
			} else if !p.Stale {
				p.State = Failed
			}
		}
		status.Plugins = append(status.Plugins, p)
	}
	return status
}

// Survey looks at the plugin folders of a configuration without loading anything. The fingerprint changes
// whenever a reload could find something new. The paths are the files and folders that it depends on,
// with symbolic links both as they are and resolved.
func (r *Registry) Survey(c *config.Config) (fingerprint string, paths []string) {
	found, err := scan(c, r.snapshot())
	var text strings.Builder
	fmt.Fprintln(&text, err, found.warnings, r.slowStarts.Load())
	for _, f := range found.files {
		fmt.Fprintln(&text, f, f.vet())
		paths = append(paths, f.path)
	}
	paths = append(paths, c.PluginDirs...)
	if c.BuiltinDir != "" {
		paths = append(paths, c.BuiltinDir)
	}
	for _, path := range paths {
		if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
			paths = append(paths, target)
		}
	}
	return text.String(), paths
}
