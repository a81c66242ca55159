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
	// maxWalks is how often a subgraph is inferred to answer questions. Nested loops multiply their rounds,
	// so past this the answers hold only types, and the subgraph is inferred once, when the rule has ended.
	maxWalks = 64
)

// inquiry is the last question about a subgraph.
type inquiry struct {
	inputs []*fact.Fact
	walked bool
}

// control infers node i, which has subgraphs: it answers the rule's questions and reruns it until it has no more.
func (w *walker) control(ctx context.Context, i int) error {
	s := &w.steps[i]
	last := make([]*inquiry, len(s.Subgraphs))
	if s.rule == nil {
		w.settle(i, unruled(s.Node))
	} else if err := w.tolerate(i, w.converse(ctx, i, last)); err != nil {
		return err
	}
	for k, sub := range s.Subgraphs {
		var err error
		switch prefix := w.inner(i, maxRounds+k); {
		case w.lowered:
		case last[k] == nil && s.rule != nil && w.small != nil:
			w.small.skip(sub.Graph)
		case last[k] == nil:
			err = w.enter(ctx, s, sub.Graph, nil, prefix, unasked)
		case !last[k].walked:
			err = w.enter(ctx, s, sub.Graph, last[k].inputs, prefix, perhaps)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// innerMark follows a node's prefix in the names of the symbols that are made inside its subgraphs.
const innerMark = "/"

// inner differs from round to round, so that a rule never takes two iterations' symbols for equal.
func (w *walker) inner(i, round int) string {
	return w.prefix(i) + innerMark + strconv.Itoa(round) + "."
}

func (w *walker) converse(ctx context.Context, i int, last []*inquiry) error {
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
			return w.failed(i, invalid("it has no subgraph "+strconv.Quote(reply.Asks.Attribute)))
		}
		inputs, err := w.session.Decoder().Facts(reply.Asks.Inputs)
		if err != nil {
			return s.faultf("%w", err)
		}
		last[k] = &inquiry{inputs: inputs}
		outputs, err := w.respond(ctx, s, s.Subgraphs[k].Graph, last[k], w.inner(i, round))
		if err != nil {
			return err
		}
		q.Subgraphs = append(q.Subgraphs, &wire.Facts{Facts: wire.EncodeFacts(outputs)})
	}
	return s.faultf("it asked about subgraphs %d times without ending", maxRounds)
}

func invalid(message string) *wire.Failure {
	return &wire.Failure{Kind: wire.FailureKind_FAILURE_KIND_INVALID, Message: message}
}

// respond gives the facts of a subgraph's outputs.
func (w *walker) respond(ctx context.Context, s *step, g *graph.Graph, q *inquiry, prefix string) ([]*fact.Fact, error) {
	if q.walked = !w.lowered && w.walks[g] < maxWalks; q.walked {
		w.walks[g]++
		if err := w.enter(ctx, s, g, q.inputs, prefix, perhaps); err != nil {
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
func (w *walker) enter(ctx context.Context, s *step, g *graph.Graph, given []*fact.Fact, prefix string, r reach) error {
	inner, err := w.deeper()
	if err != nil {
		return err
	}
	inner.reach = max(w.reach, r)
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

// leave makes a node's results independent of the symbols made inside its subgraphs, which have a value in each
// iteration. In a tensor's dims they get new names. Elsewhere they could pass for equal across iterations, and go.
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
