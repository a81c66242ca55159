// Package plugincheck finds what would go wrong if a plugin were installed: in its start, in what it declares,
// beside the other plugins, and in its answers to its own examples.
package plugincheck

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

// Result describes a plugin that has passed.
type Result struct {
	Plugin   string    `json:"plugin"`
	Version  string    `json:"version"`
	Protocol int       `json:"protocol"`
	Rules    int       `json:"rules"`
	Examples []Example `json:"examples"`
	// Diagnostics holds the warnings and notes.
	Diagnostics diag.List `json:"diagnostics,omitempty"`
}

// checker is the state of one check. The plugins run twice over, so that the two runs can be compared.
type checker struct {
	name          string
	first, second *registry.Registry
	session       *registry.Session // of first
	rules         []*registry.Rule  // the plugin's own
	found         diag.List
}

func (c *checker) report(d *diag.Diagnostic) { c.found = append(c.found, d) }

// Run checks the program at path beside the plugins of a configuration, where it takes the place of any
// with its name. If it fails, the error lists all that was found.
func Run(ctx context.Context, installed *config.Config, path string, log *logs.Logger) (*Result, error) {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a folder", path)
	}
	if err != nil {
		return nil, diag.Errorf("cannot check the plugin: %v", err).Tryf("give the path of the program that go build wrote")
	}
	c := &checker{name: registry.NameOf(path)}
	with, err := withCandidate(installed, c.name, path)
	if err != nil {
		return nil, err
	}
	for _, reg := range []**registry.Registry{&c.first, &c.second} {
		*reg = registry.Start(ctx, with, registry.Options{Log: log})
		defer (*reg).Close()
		if err := (*reg).Ready(); err != nil {
			return nil, err
		}
	}
	c.session = c.first.Session(nil)
	defer c.session.Close()
	all, err := c.session.Rules()
	if err != nil {
		return nil, err
	}
	c.rules = slices.DeleteFunc(all, func(r *registry.Rule) bool { return r.Plugin != c.name })
	description := c.first.Description(c.name)
	if !proto.Equal(description, c.second.Description(c.name)) {
		return nil, diag.Errorf("%s lists other rules, or lists them in another order, each time it starts", c.name).
			Detailf("it could not be restarted, since questions name a rule by its place in the list").
			Tryf("sort the rules, if they come from a map")
	}

	c.checkDeclarations(description)
	c.checkClashes(with)
	examples := c.checkExamples(ctx)
	if slices.ContainsFunc(c.found, func(d *diag.Diagnostic) bool { return d.Severity == diag.SeverityError }) {
		return nil, c.found
	}
	return &Result{
		Plugin: c.name, Version: description.GetVersion(), Protocol: wire.Version, Rules: len(c.rules),
		Examples: examples, Diagnostics: c.found,
	}, nil
}

// withCandidate adds the plugin to a configuration, whatever that says about the version that is installed.
func withCandidate(installed *config.Config, name, path string) (_ *config.Config, err error) {
	with := *installed
	with.Plugins = maps.Clone(installed.Plugins)
	if entry, ok := with.Plugins[name]; ok {
		entry.Enabled, entry.SHA256 = nil, nil
		with.Plugins[name] = entry
	}
	with.Candidate, err = config.Absolute(path)
	return &with, err
}
