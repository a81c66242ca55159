package unmutate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

func newPass() *pass {
	return &pass{operators: map[string]*operator{
		"pure":    {},
		"unknown": {opaque: true},
		"view":    {view: &registry.Rule{Rule: &wire.Rule{}}},
		"split":   {view: &registry.Rule{Rule: &wire.Rule{Disjoint: true}}},
		"write":   {writer: &registry.Rule{Rule: &wire.Rule{Writes: []string{"self"}, ReturnsWritten: true}}},
	}}
}

func call(op string, in *program.Value, outputs ...*program.Value) *program.Node {
	self := &wire.Argument{Name: "self", Kind: wire.ArgumentKind_ARGUMENT_KIND_TENSOR}
	return &program.Node{Call: &wire.Call{Op: op, Arguments: []*wire.Argument{self}}, Inputs: []*program.Value{in}, Outputs: outputs}
}

// run takes lines "result operator input" after the input x, and lists the operators left.
// The numbers that come out are checked against PyTorch in tests/test_mutation.py.
func run(t *testing.T, lines []string, outputs ...string) []string {
	u := newPass()
	values := map[string]*program.Value{"x": {Name: "x"}}
	g := &program.Graph{Inputs: []*program.Value{values["x"]}}
	for _, line := range lines {
		words := strings.Fields(line)
		in := values[words[2]]
		values[words[0]] = &program.Value{Name: words[0]}
		g.Nodes = append(g.Nodes, call(words[1], in, values[words[0]]))
	}
	for _, name := range outputs {
		g.Outputs = append(g.Outputs, values[name])
	}
	updates, err := u.graph(t.Context(), g)
	if err != nil {
		t.Fatal(err)
	}
	if made := len(g.Nodes); made > 3*len(lines) {
		t.Fatalf("%d nodes became %d", len(lines), made)
	}
	for _, update := range updates {
		g.Outputs = append(g.Outputs, update.final)
	}
	u.prune(g)
	var ops []string
	for _, n := range g.Nodes {
		if ops = append(ops, n.Call.GetOp()); n.WriteBack {
			ops[len(ops)-1] = "back"
		}
	}
	return ops
}

func TestRewrite(t *testing.T) {
	for _, c := range []struct{ program, outputs, want string }{
		{"a pure x; b pure a; c unknown x", "a", "pure unknown"},
		{"a pure x; v view a; w write v", "w", "pure view write"},
		{"a pure x; v view a; w write v", "a", "pure view write back"},
		{"a pure x; v view a; w write v; w write w", "a v", "pure view write write back"},
		{"a pure x; v view a; w write a", "v", "pure write view"},
		{"a pure x; v view a; u view a; w write v", "u", "pure view write back view"},
		{"a pure x; v view a; p pure v; w write a", "p", "pure view pure"},
		{"v view x; u view v; w write u", "", "view view write back back"},
	} {
		if got := strings.Join(run(t, strings.Split(c.program, ";"), strings.Fields(c.outputs)...), " "); got != c.want {
			t.Errorf("%s, returning %s: got %s, want %s", c.program, c.outputs, got, c.want)
		}
	}
}

func TestAChainOfViewsAndWritesStaysLinear(t *testing.T) {
	const depth = 20_000
	lines := []string{"v0 pure x"}
	for i := range depth {
		lines = append(lines, fmt.Sprintf("v%d view v%d", i+1, i), fmt.Sprintf("w write v%d", i+1))
	}
	ops := run(t, lines, "v0")
	if backs := len(ops) - slices.Index(ops, "back"); backs != depth {
		t.Errorf("%d write-backs, want %d", backs, depth)
	}
}

func TestWritesToAllPartsOfASplitStayLinear(t *testing.T) {
	const count = 1000
	x, parts := &program.Value{}, make([]*program.Value, count)
	g := &program.Graph{Inputs: []*program.Value{x}, Nodes: []*program.Node{call("split", x, parts...)}}
	for i := range parts {
		parts[i] = &program.Value{}
		g.Nodes = append(g.Nodes, call("write", parts[i], &program.Value{}))
	}
	if _, err := newPass().graph(t.Context(), g); err != nil {
		t.Fatal(err)
	}
	results := 0
	for _, n := range g.Nodes {
		results += len(n.Outputs)
	}
	if results != 3*count {
		t.Errorf("%d results, want a view, a write and a write-back for each of %d parts", results, count)
	}
}

func TestOverlaps(t *testing.T) {
	for _, c := range []struct {
		sizes, strides []int64
		want           bool
	}{
		{[]int64{3, 4}, []int64{0, 1}, true},
		{[]int64{1, 4}, []int64{0, 1}, false},
		{[]int64{3, 3}, []int64{2, 1}, true},
		{[]int64{3, 3}, []int64{5, 2}, false},
	} {
		if got := overlaps(&wire.Layout{Recorded: true, Sizes: c.sizes, Strides: c.strides}); got != c.want {
			t.Errorf("sizes %v, strides %v: got %v", c.sizes, c.strides, got)
		}
	}
}
