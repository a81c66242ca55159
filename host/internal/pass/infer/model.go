package infer

import (
	"context"
	"errors"
	"iter"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/onnx"
	"github.com/opdock/opdock/sdk/sym"
)

// Report tells what inference found, apart from the facts.
type Report struct {
	Inputs *Inputs
	// Unruled gives, for a node, the operators without a rule: its own, or those in the function that it calls.
	Unruled map[*graph.Node][]string
	// Conflicts holds the nodes that cannot run but lie in a subgraph, which may never be entered.
	Conflicts map[*graph.Node]*ConflictError
	// Undetermined holds the fresh symbols that stand for what a missing rule or an input without a rank left open.
	// The other fresh symbols depend on data.
	Undetermined map[sym.Symbol]bool
	// Refuted is the conflict that the declared shapes led to, if they were dropped for it.
	Refuted *ConflictError
}

func newReport() *Report {
	return &Report{
		Unruled: map[*graph.Node][]string{}, Conflicts: map[*graph.Node]*ConflictError{}, Undetermined: map[sym.Symbol]bool{},
	}
}

// Model sets Fact on every value of m and of its subgraphs. It reads the inputs' Declared and the constants, changes
// nothing but facts, and takes no notice of those that an earlier call set. A declared dim is a number, sym.Unknown,
// or a symbol whose name is the file's text.
func Model(ctx context.Context, s *registry.Session, m *graph.Model, o Options) (*Report, error) {
	inputs, err := nameInputs(m.Graph.Inputs, o)
	if err != nil {
		return nil, err
	}
	if err := loadConstants(m.Graph); err != nil {
		return nil, err
	}
	job := &modelJob{engine: New(s, o), model: m, inputs: inputs, attrs: map[*onnx.AttributeProto][]byte{}, useDeclared: !o.Proven}
	job.engine.mu.Lock()
	defer job.engine.mu.Unlock()
	report, err := job.run(ctx)
	// A conflict is proven only if it does not rest on a declared shape.
	if conflict, ok := errors.AsType[*ConflictError](err); ok && job.usedDeclared {
		job.useDeclared = false
		if report, err = job.run(ctx); err == nil {
			report.Refuted = conflict
		}
	}
	return report, explain(err)
}

// modelJob is the state of one call of Model.
type modelJob struct {
	engine *Engine
	model  *graph.Model
	inputs *Inputs
	// attrs holds the encodings of attributes, which the nodes of a file share.
	attrs map[*onnx.AttributeProto][]byte
	// mainSteps holds the steps of the main graph, which each pass walks.
	mainSteps []step
	// useDeclared lets a declared shape stand in for a missing rule, and usedDeclared reports that one did.
	useDeclared, usedDeclared bool
	// cases counts the ranges of small sizes that were inferred separately.
	cases int
}

// run infers the model until it shows nothing new about its inputs, and then at the sizes that rules left out.
func (j *modelJob) run(ctx context.Context) (*Report, error) {
	narrowed, assumed := ranges{}, map[string]int64{}
	for round := 0; ; {
		p, least := j.newPass(narrowed), newLeastSizes()
		p.assumed = assumed
		if round == 0 { // the first layers mostly show it all, so this round need not go on
			p.stopEarly = func(done []*graph.Node) bool { return least.collect(done, p.unproven) }
		}
		report, err := j.walk(ctx, p)
		_, conflict := errors.AsType[*ConflictError](err)
		switch {
		case conflict && len(assumed) > 0: // the model may yet run at the sizes that were assumed away
			j.cases = maxCases
			clear(narrowed)
			clear(assumed)
		case err != nil && !errors.Is(err, errStopped):
			return nil, err
		case j.inputs.merge(p.merged):
			clear(narrowed)
			clear(assumed)
		case round < maxNarrowings && (err != nil || least.collect(j.model.Graph.Nodes, p.unproven)):
			least.narrow(narrowed)
			round++
		default:
			runsSmall, err := j.addSmallSizes(ctx, ranges{}, assumed)
			if !runsSmall {
				j.inputs.narrow(narrowed)
			}
			report.Inputs = j.inputs
			return report, err
		}
	}
}

func (j *modelJob) newPass(sizes ranges) *pass {
	return &pass{
		Engine: j.engine, job: j, sizes: sizes, mayAssume: j.cases < maxCases, assumed: map[string]int64{},
		walks: map[*graph.Graph]int{}, unproven: map[*graph.Value]doubt{},
	}
}

// walk infers the model once.
func (j *modelJob) walk(ctx context.Context, p *pass) (*Report, error) {
	clear(p.answers) // what they assumed was told only to the pass that asked
	names := namer{prefix: sym.FreshMark + "in."}
	for _, in := range j.model.Graph.Inputs {
		in.Fact = names.complete(p.declared(j.inputs.Type(in)))
		if !hasRank(in.Fact) {
			p.unproven[in] = rankMissing
		}
	}
	s := scope{pass: p, version: versions(j.model), report: newReport()}
	return s.report, s.walk(ctx, j.model.Graph.Nodes, naming{fresh: sym.FreshMark})
}

// loadConstants gives a fact to each constant that has none, or one without the elements that it could hold.
func loadConstants(g *graph.Graph) (err error) {
	load := func(values []*graph.Value) {
		for _, v := range values {
			if err != nil || v == nil || v.Data == nil {
				continue
			}
			if v.Fact == nil || !v.Fact.HasElements() || !isExact(v.Fact) || v.Fact.Any(isSymbolic) {
				v.Fact, err = v.Data.Fact()
			}
		}
	}
	load(g.Outputs)
	for n := range g.All() {
		load(n.Inputs)
		for _, sub := range n.Subgraphs {
			load(sub.Graph.Outputs)
		}
	}
	return err
}

func isSymbolic(e sym.Expr) bool {
	_, number := e.Const()
	return !number
}

// defined yields the inputs of g and the outputs of its nodes, with those of its subgraphs.
func defined(g *graph.Graph) iter.Seq[*graph.Value] {
	return func(yield func(*graph.Value) bool) {
		each := func(values []*graph.Value) bool {
			for _, v := range values {
				if v != nil && !yield(v) {
					return false
				}
			}
			return true
		}
		if !each(g.Inputs) {
			return
		}
		for n := range g.All() {
			if !each(n.Outputs) {
				return
			}
			for _, sub := range n.Subgraphs {
				if !each(sub.Graph.Inputs) {
					return
				}
			}
		}
	}
}

// hasRank reports whether the rank of a tensor, or of the tensors in a container, is known.
func hasRank(f *fact.Fact) bool {
	return f != nil && (f.Ranked || hasRank(f.Elem))
}
