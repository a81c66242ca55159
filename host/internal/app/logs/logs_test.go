package logs

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/opdock/opdock/host/internal/app/config"
)

func TestALogThatIsNotReadBlocksNobody(t *testing.T) {
	reader, writer := io.Pipe()
	defer reader.Close()
	log := New(writer, config.Log{Level: "info"})
	for range 3 * backlog {
		log.Log(hclog.Info, "line")
	}
	if dropped := log.queue.dropped.Load(); dropped < backlog {
		t.Errorf("dropped %d lines", dropped)
	}
}

func TestLevelAndFormatChange(t *testing.T) {
	var out strings.Builder
	log := New(&out, config.Log{Level: "off", Format: "text"})
	log.Log(hclog.Error, "unseen")
	log.Configure(config.Log{Level: "info", Format: "json"})
	log.Log(hclog.Info, "seen", "name", "a\x1b[2J\nb")
	log.Close()
	var line map[string]string
	if err := json.Unmarshal([]byte(out.String()), &line); err != nil || line["name"] != `a\x1b[2J\nb` {
		t.Errorf("logged %q (%v)", out.String(), err)
	}
}
