package main

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/job/ops"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

func TestWrongUsageIsStatusTwo(t *testing.T) {
	s := newSite(t)
	for _, line := range []string{
		"", "exprot", "export", "export demo.pt2", "export demo.pt2 -o o --dim batch", "export demo.pt2 -o o --dim batch=1 --dim batch=2",
		"ops --nope", "ops a b", "ops --json --markdown", "serve now",
	} {
		_, stderr := s.run(2, strings.Fields(line)...)
		s.wantText(stderr, "error: ", "--help")
	}
	s.run(0, "export", "--help")
}

func TestOps(t *testing.T) {
	s := newSite(t)
	s.install("mine", script.Script{Raw: true, Rules: []script.Rule{
		{Op: demoOp, Since: 13}, {Op: demoOp, Since: 9, Setting: "fast"}, {Op: "my::o\x1b[2Jp", Since: 9},
	}})
	for _, name := range []string{"relu", "aten::relu.default", "torch.ops.aten.relu.default"} {
		stdout, _ := s.run(0, "ops", name)
		s.wantText(stdout, "wins: its priority 100 is above the 0 of opset9", "asked if those above decline", "the setting fast of mine is not true")
	}
	var result ops.Result
	stdout, _ := s.run(0, "ops", "aten::relu.default", "--opset", "11", "--json")
	s.check(json.Unmarshal([]byte(stdout), &result))
	if first := result.Rules[0]; !first.Wins || first.Plugin != "opset9" {
		t.Errorf("at opset 11: %s", stdout)
	}
	s.wantText(stdout, "it needs opset 13")
	stdout, _ = s.run(0, "ops")
	s.wantText(stdout, `my::o\x1b[2Jp`, "Concat")
	stdout, _ = s.run(0, "ops", "--markdown")
	s.wantText(stdout, "| `Concat` | opset9 |", "| `my::o\\x1b[2Jp` | 9 | mine |")
	s.run(1, "ops", "aten::no_such_thing")

	s.install("rival", script.Script{Raw: true, Rules: []script.Rule{{Op: demoOp, Since: 13}}})
	_, warned := s.run(0, "ops")
	_, failed := s.run(1, "export", "demo.pt2", "-o", "out.onnx")
	s.wantText(warned, "mine and rival tie")
	s.wantText(failed, "mine and rival tie")
}

func TestForbiddenOperatorsArePassedOver(t *testing.T) {
	s := newSite(t)
	s.install("mine", overriding("1", "Softsign"))
	for forbidden, want := range map[string]bool{"": true, "'Softsign'": false} {
		s.configure("forbidden_ops = [" + forbidden + "]")
		s.run(0, "export", "demo.pt2", "-o", "out.onnx")
		if got := strings.Contains(string(s.read("out.onnx")), "Softsign"); got != want {
			t.Errorf("with [%s] forbidden, the model has Softsign: %v", forbidden, got)
		}
	}
	s.configure("forbidden_ops = ['Softsign', 'Conv']")
	_, stderr := s.run(1, "export", "demo.pt2", "-o", "out.onnx")
	s.wantText(stderr, "Conv")
}

func TestABrokenPluginIsOneError(t *testing.T) {
	s := newSite(t)
	s.install("mine", script.Script{Start: "exit"})
	_, stderr := s.run(1, "export", "demo.pt2", "-o", "out.onnx")
	s.wantText(stderr, "error: cannot load the plugin mine", "the licence has expired")
	if strings.Count(stderr, "error: ") != 1 || !s.tmpIsEmpty() {
		t.Errorf("more than one error, or files left behind:\n%s", stderr)
	}
}

// children lists the processes that a process has started.
func children(pid int) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:])); len(fields) > 1 && fields[1] == strconv.Itoa(pid) {
			child, _ := strconv.Atoi(entry.Name())
			pids = append(pids, child)
		}
	}
	return pids
}

func (s *site) awaitEnd(pids []int) {
	s.Helper()
	for _, pid := range pids {
		s.eventually("the process "+strconv.Itoa(pid)+" has ended", func() bool { return !plugintest.Alive(pid) })
	}
	s.eventually("the temporary files are gone", s.tmpIsEmpty)
}

func TestNothingOutlivesAOneShotCommand(t *testing.T) {
	if !plugintest.Exists("/proc/self/stat") {
		t.Skip("it lists processes through /proc")
	}
	for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 1, syscall.SIGKILL: -1} {
		s := newSite(t)
		s.install("mine", overriding("1", "wait:"+s.path("gate")))
		s.install("deaf", script.Script{Raw: true})
		cmd := s.command("export", "demo.pt2", "-o", "out.onnx")
		s.check(cmd.Start())
		s.eventually("the rule is running", func() bool { return plugintest.Exists(s.path("gate.in")) })
		started := children(cmd.Process.Pid)
		s.check(cmd.Process.Signal(signal))
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != status || len(started) < 7 || plugintest.Exists(s.path("out.onnx")) {
			t.Errorf("%v: %v, with %d children", signal, cmd.ProcessState, len(started))
		}
		s.awaitEnd(started)
	}
}

// BenchmarkOneShot times a whole export of the example model beside its floor: launching five plugins
// that do nothing, from a process that is already running.
func BenchmarkOneShot(b *testing.B) {
	s := newSite(b)
	idle := config.Default()
	idle.BuiltinDir = s.path("idle")
	s.check(os.Mkdir(idle.BuiltinDir, 0o755))
	for i := range 5 {
		plugintest.Install(b, s.path("idle/"+strconv.Itoa(i)), script.Script{})
	}
	plugintest.Host(b)
	var floor, whole []time.Duration
	for b.Loop() {
		began := time.Now()
		reg := registry.Start(b.Context(), idle, registry.Options{})
		s.check(reg.Ready())
		reg.Close()
		floor, began = append(floor, time.Since(began)), time.Now()
		s.run(0, "export", "demo.pt2", "-o", "out.onnx")
		whole = append(whole, time.Since(began))
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(median(floor), "ms/launch")
	b.ReportMetric(median(whole), "ms/export")
	b.ReportMetric(median(whole)/median(floor), "export/launch")
}
