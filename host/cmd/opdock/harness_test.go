package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/opdock/opdock/host/internal/app/daemon"
	"github.com/opdock/opdock/host/internal/job/export"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// demoOp is a unary operator of the example model.
const demoOp = "aten::relu"

// overriding is a plugin whose rule for demoOp does what it is told.
func overriding(version, do string) script.Script {
	return script.Script{Version: version, Rules: []script.Rule{{Op: demoOp, Do: do}}}
}

// A site is one deployment in a folder of its own: a configuration, a plugin folder, a TMPDIR and the example model.
type site struct {
	testing.TB
	dir string
}

func newSite(tb testing.TB) *site {
	tb.Helper()
	dir, err := os.MkdirTemp("/tmp", "site") // short enough for sockets
	plugintest.Check(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &site{tb, dir}
	s.check(os.Mkdir(s.path("plugins"), 0o755))
	s.check(os.Mkdir(s.path("tmp"), 0o755))
	s.check(os.Symlink(filepath.Join(plugintest.Root(tb), "examples", "demo.pt2"), s.path("demo.pt2")))
	s.configure("")
	return s
}

func (s *site) check(err error) {
	s.Helper()
	plugintest.Check(s, err)
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, text string) { s.check(os.WriteFile(s.path(name), []byte(text), 0o644)) }

func (s *site) read(name string) []byte {
	s.Helper()
	data, err := os.ReadFile(s.path(name))
	s.check(err)
	return data
}

func (s *site) configure(more string) { s.write("opdock.toml", "plugin_dirs = ['plugins']\n"+more) }

func (s *site) install(name string, script script.Script) {
	plugintest.Install(s, s.path("plugins/"+name), script)
}

func (s *site) command(args ...string) *exec.Cmd {
	cmd := exec.Command(plugintest.Host(s), args...)
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + s.path("tmp"), "OPDOCK_CONFIG=" + s.path("opdock.toml")}
	return cmd
}

// run runs a command that must end with a status, and returns what it printed.
func (s *site) run(status int, args ...string) (stdout, stderr string) {
	s.Helper()
	var out, errs bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if _ = cmd.Run(); cmd.ProcessState.ExitCode() != status || strings.Contains(errs.String(), "goroutine ") {
		s.Fatalf("opdock %q: %v, want status %d\n%s%s", args, cmd.ProcessState, status, &out, &errs)
	}
	return out.String(), errs.String()
}

func (s *site) wantText(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	plugintest.Eventually(s, what, holds)
}

func (s *site) tmpIsEmpty() bool {
	entries, err := os.ReadDir(s.path("tmp"))
	return err == nil && len(entries) == 0
}

// A server is a running daemon.
type server struct {
	*site
	*exec.Cmd
	client daemon.Client
}

func (s *site) serve() *server {
	s.Helper()
	d := &server{site: s, Cmd: s.command("serve", "--socket", "sock"), client: daemon.Client(s.path("sock"))}
	log, err := os.Create(s.path("log"))
	s.check(err)
	defer log.Close()
	d.Stderr = log
	s.check(d.Start())
	s.Cleanup(func() {
		_ = d.Process.Kill()
		_ = d.Wait()
		if text := s.read("log"); s.Failed() {
			s.Logf("the end of the daemon's log:\n%s", text[max(0, len(text)-4000):])
		}
	})
	s.eventually("the daemon answers", func() bool {
		if !plugintest.Alive(d.Process.Pid) {
			s.Fatal("the daemon has ended")
		}
		return d.client.Get(s.Context(), "/healthz", new(any)) == nil
	})
	return d
}

func (d *server) signal(signal syscall.Signal) { d.check(d.Process.Signal(signal)) }

func (d *server) status() (status daemon.Status) {
	d.Helper()
	d.check(d.client.Get(d.Context(), daemon.StatusRoute, &status))
	return status
}

func (d *server) plugin(name string) registry.PluginStatus {
	for _, p := range d.status().Plugins {
		if p.Name == name {
			return p
		}
	}
	return registry.PluginStatus{}
}

func (d *server) awaitVersion(name, version string) {
	d.Helper()
	d.eventually(name+" has the version "+strconv.Quote(version), func() bool { return d.plugin(name).Version == version })
}

func (d *server) export(ctx context.Context, output string) (result export.Result, err error) {
	err = d.client.Post(ctx, "/v1/export", export.Options{Input: d.path("demo.pt2"), Output: d.path(output)}, &result)
	return result, err
}

// exportLater starts an export, and returns the way to wait for it.
func (d *server) exportLater(ctx context.Context, output string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := d.export(ctx, output)
		done <- err
	}()
	return done
}

// request speaks to the daemon as any HTTP client would.
func (d *server) request(method, route, body string) (code int, reply string) {
	d.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", d.path("sock"))
	}}}
	request, err := http.NewRequestWithContext(d.Context(), method, "http://opdock"+route, strings.NewReader(body))
	d.check(err)
	response, err := client.Do(request)
	d.check(err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	d.check(err)
	if route != "/metrics" && !json.Valid(data) {
		d.Errorf("%s %s: the reply is not JSON: %s", method, route, data)
	}
	return response.StatusCode, string(data)
}

// metric is the value of a series, or 0 if there is none.
func (d *server) metric(series string) float64 {
	_, text := d.request("GET", "/metrics", "")
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (.*)$`).FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	value, err := strconv.ParseFloat(match[1], 64)
	d.check(err)
	return value
}
