package plugins_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

func describe(t *testing.T, binary string) *wire.Description {
	t.Helper()
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: wire.Handshake(), Plugins: wire.Plugins(nil), Cmd: exec.Command(binary),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC}, Logger: hclog.NewNullLogger(),
	})
	defer client.Kill()
	connection, err := client.Client()
	if err != nil {
		t.Fatal(err)
	}
	service, err := connection.Dispense(wire.PluginName)
	if err != nil {
		t.Fatal(err)
	}
	description, err := service.(wire.PluginClient).Describe(t.Context(), &wire.DescribeRequest{})
	if err != nil {
		t.Fatal(err)
	}
	return description
}

func TestEachOperatorHasOneShapeRuleWhereItFirstAppeared(t *testing.T) {
	folder := t.TempDir()
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", folder, "./opset9", "./opset10", "./opset12", "./opset18")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	homes := map[string][]string{}
	for _, name := range []string{"opset9", "opset10", "opset12", "opset18"} {
		for _, rule := range describe(t, filepath.Join(folder, name)).GetRules() {
			if rule.GetKind() == wire.RuleKind_RULE_KIND_SHAPE {
				homes[rule.GetOp()] = append(homes[rule.GetOp()], name)
			}
		}
	}
	for _, op := range schema.Operators("") {
		var want []string
		switch first := schema.FirstOpset("", op); {
		case first >= 18:
			want = []string{"opset18"}
		case first >= 12:
			want = []string{"opset12"}
		case first >= 10:
			want = []string{"opset10"}
		case first > 0:
			want = []string{"opset9"}
		}
		if !slices.Equal(homes[op], want) {
			t.Errorf("%s has shape rules in %v, want %v", op, homes[op], want)
		}
		delete(homes, op)
	}
	for op := range homes {
		t.Errorf("%s has a shape rule, but no schema", op)
	}
}
