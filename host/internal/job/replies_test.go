package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/format/onnxio"
	"github.com/opdock/opdock/host/internal/format/publish"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/job/annotate"
	"github.com/opdock/opdock/host/internal/job/export"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// customModel has a node whose shape rule is replayed, and built-in ones that read its results.
const customModel = `ir_version: 8 opset_import {version: 18} opset_import {domain: "test" version: 1}
graph {
  name: "main"
  input {name: "x" type {tensor_type {elem_type: 1 shape {dim {dim_param: "B"} dim {dim_value: 3}}}}}
  node {op_type: "Custom" domain: "test" input: "x" output: ["a", "b"] attribute {name: "body" type: GRAPH g {
    name: "body" input {name: "i"} node {op_type: "Identity" input: "i" output: "o"} output {name: "o"}
  }}}
  node {op_type: "Add" input: ["a", "a"] output: "c"}
  node {op_type: "Identity" input: "b" output: "d"}
  output {name: "c"} output {name: "d"}
}`

// A replayer runs both jobs, without their recovery from panics, on a plugin that gives set answers.
type replayer struct {
	registry *registry.Registry
	dir      string
}

func newReplayer(tb testing.TB) replayer {
	c, dir := config.Default(), tb.TempDir()
	c.BuiltinDir, c.PluginDirs = plugintest.Builtins(tb), []string{dir}
	plugintest.Install(tb, filepath.Join(dir, "replay"), script.Script{Raw: true, Rules: []script.Rule{{Op: "test::op"}, {Op: "test::Custom", Shape: true}}})
	plugintest.Check(tb, os.WriteFile(filepath.Join(dir, "in.onnx"), encode(tb, customModel, &onnx.ModelProto{}), 0o600))
	reg := registry.Start(tb.Context(), c, registry.Options{})
	tb.Cleanup(reg.Close)
	plugintest.Check(tb, reg.Ready())
	return replayer{reg, dir}
}

func encode(tb testing.TB, text string, m proto.Message) []byte {
	plugintest.Check(tb, prototext.Unmarshal([]byte(text), m))
	data, err := proto.Marshal(m)
	plugintest.Check(tb, err)
	return data
}

// answersType is wire.Answers as plugin.proto has it, with facts as messages and not as bytes.
func answersType(tb testing.TB) protoreflect.MessageType {
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{ImportPaths: []string{filepath.Join(plugintest.Root(tb), "sdk")}}}
	files, err := compiler.Compile(tb.Context(), "wire/plugin.proto")
	plugintest.Check(tb, err)
	return dynamicpb.NewMessageType(files[0].Messages().ByName("Answers"))
}

// run returns the errors of the jobs that the answers are for. It fails the test on a panic or a corrupt model.
func (r replayer) run(t *testing.T, data []byte) (failures error) {
	answers := new(wire.Answers)
	if err := proto.Unmarshal(data, answers); err != nil {
		return err
	}
	s := r.registry.Session(registry.Settings{"replay": {"Answers": data}})
	defer s.Close()
	defer func() {
		if cause := recover(); cause != nil || t.Failed() {
			t.Log(prototext.Format(answers))
			if cause != nil {
				panic(cause)
			}
		}
	}()
	output := filepath.Join(r.dir, "out.onnx")
	if slices.ContainsFunc(answers.GetAnswers(), func(a *wire.Answer) bool { return a.GetLower() != nil }) {
		m, _, err := export.Lower(t.Context(), s, oneCall(), nil, lowering.Options{Opset: 18, Strict: true})
		if err == nil {
			out, beginErr := publish.Begin(publish.Target{Path: output})
			plugintest.Check(t, beginErr)
			defer out.Close()
			_, err = onnxio.Write(t.Context(), m, out, onnxio.Options{})
		}
		judge(t, output, err)
		failures = errors.Join(failures, err)
	}
	if slices.ContainsFunc(answers.GetAnswers(), func(a *wire.Answer) bool { return a.GetInfer() != nil }) {
		_, err := annotate.Run(t.Context(), s, annotate.Options{Input: filepath.Join(r.dir, "in.onnx"), Output: output})
		judge(t, output, err)
		failures = errors.Join(failures, err)
	}
	return failures
}

// judge fails the test unless a job has written a sound model, or has failed through no fault of the host's.
func judge(t *testing.T, output string, err error) {
	if err == nil {
		checkModel(t, output)
	} else if text := err.Error(); strings.Contains(text, "internal error") || strings.Contains(text, "bug in opdock") {
		t.Error(err)
	}
}

func oneCall() *program.Program {
	recorded := fact.Tensor(dtype.Float32, sym.Var("B"), sym.Int(3))
	x, y := []*program.Value{{Name: "x", Recorded: recorded}}, []*program.Value{{Recorded: recorded}}
	node := &program.Node{Call: &wire.Call{Op: "test::op.default"}, Inputs: x, Outputs: y, Origin: &graph.Origin{Node: "op"}}
	return &program.Program{Graph: &program.Graph{Inputs: x, Nodes: []*program.Node{node}, Outputs: y, OutputNames: []string{"y"}}}
}

func readSeed(tb testing.TB, folder, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", folder, name))
	plugintest.Check(tb, err)
	return string(text)
}

func seeds(tb testing.TB, answers protoreflect.MessageType, folder string) (encoded [][]byte) {
	files, err := os.ReadDir(filepath.Join("testdata", folder))
	plugintest.Check(tb, err)
	for _, file := range files {
		encoded = append(encoded, encode(tb, readSeed(tb, folder, file.Name()), answers.New().Interface()))
	}
	return encoded
}

// FuzzReplies changes answers field by field too, since most changes to their bytes do not decode.
func FuzzReplies(f *testing.F) {
	answers := answersType(f)
	for _, folder := range []string{"replies", "rewrites"} {
		for _, seed := range seeds(f, answers, folder) {
			for edits := range uint64(24) {
				f.Add(seed, edits, folder == "rewrites")
			}
		}
	}
	r := newReplayer(f)
	rewriting, err := newRewriter(f, replayedPattern())
	plugintest.Check(f, err)
	f.Fuzz(func(t *testing.T, data []byte, edits uint64, rewrite bool) {
		if m := answers.New().Interface(); proto.Unmarshal(data, m) == nil {
			damage(m, edits)
			data, _ = proto.MarshalOptions{Deterministic: true}.Marshal(m) // what cannot be encoded is not tried
		}
		if !rewrite {
			_ = r.run(t, data)
		} else if proto.Unmarshal(data, new(wire.Answers)) == nil {
			_, _ = rewriting.run(t, data)
		}
	})
}

func TestSoundRepliesPassAndMalformedOnesAreErrors(t *testing.T) {
	r, answers := newReplayer(t), answersType(t)
	for i, seed := range seeds(t, answers, "replies") {
		if err := r.run(t, seed); err != nil {
			t.Errorf("seed %d: %v", i, err)
		}
	}
	for _, row := range []struct{ seed, old, with, want string }{
		{"arithmetic", "results: 5", "results: 6", "value 6, which is undefined"},
		{"arithmetic", "dims: [3, 3]", "dims: [3, 3" + strings.Repeat(", 1", 63) + "]", "above the limit of 64"},
		{"arithmetic", "outputs: 1 node", "outputs: 2000000000 node", "more than 1048576 values"},
		{"custom", `s: "a"`, `s: "a" i: 1`, "does not hold what its type"},
		{"custom", `s: "a"`, `s: "a" ref_attr_name: "r"`, "does not hold what its type"},
		{"custom", "tensors {data_type: 1", "tensors {dims: 2 data_type: 1", "does not hold what its type"},
		{"movement", "dims: 1 float_data: 2", "dims: 0", "must have one"},
		{"branches", `"else_branch"`, `"then_branch"`, "given twice"},
		{"sizes", "results: 1}", "results: 2000000000}", "a call with 2000000000 results"},
		{"containers", "elem {kind: FACT_KIND_TENSOR type: 1", "elem {kind: FACT_KIND_TENSOR type: 60", "type 60"},
		{"containers", "outputs: [1, 2]", "outputs: [1, 3]", "names fact 3"},
		{"containers", "outputs: [1, 2]", "outputs: 1", "1 facts for 2 outputs"},
		{"containers", "nodes: 1", "nodes: -1", "for -1 nodes"},
		{"loop", `steps {inputs: 3 outputs: 1 node {op_type: "If"`, `steps {inputs: [3, 4] close {}} steps {inputs: 0 outputs: 1 node {op_type: "If"`, "lies in one that has ended"},
	} {
		data := encode(t, strings.Replace(readSeed(t, "replies", row.seed+".txtpb"), row.old, row.with, 1), answers.New().Interface())
		if got := fmt.Sprint(r.run(t, data)); !strings.Contains(got, row.want) || !strings.Contains(got, "replay") {
			t.Errorf("with %s: got %s, want the plugin's name and %q", row.with, got, row.want)
		}
	}
}
