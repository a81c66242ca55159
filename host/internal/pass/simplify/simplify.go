// Package simplify turns a graph into the one that is written: what a vendor's parser or a quantizer expects, with no
// node that a person would have left out. It does what needs no operator's name: it drops dead nodes, merges equal
// ones and folds constants. All else is a rewrite rule in a plugin.
package simplify

import (
	"context"
	"maps"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/host/internal/ir/weights"
	"github.com/opdock/opdock/host/internal/pass/fold"
	"github.com/opdock/opdock/host/internal/pass/rewrite"
	"github.com/opdock/opdock/host/internal/pass/sizes"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/wire"
)

// maxSweeps bounds how often one phase goes over the graph. A sweep takes a step along every chain of rewrites,
// so real models need a handful.
const maxSweeps = 100

// Options says what kind of model is simplified.
type Options struct {
	// FromFile is set for a model that was read from an ONNX file, and whose facts hold for empty tensors too.
	// It keeps its names, and the dead nodes of operators that no rule knows.
	FromFile bool
	// MaxGrown is the size in bytes up to which a constant is folded even if it is larger than what it is computed from.
	MaxGrown int64
	// Opset, unless 0, is the one that the model is to end at.
	Opset int
	// Legalize takes it there, and replaces the operators that the session's target lacks.
	Legalize bool
	// Narrower, if set, has weights stored as the target says, and tied ones once. It then tells what they have lost.
	Narrower *weights.Narrower
	// Strict holds rewrite rules to what "opdock plugin check" does.
	Strict bool
	// Only, if set, is the one rewrite rule that is asked, apart from those that simplify before it fuses or stores.
	Only *registry.Rule
	// Watch and Declined are given to the rewrite engine.
	Watch    func(rule *registry.Rule, declined string)
	Declined rewrite.Declined
}

// Changes counts what was done, by the name of a rewrite rule or of one of the host's own steps.
type Changes map[string]int

// Add counts more.
func (c Changes) Add(more Changes) {
	for name, count := range more {
		c[name] += count
	}
}

// The host's own steps.
const (
	changeDead    = "dead_node"
	changeMerged  = "repeated_node"
	changeFolded  = "constant"
	changeDropped = "unread_output"
	changeTied    = "repeated_weight"
)

type simplifier struct {
	Options
	ctx       context.Context
	session   *registry.Session
	model     *graph.Model
	engine    *rewrite.Engine
	evaluator *fold.Evaluator
	traits    map[operator]registry.Traits
	changes   Changes

	// rules and changed are those of the sweep that is running.
	rules   rewrite.Rules
	changed bool
	// expanding is set in the phase that expands. reasons tells why it left each illegal node.
	expanding    bool
	reasons      map[*graph.Node][]string
	changedOpset bool
	// storing is set in the phase that stores weights.
	storing *storing

	merger
	constants map[weights.Key]*graph.Value
	notes     map[*graph.Value]*constantNotes
	folded    map[uint64][]foldedNode
	// stored is the size of the constants that the model came with.
	stored int64
}

type operator struct{ domain, op string }

// Run simplifies m in place, fuses, legalizes, and simplifies again. Every value of m has a fact, and each
// output a name. Afterwards no node of graph.HostDomain is left.
func Run(ctx context.Context, s *registry.Session, m *graph.Model, o Options) (Changes, error) {
	p := newSimplifier(ctx, s, m, o)
	outputs := slices.Clone(m.Graph.Outputs)
	steps := []func() error{p.checkFixedSizes, p.prepare, p.simplifyAndFuse, p.store, p.computeSizes, p.legalize}
	if p.changedOpset {
		steps = slices.Insert(steps, 2, p.expandAll) // other rules take every node to be of the model's opset
	}
	if err := runAll(steps...); err != nil {
		return nil, err
	}
	connectOutputs(m.Graph, outputs)
	if o.Legalize && s.Target().UnsharedConstants {
		p.unshareConstants()
	}
	if o.FromFile {
		p.keepNames()
	} else {
		spellOut(m)
		p.nameAfterModules()
		nameDims(m.Graph)
	}
	maps.Copy(p.changes, p.engine.Applied)
	return p.changes, p.checkLegal()
}

// newSimplifier gives m the opset that it is to end at, which the rewrite engine then builds for.
func newSimplifier(ctx context.Context, s *registry.Session, m *graph.Model, o Options) *simplifier {
	changesOpset := o.Legalize && o.Opset != 0 && o.Opset != m.Opsets[""]
	if changesOpset {
		changeOpset(m, o.Opset)
	}
	p := &simplifier{
		changedOpset: changesOpset, Options: o, ctx: ctx, session: s, model: m, evaluator: fold.New(s, m.Opsets), changes: Changes{}, merger: newMerger(m.Opsets),
		traits: map[operator]registry.Traits{}, constants: map[weights.Key]*graph.Value{},
		notes: map[*graph.Value]*constantNotes{}, folded: map[uint64][]foldedNode{}, reasons: map[*graph.Node][]string{},
	}
	p.engine = rewrite.New(s, m, p.foldDefined, o.Strict)
	p.engine.Watch, p.engine.Declined, p.engine.Forecast = o.Watch, o.Declined, p.forecast
	return p
}

func runAll(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// prepare learns the traits of the model's operators, links the graph and drops its dead nodes.
func (p *simplifier) prepare() error {
	g := p.model.Graph
	sizes.Anchor(g) // a size without a source is reported if it turns out to be needed
	count := 0
	for n := range g.All() {
		traits, err := p.traitsOf(n)
		if err != nil {
			return err
		}
		// Nothing says that such a node has no effect.
		n.Pinned = n.Pinned || p.FromFile && (!traits.Known || len(n.Outputs) == 0)
		for _, v := range n.Inputs {
			if v != nil && v.Data != nil && p.notes[v] == nil {
				p.notes[v] = &constantNotes{heavy: v.Data.Size() > maxLight}
				p.stored += v.Data.Size()
			}
		}
		count++
	}
	g.Link()
	g.RemoveDead()
	for range g.All() {
		count--
	}
	p.count(changeDead, count)
	return p.forecast(g.All(), map[*graph.Value]bool{})
}

func (p *simplifier) count(change string, times int) {
	if times > 0 {
		p.changes[change] += times
		p.changed = true
	}
}

func (p *simplifier) traitsOf(n *graph.Node) (traits registry.Traits, err error) {
	traits, ok := p.traits[operator{n.Domain, n.Op}]
	if !ok {
		traits, err = p.session.Traits(n.QualifiedOp())
		traits.Pure = traits.Pure || n.IsHost(graph.SizesOp)
		p.traits[operator{n.Domain, n.Op}] = traits
	}
	return traits, err
}

func (p *simplifier) simplifyAndFuse() error {
	simplifying, err := p.rulesOf(rewrite.Simplify)
	if err != nil {
		return err
	}
	fusing, err := p.rulesOf(rewrite.Fuse)
	if err != nil {
		return err
	}
	if _, err := p.phase(simplifying); err != nil || len(fusing) == 0 {
		return err
	}
	fused, err := p.phase(fusing)
	if err == nil && fused {
		_, err = p.phase(simplifying)
	}
	return err
}

func (p *simplifier) rulesOf(kind wire.RuleKind) (rewrite.Rules, error) {
	rules, err := p.session.Rewrites(kind, p.model.Opsets[""])
	if p.Only != nil && (kind != rewrite.Simplify || p.Only.GetKind() != rewrite.Fuse && p.Only.GetKind() != rewrite.Store) {
		rules = slices.DeleteFunc(rules, func(r *registry.Rule) bool { return r != p.Only })
	}
	return rewrite.Index(rules), err
}

// phase sweeps the graph until nothing changes and no rule has a question open. It reports whether anything changed.
func (p *simplifier) phase(rules rewrite.Rules) (changed bool, err error) {
	p.rules = rules
	for sweep, again := 0, true; again && sweep < maxSweeps; sweep++ {
		p.changed = false
		p.forgetNodes()
		if err := p.sweep(p.model.Graph); err != nil {
			return false, err
		}
		p.model.Graph.DropRemoved()
		asked, err := p.engine.Ask(p.ctx)
		if err != nil {
			return false, err
		}
		changed, again = changed || p.changed, asked || p.changed && len(rules) > 0
	}
	return changed, nil
}

// computeSizes replaces the symbolic sizes by nodes, which may repeat each other and the model's own.
func (p *simplifier) computeSizes() error {
	computed, err := sizes.Compute(p.model)
	if err == nil && computed {
		_, err = p.phase(nil)
	}
	return err
}

// sweep visits each node of g once, after all that it reads.
func (p *simplifier) sweep(g *graph.Graph) error {
	nodes := g.Nodes
	g.Nodes = make([]*graph.Node, 0, len(nodes))
	if err := p.ctx.Err(); err != nil {
		return err
	}
	return p.visitAll(g, nodes)
}

func (p *simplifier) visitAll(g *graph.Graph, nodes []*graph.Node) error {
	for _, n := range nodes {
		if n.Removed() {
			continue
		}
		successors, replaced, err := p.improve(n)
		if err == nil && replaced {
			p.changed = true
			err = p.visitAll(g, successors)
		}
		for i := 0; err == nil && !replaced && i < len(n.Subgraphs); i++ {
			err = p.sweep(n.Subgraphs[i].Graph)
		}
		if err != nil {
			return err
		}
		if !n.Removed() {
			g.Nodes = append(g.Nodes, n)
		}
	}
	return nil
}

// improve takes the first step that replaces n, and returns the new nodes that stand in its place.
func (p *simplifier) improve(n *graph.Node) (successors []*graph.Node, replaced bool, err error) {
	for _, v := range n.Inputs {
		p.intern(v)
	}
	if n.Version != 0 {
		return p.expand(n)
	}
	traits, err := p.traitsOf(n)
	if err != nil || n.Opaque() || n.Pinned || definesOutput(n) || p.outputNeedsItsNode(n) {
		return nil, false, err
	}
	if p.storing != nil {
		return p.storeAt(n)
	}
	if traits.OptionalOutputs {
		p.dropUnreadOutputs(n)
	}
	if traits.Pure && len(n.Subgraphs) == 0 {
		if p.merge(n) {
			return nil, true, nil
		}
		if folded, err := p.fold(n); folded || err != nil {
			return nil, folded, err
		}
		if joined := sizes.Join(n); joined != nil {
			return []*graph.Node{joined}, true, nil
		}
	}
	if p.expanding {
		return p.expand(n)
	}
	successors, replaced, _, err = p.engine.Try(p.rules, n)
	return successors, replaced, err
}

func (p *simplifier) dropUnreadOutputs(n *graph.Node) {
	for last := len(n.Outputs) - 1; last > 0 && !n.Outputs[last].Used(); last-- {
		n.Outputs = n.Outputs[:last]
		p.count(changeDropped, 1)
	}
}
