package inline

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registrytest"
)

// chain makes a graph of operators that each read the result of the one before. One named "If X" has X in a subgraph.
func chain(in *graph.Value, ops ...string) *graph.Graph {
	g := &graph.Graph{Inputs: []*graph.Value{in}}
	for i, op := range ops {
		n := &graph.Node{Name: fmt.Sprint("n", i), Op: op, Inputs: []*graph.Value{in}, Outputs: []*graph.Value{{Name: fmt.Sprint("v", i)}}}
		if owner, inner, nested := strings.Cut(op, " "); nested {
			n.Op, n.Subgraphs = owner, []graph.Subgraph{{Graph: chain(in, inner)}}
			n.Subgraphs[0].Graph.Inputs = nil
		}
		g.Nodes, in = append(g.Nodes, n), n.Outputs[0]
	}
	g.Outputs = []*graph.Value{in}
	return g
}

func body(n *graph.Node) (*graph.Model, error) {
	ops, isFunction := map[string][]string{
		"Twice": {"Neg", "Neg"}, "Outer": {"Twice"}, "Branching": {"If Neg"}, "Empty": {}, "Older": {"Neg"}, "Vendor": {"Neg"}, "Relu": {"Neg"},
	}[n.Op]
	if n.Op == "Broken" {
		return nil, errors.New("it is broken")
	} else if !isFunction {
		return nil, nil
	}
	opsets := map[string]map[string]int{"Older": {"": 11}, "Vendor": {"com.acme": 2}}[n.Op]
	return &graph.Model{Graph: chain(&graph.Value{Name: "formal"}, ops...), Opsets: opsets}, nil
}

func TestCalls(t *testing.T) {
	s := registrytest.Session(t, registrytest.Setup{})
	for op, want := range map[string]string{
		"Twice":     "1 n0/v0=Neg(x) n0/v1=Neg(n0/v0) v0=Identity(n0/v1)",
		"Outer":     "2 n0/n0/v0=Neg(x) n0/n0/v1=Neg(n0/n0/v0) n0/v0=Identity(n0/n0/v1) v0=Identity(n0/v0)",
		"Branching": "1 n0/v0=If(x) n0/v0=Neg(x) v0=Identity(n0/v0)",
		"Empty":     "1 v0=Identity(x)",
		"If Empty":  "1 v0=If(x) v0=Identity(x)",
		"Vendor":    "1 n0/v0=Neg(x) v0=Identity(n0/v0) com.acme@2",
		"Older":     "0 v0=Older(x)",
		"Relu":      "0 v0=Relu(x)",
		"Twice Neg": "0 v0=Twice(x) v0=Neg(x)",
		"If Broken": "it is broken",
	} {
		m := &graph.Model{Graph: chain(&graph.Value{Name: "x"}, op), Opsets: map[string]int{"": 18}}
		calls, err := Run(s, m, body)
		got := fmt.Sprint(calls)
		for n := range m.Graph.All() {
			got += fmt.Sprintf(" %s=%s(%s)", n.Outputs[0].Name, n.Op, n.Inputs[0].Name)
		}
		if version, imported := m.Opsets["com.acme"]; imported {
			got += fmt.Sprint(" com.acme@", version)
		}
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", op, got, want)
		}
	}
}
