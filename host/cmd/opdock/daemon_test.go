package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
)

func TestTheDaemonAndTheCommandAgree(t *testing.T) {
	d := newSite(t).serve()
	for status, lines := range [][]string{
		{"export demo.pt2 -o " + d.path("out.onnx") + " --opset 13 --json", "ops --json", "ops relu --opset 11"},
		{"export " + d.path("opdock.toml") + " -o out.onnx --json", "export demo.pt2 -o out.onnx --opset 99", "ops nothing --json"},
	} {
		for _, line := range lines {
			stdout, stderr := d.run(status, strings.Fields(line)...)
			if out, errs := d.run(status, strings.Fields(line+" --socket sock")...); out != stdout || errs != stderr {
				t.Errorf("%s:\n%s%s\nbut by the daemon:\n%s%s", line, stdout, stderr, out, errs)
			}
		}
	}
	d.check(os.Mkdir(d.path("elsewhere"), 0o755))
	relative := d.command("export", "../demo.pt2", "-o", "à b.onnx", "--socket", "../sock")
	relative.Dir, relative.Env = d.path("elsewhere"), append(relative.Env, "OPDOCK_OPSET=13")
	d.check(relative.Run())
	if !bytes.Equal(d.read("elsewhere/à b.onnx"), d.read("out.onnx")) {
		t.Error("the daemon wrote other bytes")
	}

	printed, _ := d.run(0, "ops", "--json")
	if _, reply := d.request("GET", "/v1/ops", ""); reply != printed {
		t.Error("GET /v1/ops differs from ops --json")
	}
	printed, _ = d.run(1, "export", d.path("none.pt2"), "-o", d.path("o"), "--json")
	if code, reply := d.request("POST", "/v1/export", fmt.Sprintf(`{"input": %q, "output": %q}`, d.path("none.pt2"), d.path("o"))); code != 422 || reply != printed {
		t.Errorf("the API gave %d %s, and --json %s", code, reply, printed)
	}
	printed, _ = d.run(0, "status", "--socket", "sock")
	d.wantText(printed, "generation 1", "opset18", "running", d.plugin("contrib").SHA256[:12])
}

func TestBadRequests(t *testing.T) {
	d := newSite(t).serve()
	for _, row := range []struct {
		method, route, body string
		code                int
		want                string
	}{
		{"GET", "/nothing", "", 404, "no route"},
		{"GET", "/v1/export", "", 405, "takes POST"},
		{"POST", "/v1/export", "{", 400, "not a valid export request"},
		{"POST", "/v1/export", "{} {}", 400, "more than one"},
		{"POST", "/v1/export", `{"opsett": 11}`, 400, "opsett"},
		{"POST", "/v1/export", `{"input": "/a"}`, 400, "lacks"},
		{"POST", "/v1/export", `{"input": "a", "output": "/b"}`, 400, "relative path"},
		{"POST", "/v1/export", strings.Repeat(" ", 1<<20+1), 413, "limit"},
		{"GET", "/v1/ops?opset=new", "", 400, "opset"},
	} {
		if code, reply := d.request(row.method, row.route, row.body); code != row.code || !strings.Contains(reply, row.want) || !strings.Contains(reply, "diagnostics") {
			t.Errorf("%s %s: %d %s", row.method, row.route, code, reply)
		}
	}
}

func TestAFaultyRuleFailsOnlyItsRequest(t *testing.T) {
	s := newSite(t)
	s.configure("[limits]\ncall_timeout = '500ms'")
	d := s.serve()
	for do, cause := range map[string]string{"crash": "told to crash", "hang": "no answer within"} {
		d.install("mine", overriding(do, do))
		d.awaitVersion("mine", do)
		_, stderr := d.run(1, "export", "demo.pt2", "-o", "out.onnx", "--socket", "sock")
		d.wantText(stderr, "mine", demoOp, cause)
		d.eventually("the plugin is back", func() bool { p := d.plugin("mine"); return p.Restarts > 0 && strings.Contains(p.LastError, cause) })
	}
	d.check(os.Remove(d.path("plugins/mine")))
	d.awaitVersion("mine", "")
	d.run(0, "export", "demo.pt2", "-o", "out.onnx", "--socket", "sock")
}

// held is a daemon in which an export waits until the file "gate" exists.
func held(t *testing.T, limits string) *server {
	s := newSite(t)
	s.configure("[limits]\ncall_timeout = '2m'\n" + limits)
	s.install("mine", overriding("1", "wait:"+s.path("gate")))
	return s.serve()
}

func (d *server) awaitMetric(series string, want float64) {
	d.Helper()
	d.eventually(fmt.Sprint(series, " is ", want), func() bool { return d.metric(series) == want })
}

func TestRequestsWaitTheirTurnAndEndWithTheirClient(t *testing.T) {
	d := held(t, "concurrent_requests = 1")
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	d.exportLater(ctx, "first.onnx")
	d.awaitMetric("opdock_requests_running", 1)
	second := d.exportLater(t.Context(), "second.onnx")
	d.awaitMetric("opdock_requests_waiting", 1)
	leave()
	d.awaitMetric(`opdock_requests_total{outcome="cancelled",route="/v1/export"}`, 1)
	d.write("gate", "")
	d.check(<-second)
	if plugintest.Exists(d.path("first.onnx")) || d.plugin("mine").Restarts > 0 {
		t.Error("the cancelled request wrote its output, or harmed the plugin")
	}
}

func TestTerminationDrains(t *testing.T) {
	for limits, finishes := range map[string]bool{"": true, "drain_timeout = '50ms'": false} {
		d := held(t, limits)
		done := d.exportLater(t.Context(), "out.onnx")
		d.awaitMetric("opdock_requests_running", 1)
		started := children(d.Process.Pid)
		d.signal(syscall.SIGTERM)
		d.eventually("new requests are refused", func() bool { return d.client.Get(t.Context(), "/healthz", new(any)) != nil })
		if finishes {
			d.write("gate", "")
		}
		if err := <-done; (err == nil) != finishes || plugintest.Exists(d.path("out.onnx")) != finishes {
			t.Errorf("with %q the request gave %v", limits, err)
		}
		d.check(d.Wait())
		if plugintest.Exists(d.path("sock")) || plugintest.Exists(d.path("sock.lock")) || !d.tmpIsEmpty() {
			t.Error("files were left behind")
		}
		d.awaitEnd(started)
	}
}

func TestHalfARequestDoesNotHoldUpTheStop(t *testing.T) {
	s := newSite(t)
	s.configure("[limits]\ndrain_timeout = '1h'")
	d := s.serve()
	for _, half := range []string{"POST /v1/export HT", "POST /v1/export HTTP/1.1\r\nHost: opdock\r\nContent-Length: 99\r\n\r\n{"} {
		conn, err := net.Dial("unix", d.path("sock"))
		d.check(err)
		defer conn.Close()
		_, err = conn.Write([]byte(half))
		d.check(err)
	}
	d.status() // by now the earlier connections have been accepted
	d.signal(syscall.SIGTERM)
	d.awaitEnd([]int{d.Process.Pid})
	d.check(d.Wait())
}

func TestPluginsRestartAfterTheTemporaryFolderIsCleaned(t *testing.T) {
	s := newSite(t)
	s.install("mine", script.Script{Version: "1"})
	d := s.serve()
	for _, pattern := range []string{"tmp/*/*/*", "tmp/*", "tmp"} {
		cleaned, err := filepath.Glob(d.path(pattern))
		d.check(err)
		for _, path := range cleaned {
			d.check(os.RemoveAll(path))
		}
		before := d.plugin("opset9")
		d.check(syscall.Kill(before.PID, syscall.SIGKILL))
		d.eventually("the plugin is back", func() bool { return d.plugin("opset9").Restarts > before.Restarts })
		d.check(<-d.exportLater(t.Context(), "out.onnx"))
		d.install("mine", script.Script{Version: pattern})
		d.awaitVersion("mine", pattern)
	}
	d.signal(syscall.SIGTERM)
	if d.check(d.Wait()); !d.tmpIsEmpty() {
		t.Error("files were left behind")
	}
}

func TestTheSocket(t *testing.T) {
	s := newSite(t)
	_, stderr := s.run(1, "serve", "--socket", "opdock.toml")
	s.wantText(stderr, "not a socket")
	_, stderr = s.run(1, "serve", "--socket", strings.Repeat("long", 30))
	s.wantText(stderr, "bytes long")

	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.path("sock")})
	s.check(err)
	_, stderr = s.run(1, "serve", "--socket", "sock")
	s.wantText(stderr, "already listening")
	other.SetUnlinkOnClose(false)
	s.check(other.Close())
	_, stderr = s.run(1, "status", "--socket", "sock")
	s.wantText(stderr, "no daemon answers")

	d := s.serve() // over the stale socket
	_, stderr = s.run(1, "serve", "--socket", "sock")
	s.wantText(stderr, "already listening")
	if info, err := os.Stat(s.path("sock")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket: %v, %v", info, err)
	}

	d.signal(syscall.SIGKILL)
	_ = d.Wait()
	d = s.serve() // while the janitor is at work
	started := children(d.Process.Pid)
	d.status()
	d.signal(syscall.SIGKILL)
	s.awaitEnd(started)
	s.eventually("the socket is gone", func() bool { return !plugintest.Exists(s.path("sock")) && !plugintest.Exists(s.path("sock.lock")) })
}
