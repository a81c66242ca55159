package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/sdk/onnx"
)

// These tests hold what version 0.1.0 promised. Do not change their inputs to make them pass.

// firstRelease is the commit of version 0.1.0.
const firstRelease = "a0ce087"

func (s *site) released(name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", "released", name))
	s.check(err)
	return data
}

func (s *site) model(name string) *onnx.ModelProto {
	model := &onnx.ModelProto{}
	s.check(proto.Unmarshal(s.read(name), model))
	return model
}

func operatorsOf(model *onnx.ModelProto) (text string) {
	for _, n := range model.GetGraph().GetNode() {
		text += n.GetOpType() + " "
	}
	return text
}

func TestConfiguration1(t *testing.T) {
	s := newSite(t)
	s.write("opdock.toml", string(s.released("configuration1.toml")))
	d := s.serve()
	if result, err := d.export(t.Context(), "out.onnx"); err != nil || result.Opset != 13 || d.plugin("contrib").State != "disabled" {
		t.Errorf("got %+v, error %v, status %+v", result, err, d.status())
	}
}

func TestTracedFile1(t *testing.T) {
	s := newSite(t)
	traced := &onnx.ModelProto{}
	s.check(prototext.Unmarshal(s.released("traced1.txtpb"), traced))
	data, err := proto.Marshal(traced)
	s.check(err)
	s.write("traced.onnx", string(data))
	s.write("traced.onnx.data", "0123456789abcdef")
	stdout, _ := s.run(0, "export", "traced.onnx", "-o", "out.onnx", "--json")
	s.wantText(stdout, `"name": "out"`, "f32[batch,4]")
	s.wantText(operatorsOf(s.model("out.onnx")), "Mul", "Add") // the write reaches the output only through the view
	s.wantText(string(s.read("out.onnx")), "0123456789abcdef", "/scale/Mul")
}

func (s *site) tool(dir, name string, args ...string) {
	s.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		s.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
}

// The plugin that "opdock plugin new" wrote in 0.1.0 is built with the SDK of then, and with that of now.
func TestPluginsWrittenForProtocol1(t *testing.T) {
	root, s := plugintest.Root(t), newSite(t)
	if exec.Command("git", "-C", root, "cat-file", "-e", firstRelease).Run() != nil {
		t.Skip("this checkout lacks the history of the first release")
	}
	const template = "host/internal/scaffold/template/"
	s.tool(root, "git", "archive", "--prefix=old/", "-o", s.path("old.tar"), firstRelease, "go.mod", "go.sum", "sdk", template)
	s.tool(s.dir, "tar", "-xf", "old.tar")
	s.check(os.Mkdir(s.path("acme"), 0o755))
	for _, name := range []string{"main.go", "swish.go"} {
		s.write("acme/"+name, strings.NewReplacer("NAMESPACE", "acme", "NAME", "acme").Replace(string(s.read("old/"+template+name+".txt"))))
	}
	s.write("acme/go.mod", string(s.read("old/go.mod")))
	s.write("acme/go.sum", string(s.read("old/go.sum")))
	const module = "github.com/opdock/opdock"
	for _, sdk := range []string{s.path("old"), root} {
		s.tool(s.path("acme"), "go", "mod", "edit", "-module=example.com/acme", "-require="+module+"@v0.0.0", "-replace="+module+"="+sdk)
		s.tool(s.path("acme"), "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", s.path("plugins/acme"))
		s.run(0, "plugin", "check", s.path("plugins/acme"))
		stdout, _ := s.run(0, "plugin", "try", "acme::swish(x: f32[B,8], beta=1.5)")
		s.wantText(stdout, "Sigmoid", "output: f32[B,8]")
		stdout, _ = s.run(0, "plugin", "try", "--set", "acme.fuse=true", "acme::swish(x: f32[B,8])")
		s.wantText(stdout, "output: f32[B,8] = com.acme::Swish")
	}
}
