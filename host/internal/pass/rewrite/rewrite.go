// Package rewrite applies the plugins' rewrite rules to a linked graph. It knows no operator.
//
// It never waits for a plugin at a node. Try applies an answer that it has, and otherwise notes the question.
// Ask then puts all the questions at once, and the caller goes over the graph again. Equal matches share an answer.
package rewrite

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/pass/lowering"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

const (
	// maxOpenQuestions is enough to fill a batch.
	maxOpenQuestions = 256
	// maxGenerations is how often the replacement of a node may be replaced in turn. More is taken for a cycle.
	maxGenerations = 24
	// maxGrowth bounds the nodes that rules may add, as a multiple of the model's. It ends a cycle that also multiplies.
	maxGrowth, leastGrowth = 100, 200_000
)

// Folder computes a node whose inputs are all constant. It gives nil if it cannot.
type Folder func(*graph.Node) ([]*graph.Value, error)

// Engine rewrites one model.
type Engine struct {
	// Applied counts the rewrites by their rule's name.
	Applied map[string]int
	// Watch, if set, is told of each match that has its answer, and of the reason if it is left as it is.
	Watch func(rule *registry.Rule, declined string)
	// Forecast, if set, is shown the nodes of new answers and which of their inputs stand for constants,
	// so that it can prepare in one batch for folding them.
	Forecast func(nodes iter.Seq[*graph.Node], constant map[*graph.Value]bool) error
	// Declined, if set, is shared with the engines that rewrite the model before and after this one.
	Declined Declined

	session  *registry.Session
	model    *graph.Model
	strict   bool
	fold     Folder
	replacer *lowering.Replacer
	matcher  matcher

	answers  map[string]*answer
	open     []*answer
	key      []byte
	factKeys wire.Keys
	// history gives, for a node that a rewrite made, the rules that led to it.
	history map[*graph.Node]*generation
	room    int
}

// Declined keeps the reason for each match that a rule has left as it is, so that it is not asked again.
type Declined map[questionAt]string

type questionAt struct {
	key   string
	opset int
}

type answer struct {
	question lowering.Question
	// first is where the question came up, for messages.
	first *site
	*lowering.Replacement
}

type generation struct {
	rule *registry.Rule
	// objection is what the target lacked for the node that it expanded.
	objection string
	before    *generation
	count     int
}

// New returns an engine for m. With strict set, what would only make a rule's answer unusable is the rule's fault.
func New(s *registry.Session, m *graph.Model, fold Folder, strict bool) *Engine {
	return &Engine{
		Applied: map[string]int{}, session: s, model: m, strict: strict, fold: fold, replacer: lowering.NewReplacer(s, m, strict),
		answers: map[string]*answer{},
		history: map[*graph.Node]*generation{}, room: leastGrowth + maxGrowth*len(m.Graph.Nodes),
	}
}

// Rules holds rewrite rules by the operator of their root, in the order in which they are tried.
type Rules map[string][]*registry.Rule

// Index returns rules, which are in order, as Rules.
func Index(rules []*registry.Rule) Rules {
	index := Rules{}
	for _, rule := range rules {
		for _, op := range rule.Roots() {
			index[op] = append(index[op], rule)
		}
	}
	return index
}

// Try replaces n by the first rule that takes it, and returns the nodes to list in its place. The list of n's graph
// must hold the nodes before n, and no others. If it leaves the node, it gives the reasons of the rules that declined.
func (e *Engine) Try(rules Rules, n *graph.Node) (nodes []*graph.Node, replaced bool, reasons []string, err error) {
	return e.try(rules, n, false)
}

// try is Try. If tolerant, a replacement may have nodes that the target lacks.
func (e *Engine) try(rules Rules, n *graph.Node, tolerant bool) (nodes []*graph.Node, replaced bool, reasons []string, err error) {
	if len(n.Outputs) == 0 || n.Pinned {
		return nil, false, nil, nil
	}
	waiting := false
	for _, rule := range rules[n.QualifiedOp()] {
		for _, m := range e.matcher.matches(rule.GetPattern(), n) {
			at := newSite(rule, m)
			at.tolerant = tolerant
			a := e.answerAt(at)
			// Later rules are asked in the same batch, but none goes before one that has yet to answer.
			if waiting = waiting || a.Replacement == nil; waiting {
				continue
			}
			nodes, declined, err := e.apply(at, a.Replacement)
			if e.Watch != nil && err == nil {
				e.Watch(rule, declined)
			}
			if err != nil || declined == "" {
				return nodes, err == nil, nil, err
			}
			// A rule that stores weights in no format was not asked for, so its reason refuses nothing.
			if declined != lowering.NoReason && (rule.GetKind() != Store || rule.GetFormat() != "") {
				reasons = append(reasons, declined)
			}
		}
	}
	return nil, false, reasons, nil
}

func (e *Engine) answerAt(at *site) *answer {
	if at.rule.GetKind() == Expand {
		at.excluded = e.excluded(at.root)
	}
	e.key = at.appendKey(e.key[:0], &e.factKeys)
	if a := e.answers[string(e.key)]; a != nil {
		return a
	}
	key, a := string(e.key), &answer{}
	reason, asked := e.Declined[questionAt{key, e.model.Opsets[""]}]
	if !asked {
		reason = e.malformed(at)
	}
	if e.answers[key] = a; reason != "" {
		a.Replacement = &lowering.Replacement{Declined: reason}
	} else {
		a.question, a.first, e.open = at.question(key, e.versionOf), at, append(e.open, a)
	}
	return a
}

// versionOf returns the version of its domain that n is spelled for.
func (e *Engine) versionOf(n *graph.Node) int { return cmp.Or(n.Version, e.model.Opsets[n.Domain]) }

// malformed says what is wrong with the matched nodes, if anything. A rule need not expect that.
func (e *Engine) malformed(at *site) string {
	for _, n := range at.allNodes {
		if err := lowering.CheckNode(n, e.versionOf(n)); err != nil {
			return err.Error()
		}
	}
	return ""
}

// Ask puts the questions that Try has noted, and reports whether there were any.
func (e *Engine) Ask(ctx context.Context) (bool, error) {
	open, failures := e.open, make([]error, len(e.open))
	e.open = nil
	var group errgroup.Group
	group.SetLimit(maxOpenQuestions)
	for i, a := range open {
		group.Go(func() error {
			defer diag.Recover(&failures[i])
			a.Replacement, failures[i] = e.replacer.Build(ctx, a.question)
			return nil
		})
	}
	_ = group.Wait() // the failures are kept in order, so that the same one is always reported
	var built []*graph.Node
	constant := map[*graph.Value]bool{}
	for i, err := range failures {
		if ctx.Err() != nil {
			return false, ctx.Err()
		} else if err != nil {
			return false, open[i].first.blame(err.Error())
		}
		if a := open[i]; a.Declined != "" && e.Declined != nil {
			e.Declined[questionAt{a.question.Key, e.model.Opsets[""]}] = a.Declined
		} else if a.Declined == "" && e.Forecast != nil {
			built = append(built, a.Nodes...)
			for k, in := range a.Inputs {
				constant[in] = a.first.allValues[k].Data != nil
			}
		}
		open[i].first, open[i].question = nil, lowering.Question{}
	}
	if len(built) > 0 {
		return true, e.Forecast(slices.Values(built), constant)
	}
	return len(open) > 0, nil
}

// Fault is the error of a rewrite rule that has a bug.
type Fault struct{ *diag.Diagnostic }

func (f Fault) Unwrap() error { return f.Diagnostic }

// Place tells a user where a node is: in the program that it came from, or else in the file.
func Place(n *graph.Node) string {
	if n.Origin != nil {
		return n.Origin.String()
	}
	return "at " + n.String()
}

func (s *site) blame(cause string) error {
	return Fault{diag.Errorf("the rewrite rule %s of plugin %s is at fault", s.rule.GetOp(), s.rule.Plugin).
		Detailf("%s", Place(s.root)).Detailf("%s", cause).
		Tryf("report this to the author of plugin %s, or disable the plugin", s.rule.Plugin)}
}

// record notes where new nodes came from, and fails if rewriting does not end.
func (e *Engine) record(at *site, nodes []*graph.Node) error {
	e.Applied[at.rule.GetOp()]++
	now := &generation{rule: at.rule, before: e.history[at.root], count: 1}
	if at.rule.GetKind() == Expand {
		now.objection = e.objection(at.root)
	}
	if now.before != nil {
		now.count += now.before.count
	}
	for _, n := range at.allNodes {
		if n.Removed() {
			delete(e.history, n)
		}
	}
	for _, n := range nodes {
		e.history[n] = now
	}
	if e.room -= len(nodes); now.count <= maxGenerations && e.room >= 0 {
		return nil
	}
	var names []string
	for g := now; g != nil && g.count > now.count/2; g = g.before {
		names = append(names, g.rule.GetOp()+" of plugin "+g.rule.Plugin)
	}
	slices.Sort(names)
	return Fault{diag.Errorf("rewriting does not end").Detailf("at %s", at.root).
		Detailf("these rules go on rewriting their own results: %s", strings.Join(slices.Compact(names), ", ")).
		Tryf("make one of them decline what the others build, or disable its plugin")}
}

// The kinds of rewrite rule, each of which has a phase of its own.
const (
	Simplify = wire.RuleKind_RULE_KIND_SIMPLIFY
	Fuse     = wire.RuleKind_RULE_KIND_FUSE
	Store    = wire.RuleKind_RULE_KIND_STORE
	Expand   = wire.RuleKind_RULE_KIND_EXPAND
)

// Kinds lists them in the order of their phases.
func Kinds() []wire.RuleKind { return []wire.RuleKind{Simplify, Fuse, Store, Expand} }
