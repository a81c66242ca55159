package infer

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// MaxNesting is the most subgraphs and function calls that may lie inside each other.
	MaxNesting = 64
	// maxRounds is the most subgraph questions that a rule may ask about one node.
	maxRounds = 256
	// maxWalks is how often one subgraph is inferred to answer its rule. Nested loops multiply their rounds, so past
	// the limit the rule is told only types, and the subgraph is inferred a last time when the rule has ended.
	maxWalks = 64
)

// subgraphQuestion is the last question about a subgraph.
type subgraphQuestion struct {
	inputs []*fact.Fact
	walked bool
}

// control infers node i, which has subgraphs: it answers the rule's questions and reruns it until it has no more.
func (w *walker) control(ctx context.Context, i int) error {
	s := &w.steps[i]
	last := make([]*subgraphQuestion, len(s.Subgraphs))
	if s.rule == nil {
		w.settle(i, unruled(s.Node))
	} else if err := w.tolerate(i, w.answerRule(ctx, i, last)); err != nil {
		return err
	}
	for k, sub := range s.Subgraphs {
		var err error
		switch prefix := w.inner(i, maxRounds+k); {
		case w.lowered:
		case last[k] == nil && s.rule != nil && w.small != nil:
			w.small.skip(sub.Graph)
		case last[k] == nil:
			err = w.enter(ctx, s, sub.Graph, nil, prefix, neverRuns)
		case !last[k].walked:
			err = w.enter(ctx, s, sub.Graph, last[k].inputs, prefix, mayRun)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// innerMark follows a node's prefix in the names of the symbols that are made inside its subgraphs.
const innerMark = "/"

// inner returns the prefix for symbols inside the subgraphs of node i. It differs in each round of questions,
// so that a rule never takes the symbols of two iterations for equal.
func (w *walker) inner(i, round int) string {
	return w.prefix(i) + innerMark + strconv.Itoa(round) + "."
}

// answerRule asks the rule of node i, and infers each subgraph that it asks about, until the rule gives its answer.
func (w *walker) answerRule(ctx context.Context, i int, last []*subgraphQuestion) error {
	s := &w.steps[i]
	q := w.question([]int{i})
	for round := range maxRounds {
		reply, err := w.ask(ctx, s, q)
		switch {
		case err != nil:
			return err
		case reply.Failure != nil:
			return w.failed(i, reply.Failure)
		case reply.Asks == nil:
			a, err := reply.next(s)
			if err == nil {
				w.settle(i, w.leave(a, w.prefix(i)))
			}
			return err
		}
		k := slices.IndexFunc(s.Subgraphs, func(sub graph.Subgraph) bool { return sub.Attr == reply.Asks.Attribute })
		if k < 0 {
			return w.failed(i, &wire.Failure{
				Kind: wire.FailureKind_FAILURE_KIND_INVALID, Message: "it has no subgraph " + strconv.Quote(reply.Asks.Attribute),
			})
		}
		inputs, err := w.session.Decoder().Facts(reply.Asks.Inputs)
		if err != nil {
			return s.faultf("%w", err)
		}
		last[k] = &subgraphQuestion{inputs: inputs}
		outputs, err := w.subgraphOutputs(ctx, s, s.Subgraphs[k].Graph, last[k], w.inner(i, round))
		if err != nil {
			return err
		}
		q.Subgraphs = append(q.Subgraphs, &wire.Facts{Facts: wire.EncodeFacts(outputs)})
	}
	return s.faultf("it asked about subgraphs %d times without ending", maxRounds)
}

// subgraphOutputs gives the facts of a subgraph's outputs.
func (w *walker) subgraphOutputs(ctx context.Context, s *step, g *graph.Graph, q *subgraphQuestion, prefix string) ([]*fact.Fact, error) {
	if q.walked = !w.lowered && w.walks[g] < maxWalks; q.walked {
		w.walks[g]++
		if err := w.enter(ctx, s, g, q.inputs, prefix, mayRun); err != nil {
			return nil, err
		}
	}
	outputs := make([]*fact.Fact, len(g.Outputs))
	for k, out := range g.Outputs {
		if outputs[k] = factOf(out); !q.walked && !w.lowered {
			outputs[k] = typeOf(outputs[k])
		}
	}
	return outputs, nil
}

// typeOf keeps only the kind and the element type.
func typeOf(f *fact.Fact) *fact.Fact {
	if f == nil {
		return nil
	}
	return &fact.Fact{Kind: f.Kind, Type: f.Type, Elem: typeOf(f.Elem), Length: sym.Unknown()}
}

// enter infers a subgraph of s from the given facts of its inputs. Those past the end have their declared facts.
func (w *walker) enter(ctx context.Context, s *step, g *graph.Graph, given []*fact.Fact, prefix string, r reachability) error {
	inner, err := w.deeper()
	if err != nil {
		return err
	}
	inner.reachability = max(w.reachability, r)
	names := namer{prefix: prefix}
	for k, in := range g.Inputs {
		f, inherited := &fact.Fact{}, rankMissing
		if k < len(given) {
			f, inherited = asDeclared(given[k], in.Declared), w.doubtOf(s.Inputs)
		}
		in.Fact = names.complete(w.complete(in, f, inherited))
		w.noteDoubt(in, inherited)
	}
	err = inner.walk(ctx, g.Nodes, naming{fresh: prefix})
	if _, conflict := errors.AsType[*ConflictError](err); conflict && w.small != nil {
		w.small.skip(g)
		return nil
	}
	return err
}

// asDeclared gives a single element the rank that the subgraph declares for it. Runtimes do the same
// when they pass an iteration number or a condition.
func asDeclared(f, declared *fact.Fact) *fact.Fact {
	if declared == nil || len(f.Dims) > 0 || !f.Ranked || len(declared.Dims) != 1 || !declared.Dims[0].Is(1) {
		return f
	}
	g := *f
	g.Dims = declared.Dims
	return &g
}

func (s scope) deeper() (scope, error) {
	if s.depth++; s.depth > MaxNesting {
		return s, diag.Errorf("subgraphs and function calls are nested more than %d deep, which is the limit", MaxNesting)
	}
	return s, nil
}

// leave removes the symbols made inside a node's subgraphs from its results, since they have another value in each
// iteration. In the dims of a tensor, which has one size, they are renamed. Anywhere else, such as in the items of
// a sequence, a name would claim that all iterations agree, so they become unknown.
func (w *walker) leave(a answer, prefix string) answer {
	isInner, holdsInner := startsWith(prefix+innerMark), holds(prefix+innerMark)
	forget := func(e sym.Expr) sym.Expr {
		if holdsInner(e) {
			return sym.Unknown()
		}
		return e
	}
	rename := func(s sym.Symbol) (sym.Expr, bool) {
		if !isInner(s) {
			return sym.Expr{}, false
		}
		return sym.VarIn(prefix+"^"+s.Name[len(prefix):], s.Min, s.Max), true
	}
	for k, f := range a.facts {
		if f.Any(holdsInner) {
			outer := f.Map(forget)
			for axis, d := range f.Dims {
				outer.Dims[axis] = d.Subst(rename)
			}
			a.facts[k] = w.intern(outer)
		}
	}
	return a
}
