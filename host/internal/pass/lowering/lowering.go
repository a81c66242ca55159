// Package lowering turns a functional PyTorch program into an ONNX graph by asking the plugins' rules.
//
// The answer for one call, with nested calls lowered and every value inferred, is a fragment. It depends only
// on the call and its inputs' facts, so it is made once and spliced in wherever that call recurs. The walk
// over the program goes in order and uses our own facts, since PyTorch's are wrong for sizes 0 and 1.
// PyTorch's serve as a forecast: the fragments that they predict are made ahead, concurrently, which is
// what lets the session send questions in batches.
package lowering

import (
	"context"
	"sync"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/pass/infer"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// Options says what to lower to.
type Options struct {
	Opset int
	// Strict makes rules answer for the arguments that were left to their defaults too.
	Strict bool
	// Training allows what a module does only in training, such as dropout.
	Training bool
	// Unchecked leaves the checks of the guards out of the model.
	Unchecked bool
	// Audit may be nil.
	Audit *Audit
}

// lowerer is the state of one request.
type lowerer struct {
	session   *registry.Session
	engine    *infer.Engine
	strict    bool
	training  bool
	unchecked bool
	audit     *Audit
	examples  map[string]int64

	forecasts sync.WaitGroup
	factKeys  wire.Keys

	mu        sync.Mutex
	fragments map[string]*pending
}

// Run lowers p, and returns the model with the conditions on its inputs under which it holds. Every value of the model
// has a fact, and each output comes from an Identity node of its own. If some calls cannot be lowered, the error is a
// diag.List that covers them all.
func Run(ctx context.Context, s *registry.Session, p *program.Program, o Options) (*graph.Model, []*formula.Formula, error) {
	l := &lowerer{
		session: s, engine: infer.New(s, infer.Options{}), strict: o.Strict, training: o.Training, unchecked: o.Unchecked,
		audit: o.Audit, examples: p.Examples, fragments: map[string]*pending{},
	}
	// Forecasts that turn out not to be needed share constants with the result, so they must end first.
	ctx, cancel := context.WithCancel(ctx)
	defer l.forecasts.Wait()
	defer cancel()
	describeUses(p.Graph, true)
	top := l.newScope(o.Opset, sym.FreshMark)
	g := &graph.Graph{}
	results, err := top.walkModel(ctx, p.Graph, g)
	if found, ok := err.(problems); ok {
		return nil, nil, found.report(o.Opset)
	} else if err != nil {
		return nil, nil, err
	}
	g.Nodes, g.Outputs = top.nodes, results
	cancelComplex(g)
	top.nodes = g.Nodes
	for _, guard := range top.guards {
		p.Guards.Add(guard)
	}
	equalities, axes := untiedAxes(g, p.Equated)
	conditions := append(p.Guards.Conditions(), equalities...)
	if len(conditions) > 0 && !o.Unchecked {
		if err := top.checkInputs(ctx, g, conditions, axes); err != nil {
			return nil, nil, err
		}
	}
	for i, result := range g.Outputs {
		out := &graph.Value{Name: p.Graph.OutputNames[i], Fact: result.Fact}
		n := &graph.Node{Op: "Identity", Inputs: []*graph.Value{result}, Outputs: []*graph.Value{out}, Origin: &graph.Origin{Node: out.Name}}
		if err := CheckNode(n, o.Opset); err != nil {
			return nil, nil, diag.Errorf("cannot export the output %s at opset %d", out.Name, o.Opset).Detailf("%v", err).Tryf("a later opset")
		}
		top.nodes, g.Outputs[i] = append(top.nodes, n), out
	}
	g.Nodes = top.nodes
	return &graph.Model{Graph: g, Opsets: top.opsets}, conditions, nil
}

// walkModel is walk for the main graph. It gives g its inputs. There and in the results, complex numbers are pairs.
func (s *scope) walkModel(ctx context.Context, main *program.Graph, g *graph.Graph) (results []*graph.Value, err error) {
	inputs := make([]*graph.Value, len(main.Inputs))
	for i, in := range main.Inputs {
		inputs[i] = &graph.Value{Name: in.Name, Fact: s.named(pairsFact(in.Recorded))}
		if g.Inputs = append(g.Inputs, inputs[i]); in.Recorded.Type.IsComplex() {
			if inputs[i], err = s.viewAs(ctx, "aten::view_as_complex.default", inputs[i], in.Name); err != nil {
				return nil, err
			}
		}
	}
	results, err = s.walk(ctx, main, inputs)
	for i := 0; err == nil && i < len(results); i++ {
		if isComplex(results[i]) {
			results[i], err = s.viewAs(ctx, "aten::view_as_real.default", results[i], main.OutputNames[i])
		}
	}
	return results, err
}
