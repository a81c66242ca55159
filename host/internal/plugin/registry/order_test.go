package registry

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
)

func TestOrder(t *testing.T) {
	c := install(t, map[string]script.Script{
		"builtin/old": {Raw: true, Rules: []script.Rule{
			{Op: "aten::max", Since: 9}, {Op: "aten::max.dim", Since: 9}, {Op: "aten::max.dim", Since: 9}, {Op: "Concat", Shape: true},
		}},
		"builtin/new": {Raw: true, Rules: []script.Rule{{Op: "aten::max", Since: 12}, {Op: "aten::max", Since: 9, Setting: "fuse"}}},
		"mine":        {Raw: true, Rules: []script.Rule{{Op: "aten::max.other", Since: 9}, {Op: "Concat", Shape: true}}},
	})
	r := start(t, c, Options{})
	for _, row := range []struct {
		op       string
		opset    int
		settings Settings
		want     string
	}{
		{"aten::max.dim", 11, nil, "old1 old2 old0"},
		{"aten::max.dim", 12, nil, "new0 old1 old2 old0"},
		{"aten::max.default", 12, Settings{"new": {"fuse": true}}, "new1 new0 old0"},
		{"aten::max.default", 12, Settings{"new": {"fuse": "yes"}, "old": {"fuse": true}}, "new0 old0"},
		{"aten::max.other", 12, Settings{"new": {"fuse": true}}, "mine0 new1 new0 old0"},
		{"aten::maximum.default", 12, nil, ""},
	} {
		rules, err := open(t, r, row.settings).Lowering(row.op, row.opset)
		var got []string
		for _, rule := range rules {
			got = append(got, fmt.Sprint(rule.Plugin, rule.Index))
		}
		if err != nil || strings.Join(got, " ") != row.want {
			t.Errorf("%v: got %v, %v", row, got, err)
		}
	}
	s := open(t, r, nil)
	if rule, err := s.Shape("Concat"); err != nil || rule.Plugin != "mine" {
		t.Errorf("Concat: got %v, %v", rule, err)
	}
	if rule, err := s.View("aten::max.dim"); rule != nil || err != nil {
		t.Errorf("a view rule: got %v, %v", rule, err)
	}
}

func TestATieIsReportedUntilAPrioritySettlesIt(t *testing.T) {
	allOverloads := script.Script{Raw: true, Version: "b", Rules: []script.Rule{{Op: "aten::relu", Since: 9}}}
	c := install(t, map[string]script.Script{"a": echoing("a"), "b": allOverloads})
	r := start(t, c, Options{Private: true})
	s := open(t, r, nil)
	_, err := s.Lowering(testOp, 18)
	wantError(t, err, "a and b tie for "+testOp, "priority")
	if ties := s.Ties(18); len(ties) != 1 {
		t.Errorf("ties: %v", ties)
	}

	settled := *c
	settled.Plugins = map[string]config.Plugin{"b": {Priority: new(101)}}
	plugintest.Check(t, r.Reload(t.Context(), &settled, false))
	if got := mustAsk(t, open(t, r, nil)).Version; got != "b" {
		t.Errorf("%s won", got)
	}
}
