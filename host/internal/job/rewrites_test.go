package job

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/job/convert"
	"github.com/opdock/opdock/host/internal/job/ops"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/wire"
)

// rewrittenModel has a match of replayedPattern whose root has subgraphs, and whose further result a later node reads.
const rewrittenModel = `ir_version: 8 opset_import {version: 18}
graph {
  name: "main"
  input {name: "x" type {tensor_type {elem_type: 1 shape {dim {dim_param: "B"} dim {dim_value: 3}}}}}
  initializer {name: "w" data_type: 1 dims: 3 float_data: [1, 2, 4]}
  node {op_type: "Div" input: ["x", "w"] output: "a"}
  node {op_type: "ReduceSum" input: "a" output: "sum" attribute {name: "keepdims" type: INT i: 0}}
  node {op_type: "IsNaN" input: "sum" output: "c"}
  node {op_type: "If" input: "c" output: "y"
    attribute {name: "then_branch" type: GRAPH g {name: "then" node {op_type: "Neg" input: "x" output: "n"} output {name: "n"}}}
    attribute {name: "else_branch" type: GRAPH g {name: "else" node {op_type: "Abs" input: "x" output: "m"} output {name: "m"}}}}
  node {op_type: "Add" input: ["y", "a"] output: "z"}
  output {name: "z" type {tensor_type {elem_type: 1}}}
}`

// replayedPattern numbers the values c, y, x, w, a, sum from 0.
func replayedPattern() *wire.Rule {
	scaled := pattern.Op("Div|Mul", pattern.Computed(), pattern.Constant()).Result()
	sum := pattern.Op("ReduceSum", pattern.Optional(pattern.Op("Relu", scaled)), pattern.OrAbsent(pattern.Any()))
	parts, _ := pattern.Encode(pattern.Op("If", pattern.Op("IsNaN", sum.Output(0)).Shared()))
	return &wire.Rule{Pattern: parts}
}

// A rewriter converts rewrittenModel with a plugin that has one rewrite rule, and gives set answers.
type rewriter struct {
	*registry.Registry
	dir string
}

// newRewriter returns an error if the host does not load the pattern.
func newRewriter(tb testing.TB, rule *wire.Rule) (rewriter, error) {
	c, dir := config.Default(), tb.TempDir()
	c.BuiltinDir, c.PluginDirs = plugintest.Builtins(tb), []string{dir}
	encoded, err := proto.Marshal(&wire.Rule{Pattern: rule.GetPattern()})
	plugintest.Check(tb, err)
	plugintest.Install(tb, filepath.Join(dir, "replay"), script.Script{Raw: true, Rules: []script.Rule{{Op: "replayed", Pattern: encoded}}})
	plugintest.Check(tb, os.WriteFile(filepath.Join(dir, "in.onnx"), encode(tb, rewrittenModel, &onnx.ModelProto{}), 0o600))
	reg := registry.Start(tb.Context(), c, registry.Options{})
	tb.Cleanup(reg.Close)
	return rewriter{reg, dir}, reg.Ready()
}

// run fails the test on a panic or a corrupt model.
func (r rewriter) run(t *testing.T, answers []byte) (*convert.Result, error) {
	s := r.Session(registry.Settings{"replay": {"Answers": answers}})
	defer s.Close()
	_, err := ops.Run(t.Context(), s, ops.Options{Name: "replayed"})
	plugintest.Check(t, err)
	output := filepath.Join(r.dir, "out.onnx")
	result, err := convert.Run(t.Context(), s, convert.Options{Input: filepath.Join(r.dir, "in.onnx"), Output: output})
	judge(t, output, err)
	return result, err
}

func TestSoundRewritesApplyAndMalformedOnesAreErrors(t *testing.T) {
	r, err := newRewriter(t, replayedPattern())
	plugintest.Check(t, err)
	answers := answersType(t)
	for i, seed := range seeds(t, answers, "rewrites") {
		if result, err := r.run(t, seed); err != nil || !strings.Contains(fmt.Sprint(result.Changes), "replayed") {
			t.Errorf("seed %d: %v, %+v", i, err, result)
		}
	}
	for _, row := range []struct{ old, with, want string }{
		{"results: [6, 12]", "results: 6", "1 results where the call has 2"},
		{"results: [6, 12]", "results: [6, -1]", "no value for one that the model reads"},
		{"results: [6, 12]", "results: [6, 4]", "is being replaced"},
		{"results: [6, 12]", "results: [6, 3]", "in place of"},
		{"inline: 0", "inline: 2", "a subgraph that the root lacks"},
		{"inputs: 9 require", "require", "requires no value"},
	} {
		data := encode(t, strings.Replace(readSeed(t, "rewrites", "markers.txtpb"), row.old, row.with, 1), answers.New().Interface())
		if _, err := r.run(t, data); !strings.Contains(fmt.Sprint(err), row.want) || !strings.Contains(fmt.Sprint(err), "plugin replay") {
			t.Errorf("with %s: got %v, want the plugin's name and %q", row.with, err, row.want)
		}
	}
}

// FuzzPatterns starts the plugins for each pattern, so it is much slower than FuzzReplies.
func FuzzPatterns(f *testing.F) {
	for edits := range uint64(8) {
		f.Add(edits)
	}
	// A fuzzing run may take ten seconds, which is too little to build the plugins in.
	plugintest.Builtins(f)
	plugintest.Program(f, script.Script{})
	replies := seeds(f, answersType(f), "rewrites")
	f.Fuzz(func(t *testing.T, edits uint64) {
		rule := replayedPattern()
		damage(rule, edits)
		r, err := newRewriter(t, rule)
		if err != nil && !strings.Contains(err.Error(), "malformed pattern") {
			t.Fatal(err)
		}
		for i := 0; err == nil && i < len(replies); i++ {
			_, _ = r.run(t, replies[i])
		}
	})
}
