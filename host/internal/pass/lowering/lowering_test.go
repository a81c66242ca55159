package lowering

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

type values = []*program.Value

// builder makes a program whose calls take only tensors.
type builder struct{ program.Graph }

func (b *builder) input(name string, dims ...string) *program.Value {
	var sizes []sym.Expr
	for _, dim := range dims {
		sizes = append(sizes, sym.Parse(dim, nil))
	}
	b.Inputs = append(b.Inputs, &program.Value{Name: name, Recorded: fact.Tensor(dtype.Float32, sizes...)})
	return b.Inputs[len(b.Inputs)-1]
}

func (b *builder) call(op string, inputs ...*program.Value) *program.Value {
	if !strings.Contains(op, ".") {
		op += ".default"
	}
	n := &program.Node{Call: &wire.Call{Op: op}, Inputs: inputs, Outputs: values{{}}, Origin: &graph.Origin{Node: fmt.Sprint("node", len(b.Nodes))}}
	for i := range inputs {
		n.Call.Arguments = append(n.Call.Arguments, tensorArgument(int64(i)))
	}
	b.Nodes = append(b.Nodes, n)
	return n.Outputs[0]
}

// lower gives the operators, with the names of the checks, and then the guards. It gives an error as text.
func lower(t *testing.T, s *registry.Session, o Options, build func(*builder) values) string {
	t.Helper()
	var b builder
	b.Outputs = build(&b)
	for i := range b.Outputs {
		b.OutputNames = append(b.OutputNames, fmt.Sprint("out", i))
	}
	m, guards, err := Run(t.Context(), s, &program.Program{Graph: &b.Graph}, o)
	if err != nil {
		return err.Error()
	}
	var words []string
	for n := range m.Graph.All() {
		if words = append(words, n.Op); n.Pinned {
			words[len(words)-1] = "<" + n.Name + ">"
		} else if alpha := n.Attr("alpha"); alpha != nil {
			words[len(words)-1] += fmt.Sprint(alpha.GetF())
		}
	}
	return strings.Join(words, " ") + " " + fmt.Sprint(guards)
}

func session(t *testing.T, forbidden ...string) *registry.Session {
	return registrytest.Session(t, registrytest.Setup{Forbidden: forbidden, Samples: []string{
		"test::counted", "test::batched", "test::outer", "test::ping", "test::pong", "test::late", "test::relies_on_late",
		"test::invalid", "test::panicking", "aten::relu",
	}})
}

// applied is a program that applies operators in turn to one input.
func applied(dim string, ops ...string) func(*builder) values {
	return func(b *builder) values {
		x := b.input("x", dim, "3")
		for _, op := range ops {
			x = b.call(op, x)
		}
		return values{x}
	}
}

func wantParts(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func TestNestedAndRepeatedCalls(t *testing.T) {
	s := session(t)
	for want, build := range map[string]func(*builder) values{
		"Relu Neg Identity []":                 applied("B", "aten::relu"), // the override reaches the rule that it overrides
		"Elu1 Elu1 Elu1 ReduceSum Identity []": applied("B", "test::counted", "test::counted", "test::counted", "aten::sum"),
	} {
		if got := lower(t, s, Options{Opset: 18}, build); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestARulesGuardIsChecked(t *testing.T) {
	s, o := session(t), Options{Opset: 18}
	// The check comes first, and the input is multiplied by its result.
	got := lower(t, s, o, applied("B", "test::outer", "test::batched"))
	if wantParts(t, got, "<guard: B != 1> Cast Mul Neg Neg Identity [B != 1]"); strings.Count(got, "<") != 1 {
		t.Errorf("the guard is checked twice: %s", got)
	}
	if got := lower(t, s, o, applied("2", "test::outer")); got != "Neg Identity []" {
		t.Errorf("a guard that is proven: got %s", got)
	}
	wantParts(t, lower(t, s, o, applied("1", "test::outer")), "capture the program at those sizes")
	if got := lower(t, s, Options{Opset: 18, Unchecked: true}, applied("B", "test::outer")); got != "Neg Identity [B != 1]" {
		t.Errorf("unchecked: got %s", got)
	}
}

func TestAGuardOnDataIsCheckedWhereTheSizeIsKnown(t *testing.T) {
	got := lower(t, session(t), Options{Opset: 18}, applied("B", "aten::nonzero", "test::batched"))
	wantParts(t, got, "<guard: size != 1> Mul Identity []")
	if strings.Index(got, "NonZero") > strings.Index(got, "<") {
		t.Errorf("the check comes before the size: %s", got)
	}
}

func TestAxesWithOneDimAreTiedByANodeOrAGuard(t *testing.T) {
	s := session(t)
	for _, c := range []struct {
		name, want string
		build      func(b *builder, x, y *program.Value) values
	}{
		{"a node reads both", "[]", func(b *builder, x, y *program.Value) values {
			return values{b.call("aten::add.Tensor", b.call("aten::abs", x), y)}
		}},
		{"no node does", "[y.shape[0] == B]", func(b *builder, x, y *program.Value) values {
			return values{b.call("aten::abs", x), b.call("aten::abs", y)}
		}},
		{"the dim is summed away first", "[y.shape[0] == B]", func(b *builder, x, y *program.Value) values {
			return values{b.call("aten::add.Tensor", x, b.call("aten::sum", y))}
		}},
		{"a third input stands apart", "[z.shape[0] == 2*B]", func(b *builder, x, y *program.Value) values {
			return values{b.call("aten::add.Tensor", x, y), b.input("z", "2*B")}
		}},
	} {
		got := lower(t, s, Options{Opset: 18}, func(b *builder) values { return c.build(b, b.input("x", "B"), b.input("y", "B")) })
		got = strings.ReplaceAll(got, `"`, "")
		if !strings.HasSuffix(got, " "+c.want) || strings.Contains(got, "<guard") != (c.want != "[]") {
			t.Errorf("%s: got %s, want the guards %s", c.name, got, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	s := session(t)
	for op, want := range map[string][]string{
		"test::absent":         {"cannot export test::absent at opset 13 (1 node)", "no plugin has a rule", "no later opset would work"},
		"test::relies_on_late": {"through test::late: HardSwish first appears in opset 14", "--opset 14"},
		"test::ping":           {"through test::pong: through test::ping: the rules call each other in a cycle"},
		"test::invalid":        {"it is upside down", "the node is node0"},
		"test::panicking":      {"in plugin sample is at fault", "told to panic", "report this to the author"},
	} {
		wantParts(t, lower(t, s, Options{Opset: 13}, applied("B", op)), want...)
	}
	// One report covers every operator.
	wantParts(t, lower(t, s, Options{Opset: 13}, func(b *builder) values {
		x := b.input("x", "B")
		return values{b.call("test::absent", x), b.call("test::late", x), b.call("test::absent", x)}
	}), "test::absent at opset 13 (2 nodes)", "test::late at opset 13 (1 node)")
}

func TestACallKnowsHowItsResultsAreUsed(t *testing.T) {
	var b builder
	x := b.input("x", "B")
	b.call("aten::abs", x)
	b.Outputs = values{b.call("aten::neg", b.call("aten::sum", x)), b.call("aten::sum", b.call("aten::neg", x))}
	describeUses(&b.Graph, true)
	var got []string
	for _, n := range b.Nodes {
		got = append(got, fmt.Sprint(n.Call.GetUnused(), n.Call.GetReturned()))
	}
	if want := []string{"[0] []", "[] [0]", "[] [0]", "[] []", "[] [0]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
