// Package job owns the list of what opdock does for a request. The command line and the daemon both
// run a job through here, which is why they give the same bytes and the same diagnostics.
package job

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/target"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// Job is one kind of request, whose options O and result R travel as JSON.
type Job[O, R any] struct {
	// Name is the end of the route: POST /v1/NAME.
	Name string
	Do   func(context.Context, *registry.Session, O) (R, error)
	// Paths returns the options that name files, by their JSON names. It may be nil.
	Paths func(*O) map[string]*string
	// Settings returns the plugin settings that the options stand for. It may be nil.
	Settings func(O) registry.Settings
	// Target returns what will run the model. It may be nil.
	Target func(O) (*target.Target, error)
}

// Run does the job on one snapshot of the registry. A panic comes back as an error.
func (j Job[O, R]) Run(ctx context.Context, reg *registry.Registry, options O) (result R, err error) {
	var settings registry.Settings
	if j.Settings != nil {
		settings = j.Settings(options)
	}
	session := reg.Session(settings)
	defer session.Close()
	defer diag.Recover(&err)
	if j.Target != nil {
		t, err := j.Target(options)
		if err != nil {
			return result, err
		}
		session.Aim(t)
	}
	result, err = j.Do(ctx, session, options)
	if failure := session.LoadError(); err != nil && failure != nil {
		err = failure // the cause of whatever the job made of it
	}
	return result, err
}

// Absolute makes the options' paths independent of the working folder, for a daemon that has another.
func (j Job[O, R]) Absolute(options *O) (err error) {
	for _, path := range j.paths(options) {
		if *path != "" && err == nil {
			*path, err = config.Absolute(*path)
		}
	}
	return err
}

func (j Job[O, R]) paths(options *O) map[string]*string {
	if j.Paths == nil {
		return nil
	}
	return j.Paths(options)
}

// Any is a job whatever its types, as the daemon sees it.
type Any interface {
	// Route is the job's path in the API.
	Route() string
	// Decode reads the options. An error is the client's.
	Decode(body []byte) (Request, error)
}

// Request is a job with its options, ready to run.
type Request func(context.Context, *registry.Registry) (any, error)

// Route implements Any.
func (j Job[O, R]) Route() string { return "/v1/" + j.Name }

// Decode implements Any.
func (j Job[O, R]) Decode(body []byte) (Request, error) {
	var options O
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&options); err != nil {
		return nil, diag.Errorf("the body is not a valid %s request: %s", j.Name, strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, diag.Errorf("the body holds more than one JSON value")
	}
	var problems diag.List
	paths := j.paths(&options)
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		if path := *paths[name]; path == "" {
			problems = append(problems, diag.Errorf("the request lacks %q", name))
		} else if !filepath.IsAbs(path) {
			problems = append(problems, diag.Errorf("%q is the relative path %s, and the daemon does not know your working folder", name, path).
				Tryf("give an absolute path"))
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return func(ctx context.Context, reg *registry.Registry) (any, error) { return j.Run(ctx, reg, options) }, nil
}

// Failure is the JSON form of an error.
type Failure struct {
	// Error is the diagnostics as the command line prints them.
	Error       string    `json:"error"`
	Diagnostics diag.List `json:"diagnostics"`
}

// FailureOf returns the JSON form of err.
func FailureOf(err error) Failure {
	list := diag.From(err)
	return Failure{Error: list.Error(), Diagnostics: list}
}

// WriteJSON writes a result or a Failure, as both the API and --json give it.
func WriteJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
