// Package unmutate makes a program functional. It knows no operator: rules declare what an operator writes to,
// which results are views, and how a write goes back through a view.
package unmutate

import (
	"context"
	"slices"
	"strings"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/wire"
)

// operator is what the rules declare about one.
type operator struct {
	writer *registry.Rule // nil if it writes nothing
	view   *registry.Rule
	// opaque marks one whose effects are not declared. It is kept for lowering to report.
	opaque bool
}

type pass struct {
	session   *registry.Session
	opset     int
	operators map[string]*operator
	guards    *program.Guards
}

// Run gives every write a new value and points later reads at it, then drops the nodes that nothing needs.
// The final value of an input that is written to becomes an output. That of a weight goes by the program's StateMode.
func Run(ctx context.Context, s *registry.Session, p *program.Program, opset int) error {
	u := &pass{session: s, opset: opset, operators: map[string]*operator{}, guards: &p.Guards}
	// The new values of the weights are read when the program ends, as its results are.
	g, results := p.Graph, len(p.Graph.Outputs)
	for _, w := range p.Writes {
		g.Outputs = append(g.Outputs, w.Final)
	}
	updates, err := u.graph(ctx, g)
	if err != nil {
		return err
	}
	for i, final := range g.Outputs[results:] {
		updates = append(updates, update{p.Writes[i].Weight, final, nil})
	}
	g.Outputs = g.Outputs[:results]
	for _, update := range updates {
		if update.input.Data != nil {
			err = p.KeepState(program.Write{Weight: update.input, Final: update.final, Origin: update.origin})
		} else {
			err = p.AddUpdate(update.input, update.final)
		}
		if err != nil {
			return err
		}
	}
	u.prune(p.Graph)
	return p.CheckOutputNames()
}

func (u *pass) learn(op string) (*operator, error) {
	if known := u.operators[op]; known != nil {
		return known, nil
	}
	rules, err := u.session.Lowering(op, onnx.LatestOpset)
	if err != nil {
		return nil, err
	}
	o := &operator{opaque: len(rules) == 0}
	if o.view, err = u.session.View(op); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(rules, func(r *registry.Rule) bool { return len(r.GetWrites()) > 0 }); i >= 0 {
		o.writer, o.view = rules[i], nil
	} else if signature := schema.Torch(op); signature != nil && o.view == nil {
		o.opaque = o.opaque || slices.ContainsFunc(signature.Args, func(a schema.Arg) bool { return a.Written })
	}
	u.operators[op] = o
	return o, nil
}

func (u *pass) operator(n *program.Node) *operator { return u.operators[n.Call.GetOp()] }

// graph makes g and its subgraphs functional, and returns the inputs and then the weights that it writes to.
func (u *pass) graph(ctx context.Context, g *program.Graph) ([]update, error) {
	writes := false
	for _, n := range g.Nodes {
		o, err := u.learn(n.Call.GetOp())
		if err != nil {
			return nil, err
		}
		writes = writes || o.writer != nil
		for _, sub := range n.Graphs {
			updates, err := u.graph(ctx, sub)
			if err != nil {
				return nil, err
			}
			if len(updates) > 0 {
				return nil, unfollowed(n).Detailf("its subgraph writes to a tensor that comes from outside").
					Tryf("clone the tensor in the subgraph, and return its new value")
			}
		}
	}
	if !writes {
		return nil, nil
	}
	views, err := u.views(ctx, g)
	if err != nil {
		return nil, err
	}
	return u.rewrite(g, views)
}

func unfollowed(n *program.Node) *diag.Diagnostic {
	d := diag.Errorf("cannot follow a write through %s", strings.TrimSuffix(n.Call.GetOp(), ".default"))
	if n.Origin != nil {
		d.Detailf("%s", n.Origin)
	}
	return d.Tryf("clone() the tensor before writing to it, or use operators that do not work in place")
}

// written lists the tensors that a node writes to, in the order in which its rule gives their new values.
func (u *pass) written(n *program.Node) []*program.Value {
	rule := u.operator(n).writer
	if rule == nil {
		return nil
	}
	var values []*program.Value
	for _, name := range rule.GetWrites() {
		for _, a := range n.Call.GetArguments() {
			if a.GetName() != name {
				continue
			}
			for _, item := range append([]*wire.Argument{a}, a.GetItems()...) {
				if item.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_TENSOR {
					values = append(values, n.Inputs[item.GetInt()])
				}
			}
		}
	}
	return values
}

// viewed gives the index of the input that a result of a view operator views, or -1.
func viewed(n *program.Node, result int) int {
	for _, a := range n.Call.GetArguments() {
		if items := a.GetItems(); result < len(items) {
			a = items[result]
		}
		if a.GetKind() == wire.ArgumentKind_ARGUMENT_KIND_TENSOR {
			return int(a.GetInt())
		}
	}
	return -1
}

// prune drops the nodes whose results nothing needs, and reports whether an opaque one is left.
func (u *pass) prune(g *program.Graph) (opaque bool) {
	read := make(map[*program.Value]bool, len(g.Nodes))
	markRead := func(values []*program.Value) {
		for _, v := range values {
			read[v] = v != nil
		}
	}
	markRead(g.Outputs)
	kept := len(g.Nodes)
	for _, n := range slices.Backward(g.Nodes) {
		keep := u.operator(n).opaque
		for _, sub := range n.Graphs {
			keep = u.prune(sub) || keep
		}
		opaque = opaque || keep
		if !keep && !slices.ContainsFunc(n.Outputs, func(v *program.Value) bool { return read[v] }) {
			continue
		}
		markRead(n.Inputs)
		kept--
		g.Nodes[kept] = n
	}
	g.Nodes = g.Nodes[kept:]
	return opaque
}
