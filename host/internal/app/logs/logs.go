// Package logs owns the host's log: one logger that never blocks its caller, and whose level and
// format can change while it is in use.
package logs

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/diag"
)

const (
	backlog   = 1024 // lines that may wait for a slow reader
	flushWait = time.Second
)

// Logger writes log lines in the background. A nil Logger discards them.
type Logger struct {
	current atomic.Value // hclog.Logger
	queue   *queue
}

// New returns a logger that writes to out until it is closed.
func New(out io.Writer, c config.Log) *Logger {
	l := &Logger{queue: &queue{lines: make(chan []byte, backlog), done: make(chan struct{})}}
	l.Configure(c)
	go l.queue.drain(out)
	return l
}

// Configure sets the level and the format.
func (l *Logger) Configure(c config.Log) {
	if l != nil {
		l.current.Store(hclog.New(&hclog.LoggerOptions{Output: l.queue, Level: hclog.LevelFromString(c.Level), JSONFormat: strings.EqualFold(c.Format, "json")}))
	}
}

// Log writes a message with pairs of keys and values. Values that are text or errors are made printable.
func (l *Logger) Log(level hclog.Level, message string, pairs ...any) {
	if l == nil {
		return
	}
	logger := l.current.Load().(hclog.Logger)
	if level < logger.GetLevel() {
		return
	}
	for i, value := range pairs {
		switch v := value.(type) {
		case string:
			pairs[i] = diag.Printable(v)
		case error:
			pairs[i] = diag.Printable(OneLine(v))
		}
	}
	logger.Log(level, message, pairs...)
	if dropped := l.queue.dropped.Load(); dropped > 0 && len(l.queue.lines) < backlog/2 {
		logger.Warn("log lines were dropped, because the log is read too slowly", "lines", l.queue.dropped.Swap(0))
	}
}

// Close waits briefly for the lines logged so far to be written.
func (l *Logger) Close() {
	timeout := time.After(flushWait)
	select {
	case l.queue.lines <- nil:
	case <-timeout:
		return
	}
	select {
	case <-l.queue.done:
	case <-timeout:
	}
}

// OneLine gives the summaries and details of an error's diagnostics on one line, or "" for nil.
func OneLine(err error) string {
	if err == nil {
		return ""
	}
	var line []byte
	for _, d := range diag.From(err) {
		line = fmt.Appendf(line, "; %s", d.Summary)
		for _, detail := range d.Details {
			line = fmt.Appendf(line, ": %s", detail)
		}
	}
	return string(bytes.TrimPrefix(line, []byte("; ")))
}

// A queue drops lines when it is full: a plugin whose output is not read would stall.
type queue struct {
	lines   chan []byte // nil ends the log
	done    chan struct{}
	dropped atomic.Int64
}

func (q *queue) Write(line []byte) (int, error) {
	select {
	case q.lines <- append([]byte{}, line...):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *queue) drain(out io.Writer) {
	defer close(q.done)
	for line := <-q.lines; line != nil; line = <-q.lines {
		_, _ = out.Write(line)
	}
}
