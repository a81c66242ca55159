package launch

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/opdock/opdock/host/internal/app/logs"
)

const (
	maxLine   = 2048 // bytes; the rest of a longer line is dropped
	tailLines = 3
)

// output logs what a plugin prints, and remembers enough to say why it ended.
type output struct {
	name string
	log  *logs.Logger

	mu      sync.Mutex
	tail    []string
	crashed bool // a Go trace has begun
}

func (o *output) stream() *lines { return &lines{each: o.line} }

func (o *output) line(text string) {
	level := hclog.Info
	var entry struct {
		Level string `json:"@level"`
	}
	if strings.HasPrefix(text, "{") && json.Unmarshal([]byte(text), &entry) == nil && (entry.Level == "debug" || entry.Level == "trace") {
		level = hclog.Debug
	} else if !o.remember(text) {
		level = hclog.Debug
	}
	o.log.Log(level, "plugin output", "plugin", o.name, "text", text)
}

// remember keeps a line for lastOutput. It reports false for a line of a Go stack trace.
// Only the first line of a trace is kept, since that gives the cause.
func (o *output) remember(text string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.crashed || text == "" {
		return false
	}
	for _, start := range []string{"panic: ", "fatal error: ", "runtime: ", "unexpected fault address", "SIGSEGV: ", "SIGQUIT: ", "SIGABRT: "} {
		if strings.HasPrefix(text, start) {
			o.tail, o.crashed = []string{text}, true
			return false
		}
	}
	o.tail = append(o.tail[max(0, len(o.tail)-tailLines+1):], strings.TrimSpace(text))
	return true
}

func (o *output) lastOutput() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.tail) == 0 {
		return ""
	}
	return " after printing: " + strings.Join(o.tail, " | ")
}

// lines is a writer that hands on each line.
type lines struct {
	each    func(string)
	partial []byte
}

func (l *lines) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		l.partial = append(l.partial, piece[:min(len(piece), maxLine-len(l.partial))]...)
		if piece[len(piece)-1] == '\n' {
			l.flush()
		}
	}
	return len(data), nil
}

func (l *lines) flush() {
	if len(l.partial) > 0 {
		l.each(strings.TrimRight(string(l.partial), "\r\n"))
		l.partial = l.partial[:0]
	}
}
