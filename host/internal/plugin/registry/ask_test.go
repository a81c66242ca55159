package registry

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/app/logs"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
)

type outcome struct {
	script.Echo
	err error
}

// askTogether holds a call in flight until the questions have queued up behind it. It runs meanwhile just before letting go.
func askTogether(ctx context.Context, t *testing.T, s *Session, questions []string, meanwhile func()) []outcome {
	t.Helper()
	gate := filepath.Join(t.TempDir(), "gate")
	outcomes := make([]outcome, len(questions))
	var askers sync.WaitGroup
	askers.Go(func() { _, _ = ask(ctx, s, "wait:"+gate) })
	plugintest.Eventually(t, "the first call is in flight", func() bool { return plugintest.Exists(gate + ".in") })
	for i, q := range questions {
		askers.Go(func() { outcomes[i].Echo, outcomes[i].err = ask(ctx, s, q) })
	}
	l := s.batcher(&Rule{})
	plugintest.Eventually(t, "the questions have queued", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.queue) == len(questions)
	})
	meanwhile()
	plugintest.Check(t, os.WriteFile(gate, nil, 0o600))
	askers.Wait()
	return outcomes
}

func numbered(n int) (questions []string) {
	for i := range n {
		questions = append(questions, fmt.Sprint("q", i))
	}
	return questions
}

func onePlugin(tb testing.TB) *config.Config {
	return install(tb, map[string]script.Script{"p": echoing("1")})
}

func TestQueuedQuestionsShareACall(t *testing.T) {
	s := open(t, start(t, onePlugin(t), Options{}), nil)
	questions := numbered(300)
	for i, got := range askTogether(t.Context(), t, s, questions, func() {}) {
		if got.err != nil || got.Fresh != questions[i] || got.Batch != len(questions) {
			t.Fatalf("%s: got %q in a batch of %d, %v", questions[i], got.Fresh, got.Batch, got.err)
		}
	}
	large := slices.Repeat([]string{strings.Repeat("x", maxBatch/3)}, 6)
	for _, got := range askTogether(t.Context(), t, s, large, func() {}) {
		if got.err != nil || got.Batch != 2 {
			t.Fatalf("a large question: a batch of %d, %v", got.Batch, got.err)
		}
	}
	if _, err := ask(t.Context(), s, strings.Repeat("x", 5<<20)); err != nil {
		t.Errorf("a question above gRPC's default limit: %v", err)
	}
}

func TestOnlyTheGuiltyQuestionFails(t *testing.T) {
	for guilty, cause := range map[string]string{
		"crash": "exit status 2) after printing: panic: told to crash", "hang": "no answer within", "silent": "0 answers to 1", "alias": "not of the question's kind",
	} {
		t.Run(guilty, func(t *testing.T) {
			t.Parallel()
			c := onePlugin(t)
			c.Limits.CallTimeout.Duration = time.Second
			r := start(t, c, Options{})
			questions := slices.Insert(numbered(40), 20, guilty)
			for i, got := range askTogether(t.Context(), t, open(t, r, nil), questions, func() {}) {
				if questions[i] != guilty {
					if got.err != nil || got.Fresh != questions[i] {
						t.Errorf("%s: got %q, %v", questions[i], got.Fresh, got.err)
					}
				} else if fault, ok := errors.AsType[*FaultError](got.err); !ok || fault.Plugin != "p" || !strings.Contains(fault.Error(), cause) {
					t.Errorf("got %v, want a fault with %q", got.err, cause)
				}
			}
			mustAsk(t, open(t, r, nil))
		})
	}
}

func TestOneRequestsCrashesFailNoOther(t *testing.T) {
	r := start(t, onePlugin(t), Options{})
	ctx, stop := context.WithCancel(t.Context())
	var innocents sync.WaitGroup
	for range 4 {
		s := open(t, r, nil)
		innocents.Go(func() {
			for ctx.Err() == nil {
				if _, err := ask(t.Context(), s, "hello"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	s := open(t, r, nil)
	for range 1000 {
		_, err := ask(ctx, s, "crash")
		wantError(t, err, "told to crash")
	}
	stop()
	innocents.Wait()
	if restarts := r.Status().Plugins[0].Restarts; restarts > maxBlame {
		t.Errorf("%d restarts: the rule was asked on and on", restarts)
	}
}

func TestAKilledOrStoppedPluginIsReplaced(t *testing.T) {
	c := onePlugin(t)
	c.Limits.CallTimeout.Duration = time.Second
	r := start(t, c, Options{Private: true})
	plugintest.Check(t, os.Remove(filepath.Join(c.PluginDirs[0], "p"))) // it comes back from its copy
	s := open(t, r, nil)
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		pid := mustAsk(t, s).PID
		plugintest.Check(t, syscall.Kill(pid, signal))
		plugintest.Eventually(t, "it is replaced", func() bool {
			mustAsk(t, s)
			p := r.Status().Plugins[0]
			return p.State == Running && p.Restarts == i+1 && p.LastError != "" && !plugintest.Alive(pid)
		})
	}
}

func TestAPluginThatComesBackDifferentIsDown(t *testing.T) {
	c := onePlugin(t)
	r := start(t, c, Options{})
	s := open(t, r, nil)
	pid := mustAsk(t, s).PID
	plugintest.Install(t, filepath.Join(c.PluginDirs[0], "p"), echoing("2"))
	plugintest.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	plugintest.Eventually(t, "it is down", func() bool { return r.Status().Plugins[0].State == Down })
	_, err := ask(t.Context(), s, "hello")
	wantError(t, err, "rules have changed")
}

func TestCancelledQuestionsHarmNothing(t *testing.T) {
	r := start(t, onePlugin(t), Options{})
	s := open(t, r, nil)
	pid := mustAsk(t, s).PID
	ctx, cancel := context.WithCancel(t.Context())
	for _, got := range askTogether(ctx, t, s, []string{"crash", "hang"}, cancel) {
		if !errors.Is(got.err, context.Canceled) {
			t.Errorf("got %v", got.err)
		}
	}
	if got := mustAsk(t, s).PID; got != pid {
		t.Errorf("the plugin was restarted: %d, then %d", pid, got)
	}
}

func TestSettingsAndEnvironment(t *testing.T) {
	t.Setenv("SOME_TOKEN", "secret")
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), strings.Repeat("long", 40)))
	c := onePlugin(t)
	c.Plugins = map[string]config.Plugin{"p": {Settings: map[string]any{"fuse": false, "tile": 8}}}
	r := start(t, c, Options{})
	if got := mustAsk(t, open(t, r, Settings{"p": {"fuse": true}})).Settings; got != `{"fuse":true,"tile":8}` {
		t.Errorf("overridden settings: %s", got)
	}
	echo := mustAsk(t, open(t, r, nil))
	if echo.Settings != `{"fuse":false,"tile":8}` || slices.Contains(echo.Env, "SOME_TOKEN=secret") {
		t.Errorf("got %+v", echo)
	}
}

func TestOutputIsLoggedAndHarmless(t *testing.T) {
	chatty := echoing("1")
	chatty.Start = "chatter"
	path := filepath.Join(t.TempDir(), "log")
	file, err := os.Create(path)
	plugintest.Check(t, err)
	defer file.Close()
	log := logs.New(file, config.Default().Log)
	defer log.Close()
	s := open(t, start(t, install(t, map[string]script.Script{"p": chatty}), Options{Log: log}), nil)
	mustAsk(t, s)
	mustAsk(t, s)
	plugintest.Eventually(t, "all three streams are logged", func() bool {
		data, _ := os.ReadFile(path)
		text := string(data)
		return strings.Contains(text, "debugging") && strings.Contains(text, "long long") && strings.Contains(text, "cleared") && !strings.Contains(text, "\x1b")
	})
}

func TestCloseLeavesNothing(t *testing.T) {
	forking := echoing("1")
	forking.Start = "fork"
	r := start(t, install(t, map[string]script.Script{"p": forking}), Options{Private: true})
	echo := mustAsk(t, open(t, r, nil))
	plugintest.Check(t, syscall.Kill(echo.PID, syscall.SIGSTOP))
	r.Close()
	plugintest.Eventually(t, "the plugin and its child have ended", func() bool { return !plugintest.Alive(echo.PID) && !plugintest.Alive(echo.Child) })
}

func BenchmarkLoneQuestion(b *testing.B) {
	s := open(b, start(b, onePlugin(b), Options{}), nil)
	for b.Loop() {
		mustAsk(b, s)
	}
}
