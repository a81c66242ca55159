package lowering

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/formula"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/program"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
	"github.com/opdock/opdock/sdk/wire"
)

// request is all that a fragment depends on.
type request struct {
	opset  int
	call   *wire.Call
	inputs []*fact.Fact
	graphs []*program.Graph
	// layouts has those of the inputs and then of the results, if a rule for the operator wants them.
	layouts []*wire.Layout
	// writeBack asks the operator's view rule about result number view.
	writeBack bool
	view      int
	// ofHost marks a call that the host adds to the program.
	ofHost bool
	// rewrite is set if the rule is a rewrite rule.
	rewrite *Question
	// within lists the rules whose answers this call is nested in. They are not asked again,
	// which ends cycles and lets an override reach the rule that it overrides.
	within []*registry.Rule
	// legalOnly refuses every operator that the target lacks. Otherwise one is left for the pass that expands it,
	// unless it is excluded.
	legalOnly bool
	excluded  []string
}

func (r *request) appendKey(key []byte, facts *wire.Keys) []byte {
	key = append(key, byte(r.opset), byte(len(r.within)))
	for _, rule := range r.within {
		key = binary.AppendUvarint(append(append(key, rule.Plugin...), 0), uint64(rule.Index))
	}
	if r.legalOnly || len(r.excluded) > 0 {
		key = fmt.Append(key, r.legalOnly, r.excluded)
	}
	if r.writeBack {
		key = binary.AppendUvarint(append(key, 'w'), uint64(r.view))
	}
	for _, in := range r.inputs {
		key = facts.Append(append(key, 'i'), in)
	}
	for _, layout := range r.layouts {
		key = fmt.Append(key, layout.GetRecorded(), layout.GetSizes(), layout.GetStrides(), layout.GetOffset(), layout.GetDynamicSizes(), layout.GetDynamicStrides())
	}
	key, _ = proto.MarshalOptions{}.MarshalAppend(append(key, 'c'), r.call) // a call that cannot be encoded fails when it is sent
	return key
}

// fragment is the graph that computes one request. It is immutable. An undefined result is nil.
type fragment struct {
	graph.Graph
	opsets map[string]int
	guards []*formula.Formula
	// prefix starts the names of the symbols that the fragment made.
	prefix string
	rule   *registry.Rule
}

// pending is a fragment that is being made, or has been.
type pending struct {
	done     chan struct{}
	fragment *fragment
	err      error
}

// claim returns the entry for a key, and whether it is new, in which case the caller must fulfil it.
func (l *lowerer) claim(key []byte) (*pending, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p, ok := l.fragments[string(key)]; ok {
		return p, false
	}
	p := &pending{done: make(chan struct{})}
	l.fragments[string(key)] = p
	return p, true
}

// fragment returns the answer to a request, making it if nobody has begun to.
// The error is a *refusal, a *fault, the problems in a subgraph, or one that ends the whole job.
func (s *scope) fragment(ctx context.Context, r *request) (*fragment, error) {
	s.key = r.appendKey(s.key[:0], &s.factKeys)
	if len(r.graphs) > 0 {
		return s.askRules(ctx, r, prefixOf(s.key)) // the key does not cover graphs
	}
	p, mine := s.claim(s.key)
	if mine {
		s.fulfil(ctx, p, r, prefixOf(s.key))
	}
	<-p.done
	return p.fragment, p.err
}

func (l *lowerer) fulfil(ctx context.Context, p *pending, r *request, prefix string) {
	defer close(p.done)
	defer diag.Recover(&p.err)
	p.fragment, p.err = l.askRules(ctx, r, prefix)
}

// prefixOf derives a prefix that no symbol in the request's inputs has.
func prefixOf(key []byte) string {
	sum := sha256.Sum256(key)
	return sym.FreshMark + "f" + base32.StdEncoding.EncodeToString(sum[:10]) + "."
}

// askRules prefers the first rule whose answer the target can run, and otherwise takes the first that answers.
func (l *lowerer) askRules(ctx context.Context, r *request, prefix string) (*fragment, error) {
	if !r.legalOnly && l.session.Target().Restricts() {
		legal := *r
		legal.legalOnly = true
		f, err := l.askInTurn(ctx, &legal, prefix)
		if _, refused := errors.AsType[*refusal](err); !refused {
			return f, err
		}
	}
	return l.askInTurn(ctx, r, prefix)
}

// askInTurn asks the eligible rules until one does not decline.
func (l *lowerer) askInTurn(ctx context.Context, r *request, prefix string) (*fragment, error) {
	rules, err := l.eligible(r)
	if err != nil {
		return nil, err
	}
	refused, complexCall := &refusal{}, r.isComplex()
	if complexCall && len(rules) > 0 && !slices.ContainsFunc(rules, func(rule *registry.Rule) bool { return takes(rule, true) }) {
		return nil, refuse("no rule for it takes complex numbers")
	}
	for _, rule := range rules {
		if !takes(rule, complexCall) {
			continue
		}
		if slices.Contains(r.within, rule) {
			refused.cycle = true
			continue
		}
		f, err := l.build(ctx, r, rule, prefix)
		declined, ok := errors.AsType[*refusal](err)
		if !ok {
			return f, err
		}
		for _, reason := range declined.reasons {
			if !slices.Contains(refused.reasons, reason) {
				refused.reasons = append(refused.reasons, reason)
			}
		}
	}
	return nil, refused
}

func (l *lowerer) eligible(r *request) ([]*registry.Rule, error) {
	if l.audit.restricts(r) {
		return []*registry.Rule{l.audit.Only}, nil
	}
	if !r.writeBack {
		return l.session.Lowering(r.call.GetOp(), r.opset)
	}
	rule, err := l.session.View(r.call.GetOp())
	if rule == nil {
		return nil, err
	}
	return []*registry.Rule{rule}, nil
}
