package infer

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/app/config"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

func session(t *testing.T, extra ...script.Script) *registry.Session {
	return sessionWith(t, nil, extra...)
}

// replaying has a rule for x::Bad that gives this answer to every question.
func replaying(t *testing.T, a *wire.InferAnswer) *registry.Session {
	answers, err := proto.Marshal(&wire.Answers{Answers: []*wire.Answer{{Kind: &wire.Answer_Infer{Infer: a}}}})
	plugintest.Check(t, err)
	return sessionWith(t, registry.Settings{"faulty": {"Answers": answers}}, script.Script{Raw: true, Rules: []script.Rule{{Op: "x::Bad", Shape: true}}})
}

func sessionWith(t *testing.T, settings registry.Settings, extra ...script.Script) *registry.Session {
	c, dir := config.Default(), t.TempDir()
	c.BuiltinDir, c.PluginDirs = plugintest.Builtins(t), []string{dir}
	for _, s := range extra {
		plugintest.Install(t, filepath.Join(dir, "faulty"), s)
	}
	r := registry.Start(t.Context(), c, registry.Options{})
	t.Cleanup(r.Close)
	s := r.Session(settings)
	t.Cleanup(s.Close)
	return s
}

// list builds nodes of one output each.
type list []*graph.Node

func (l *list) add(op string, inputs ...*graph.Value) *graph.Value {
	n := &graph.Node{Name: "n" + strconv.Itoa(len(*l)), Op: op, Inputs: inputs, Outputs: []*graph.Value{{}}}
	if domain, name, ok := strings.Cut(op, "::"); ok {
		n.Domain, n.Op = domain, name
	}
	if op == "Concat" {
		n.Attrs = append(n.Attrs, onnx.Attr("axis", -1))
	}
	*l = append(*l, n)
	return n.Outputs[0]
}

func (l list) lower(t *testing.T, e *Engine) error {
	return e.Lowered(t.Context(), l, func(string) int { return 20 }, "?", 1)
}

func input(width int64) *graph.Value {
	return &graph.Value{Fact: fact.Tensor(dtype.Float32, sym.Var("B"), sym.Int(width))}
}

func TestFactsDoNotDependOnTheMemo(t *testing.T) {
	s := session(t)
	infer := func(e *Engine) (keys []string) {
		var l list
		x := input(3)
		for range maxRegion {
			x = l.add("Gelu", l.add("Relu", x))
			found := l.add("NonZero", x)
			l.add("Concat", found, found)
		}
		if err := l.lower(t, e); err != nil {
			t.Error(err)
		}
		for _, n := range l {
			keys = append(keys, string(wire.EncodeFact(n.Outputs[0].Fact)))
		}
		return keys
	}
	want := infer(New(s, Options{}))
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(want)))); distinct != 1+2*maxRegion {
		t.Errorf("got %d distinct facts; each NonZero must have a dim of its own", distinct)
	}
	shared := New(s, Options{})
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if !slices.Equal(infer(shared), want) {
				t.Error("a shared engine gave other facts")
			}
		})
	}
	group.Wait()
}

func TestDeclaredFactsReachLaterNodes(t *testing.T) {
	var l list
	found := l.add("NonZero", l.add("Relu", input(3)))
	found.Declared = fact.Tensor(dtype.Int64, sym.Unknown(), sym.Var("u0"))
	joined := l.add("Concat", found, found)
	bare, claimed := l.add("x::Unruled", joined), l.add("x::Unruled", joined)
	claimed.Declared = fact.Tensor(dtype.Bool, sym.Unknown(), sym.Int(2))
	plugintest.Check(t, l.lower(t, New(session(t), Options{})))
	if got := fmt.Sprint(joined.Fact, bare.Fact, claimed.Fact); got != "i64[2,2*u0] ? bool[?,2]" || !claimed.Fact.Dims[0].HasFresh() {
		t.Errorf("got %s", got)
	}
}

func TestLoweredTakesSubgraphsAsTheyAre(t *testing.T) {
	var l list
	out := l.add("If", &graph.Value{Fact: fact.Tensor(dtype.Bool)})
	for _, name := range []string{"then_branch", "else_branch"} {
		var body list
		result := body.add("x::Unruled")
		result.Fact = input(7).Fact
		l[0].Subgraphs = append(l[0].Subgraphs, graph.Subgraph{Attr: name, Graph: &graph.Graph{Nodes: body, Outputs: []*graph.Value{result}}})
	}
	plugintest.Check(t, l.lower(t, New(session(t), Options{})))
	if got := out.Fact.String(); got != "f32[B,7]" {
		t.Errorf("got %s", got)
	}
}

func TestTheFirstConflictIsReported(t *testing.T) {
	var l list
	x := l.add("Gelu", l.add("Relu", input(3)))
	l.add("Add", x, input(4))
	l.add("Add", input(5), input(6)) // this one is in the first region
	conflict, ok := errors.AsType[*ConflictError](l.lower(t, New(session(t), Options{})))
	if !ok || conflict.Node != l[2] || !strings.Contains(conflict.Error(), "f32[B,3], f32[B,4]") {
		t.Errorf("got %v", conflict)
	}
}

func TestAFaultNamesPluginRuleAndNode(t *testing.T) {
	for name, s := range map[string]script.Script{
		"crash":     {Rules: []script.Rule{{Op: "x::Good", Shape: true}, {Op: "x::Bad", Shape: true, Do: "crash"}}},
		"panic":     {Rules: []script.Rule{{Op: "x::Good", Shape: true}, {Op: "x::Bad", Shape: true, Do: "panic"}}},
		"malformed": {Rules: []script.Rule{{Op: "x::Bad", Shape: true}}, Raw: true},
	} {
		t.Run(name, func(t *testing.T) {
			var l list
			l.add("x::Good", l.add("x::Bad", l.add("x::Good", input(3))))
			err := l.lower(t, New(session(t, s), Options{}))
			if fault, ok := errors.AsType[*RuleError](err); !ok || fault.Node != l[1] || fault.Rule.Op != "x::Bad" || fault.Rule.Plugin != "faulty" {
				t.Errorf("got %v", err)
			}
		})
	}
}

// One fact too many would give each later node the fact of the node before it.
func TestAnAnswerHasOneFactForEachOutput(t *testing.T) {
	for name, a := range map[string]*wire.InferAnswer{
		"too many": {Nodes: 2, Outputs: []int32{0, 0, 1}},
		"too few":  {Nodes: 2, Outputs: []int32{1}},
	} {
		t.Run(name, func(t *testing.T) {
			var l list
			l.add("x::Bad", input(3))
			l.add("x::Bad", input(4))
			err := l.lower(t, New(replaying(t, a), Options{}))
			if fault, ok := errors.AsType[*RuleError](err); !ok || fault.Node != l[0] {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAMalformedFactCountsOnlyWhenTheWalkGetsThere(t *testing.T) {
	var l list
	l.add("x::Bad", input(3))
	l.add("Add", input(3), input(4))
	l.add("x::Bad", input(5))
	err := l.lower(t, New(replaying(t, &wire.InferAnswer{Nodes: 2, Outputs: []int32{0, 9}}), Options{}))
	if conflict, ok := errors.AsType[*ConflictError](err); !ok || conflict.Node != l[1] {
		t.Errorf("got %v", err)
	}
}

func TestLargeAttributesDoNotAddUpInARegion(t *testing.T) {
	var l list
	for i := range 8 {
		l.add("Relu", input(3))
		l[i].Attrs = append(l[i].Attrs, onnx.Attr("table", strings.Repeat(strconv.Itoa(i), maxForms/4)))
	}
	e := New(session(t), Options{})
	plugintest.Check(t, l.lower(t, e))
	if got := l[7].Outputs[0].Fact.String(); got != "f32[B,3]" || e.questions != 3 {
		t.Errorf("got %s from %d questions, and three nodes fit in one", got, e.questions)
	}
}
