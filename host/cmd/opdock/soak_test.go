package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/registry"
)

// usage is what a daemon holds.
type usage struct{ files, goroutines, heapMB, children, copies float64 }

func (d *server) usage() usage {
	copies, _ := filepath.Glob(d.path("tmp/*/*"))
	return usage{
		files: d.metric("process_open_fds"), goroutines: d.metric("go_goroutines"), heapMB: d.metric("go_memstats_next_gc_bytes") / 1e6,
		children: float64(len(children(d.Process.Pid))), copies: float64(len(copies)),
	}
}

func TestSoak(t *testing.T) {
	const clients, reloadsPerKill = 8, 4
	reloads := 16
	if os.Getenv("OPDOCK_CONFORMANCE") == "1" {
		reloads = 200
	}
	// The plugin that is replaced is a copy of the one that serves most of the model. Bytes added at its end make it a new one.
	s := newSite(t)
	program, err := os.ReadFile(filepath.Join(plugintest.Builtins(t), "opset9"))
	s.check(err)
	plugintest.Write(t, s.path("plugins/opset9"), program)
	s.run(0, "export", "demo.pt2", "-o", "want.onnx")
	want := s.read("want.onnx")
	d := s.serve()

	var exports atomic.Int64
	export := func(name string) {
		if _, err := d.export(t.Context(), name); err != nil {
			t.Errorf("a request failed: %v", err)
		} else if got, _ := os.ReadFile(d.path(name)); !bytes.Equal(got, want) {
			t.Error("an output differs from the one-shot command's")
		}
		exports.Add(1)
	}
	for range 50 {
		export("warm.onnx")
	}
	before := d.usage()

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for i := range clients {
		running.Go(func() {
			for ctx.Err() == nil && !t.Failed() {
				export(fmt.Sprint(i, ".onnx"))
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range reloads {
		old := d.plugin("opset9").SHA256
		plugintest.Write(t, d.path("plugins/opset9"), strconv.AppendInt(program, int64(i), 10))
		if i%reloadsPerKill == 0 {
			victim := []string{"opset9", "opset9", "opset10", "opset12", "opset18"}[random.IntN(5)]
			d.eventually("a plugin is killed", func() bool {
				p := d.plugin(victim)
				return p.State == registry.Running && syscall.Kill(p.PID, syscall.SIGKILL) == nil
			})
		}
		d.eventually("the new file serves", func() bool { return d.plugin("opset9").SHA256 != old })
	}
	stop()
	running.Wait()

	for range 50 { // so that the heap's target is set by a lone client again
		export("warm.onnx")
	}
	var after usage
	defer func() {
		t.Logf("%d exports, %d reloads, %d kills; before %+v, after %+v", exports.Load(), reloads, reloads/reloadsPerKill, before, after)
	}()
	d.eventually("the daemon holds no more than it did", func() bool {
		after = d.usage()
		return after.files <= before.files+2 && after.goroutines <= before.goroutines+4 && after.heapMB <= 1.5*before.heapMB+2 &&
			after.children == before.children && after.copies == before.copies
	})
}
