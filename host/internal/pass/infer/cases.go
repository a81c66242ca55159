package infer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/opdock/opdock/host/internal/ir/graph"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// A rule may assume that an input dim has some least size, where smaller ones would complicate its answer.
// Reshape does so because an element of 0 copies a dim of its input. The model is then inferred again for the
// smaller sizes alone. Most models cannot run at them, or only give empty tensors, so their dims stay plain.

// maxCases is how many such ranges are inferred before the rules have to do without assumptions.
const maxCases = 16

// An interval includes both of its ends.
type interval struct{ least, most int64 }

// ranges limits input dims, by name.
type ranges map[string]interval

func (r ranges) limit(name string, least, most int64) {
	if old, ok := r[name]; ok {
		least, most = max(least, old.least), min(most, old.most)
	}
	r[name] = interval{least, most}
}

// apply gives the symbols of e these ranges in place of their own.
func (r ranges) apply(e sym.Expr) sym.Expr {
	return e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
		to, ok := r[s.Name]
		return sym.VarIn(s.Name, to.least, min(to.most, s.Max)), ok
	})
}

// addSmallSizes takes the facts in the graph, which hold within these ranges if each assumed dim has its least size,
// and makes them hold for smaller sizes too. It reports whether the model may run at any of those.
func (j *modelJob) addSmallSizes(ctx context.Context, within ranges, assumed map[string]int64) (runsSmall bool, err error) {
	if len(assumed) == 0 {
		return false, nil
	}
	facts := takeSnapshot(j.model.Graph)
	// Each case leaves the small sizes of the names before it to the cases that follow.
	names := slices.Sorted(maps.Keys(assumed))
	for i, name := range slices.Backward(names) {
		for _, part := range below(assumed[name]) {
			small := maps.Clone(within)
			for _, earlier := range names[:i] {
				small.limit(earlier, assumed[earlier], sym.PosInf)
			}
			small.limit(name, part.least, part.most)
			if small[name].least > small[name].most {
				continue
			}
			j.cases++
			c := &smallCase{job: j, number: j.cases, name: name, from: part.most + 1, sizes: small, usual: facts}
			if runs, err := c.infer(ctx); err != nil {
				return false, err
			} else if runs {
				c.merge(within)
				runsSmall = true
			}
		}
	}
	facts.restore()
	return runsSmall, nil
}

// below returns the sizes under a least one, from the top down. Sizes of 1 and 0 alone are apart, which makes both numbers.
func below(least int64) []interval {
	if least == 2 {
		return []interval{{1, 1}, {0, 0}}
	}
	return []interval{{0, least - 1}}
}

// snapshot holds the facts of a graph's values while it is inferred again.
type snapshot struct {
	values []*graph.Value
	facts  []*fact.Fact
	// index is made when it is first needed, which for most models is never.
	index map[*graph.Value]int
}

func takeSnapshot(g *graph.Graph) *snapshot {
	s := &snapshot{}
	for v := range defined(g) {
		s.values, s.facts = append(s.values, v), append(s.facts, v.Fact)
	}
	return s
}

func (s *snapshot) of(v *graph.Value) *fact.Fact {
	if s.index == nil {
		s.index = make(map[*graph.Value]int, len(s.values))
		for i, each := range s.values {
			s.index[each] = i
		}
	}
	return s.facts[s.index[v]]
}

func (s *snapshot) restore() {
	for i, v := range s.values {
		v.Fact = s.facts[i]
	}
}

// smallCase is the runs in which one input dim is below an assumed size.
type smallCase struct {
	job    *modelJob
	number int
	name   string
	from   int64
	sizes  ranges
	// usual holds the facts for the other runs.
	usual *snapshot
	// fresh holds the symbols for pairs of dims that no expression covers.
	fresh map[[2]string]sym.Expr
}

// infer puts the facts of this case in the graph, and reports whether the model may run in it.
func (c *smallCase) infer(ctx context.Context) (runs bool, err error) {
	p := c.job.newPass(c.sizes)
	p.small = c
	_, err = c.job.walk(ctx, p)
	if runs = err == nil; !runs {
		if _, conflict := errors.AsType[*ConflictError](err); !conflict {
			return false, err
		}
		if len(p.assumed) == 0 {
			return false, nil
		}
		c.skip(c.job.model.Graph) // the conflict says nothing of the sizes that were assumed away in turn
	}
	runsSmall, err := c.job.addSmallSizes(ctx, c.sizes, p.assumed)
	return runs || runsSmall, err
}

// skip is for a graph that no run of this case gets through. Any facts hold for it, so it keeps the usual ones.
func (c *smallCase) skip(g *graph.Graph) {
	predicted := map[*fact.Fact]*fact.Fact{}
	for v := range defined(g) {
		usual := c.usual.of(v)
		if predicted[usual] == nil {
			predicted[usual] = c.predict(usual)
		}
		v.Fact = predicted[usual]
	}
}

// predict returns what a usual fact says of this case.
func (c *smallCase) predict(f *fact.Fact) *fact.Fact {
	f = f.Map(c.sizes.apply)
	if f != nil && slices.ContainsFunc(f.Dims, func(d sym.Expr) bool { return d.IsUnknown() || d.Less(sym.Int(0)) == sym.Yes }) {
		return fact.Tensor(f.Type, make([]sym.Expr, len(f.Dims))...) // no tensor has such dims, so an empty one stands in
	}
	return f
}

// merge changes the usual facts so that they also hold where the facts in the graph do.
func (c *smallCase) merge(within ranges) {
	// The usual facts may rest on least sizes that the model showed, which need not hold in this case.
	wide := ranges{}
	for name := range c.job.inputs.symbols {
		wide.limit(name, 0, sym.PosInf)
	}
	maps.Copy(wide, within)
	widen := func(e sym.Expr) sym.Expr {
		return e.Subst(func(s sym.Symbol) (sym.Expr, bool) {
			return wide.apply(c.job.inputs.symbols[s.Name]), c.job.inputs.Has(s.Name)
		})
	}
	c.fresh = map[[2]string]sym.Expr{}
	limited := widen(sym.Var(c.name))
	merged := map[[2]*fact.Fact]*fact.Fact{}
	for i, v := range c.usual.values {
		pair := [2]*fact.Fact{c.usual.facts[i], v.Fact}
		if pair[0] == nil || pair[1] == nil {
			continue
		}
		if merged[pair] == nil {
			merged[pair] = pair[0].Map(widen)
			if !c.covers(merged[pair], pair[1]) {
				merged[pair] = fact.Join(merged[pair], pair[1].Map(widen), func(a, b sym.Expr) sym.Expr { return c.either(limited, a, b) })
			}
		}
		c.usual.facts[i] = merged[pair]
	}
}

// covers reports whether a usual fact can stay as it is.
func (c *smallCase) covers(usual, small *fact.Fact) bool {
	empty := len(usual.Dims) == len(small.Dims) && slices.ContainsFunc(small.Dims, func(d sym.Expr) bool { return d.Is(0) })
	return empty && !c.job.engine.options.Proven || c.predict(usual).Equal(small)
}

// either returns an integer that is small in this case, and usual in the others. Size is the dim that tells them apart.
func (c *smallCase) either(size, usual, small sym.Expr) sym.Expr {
	if usual.IsUnknown() || small.IsUnknown() {
		return sym.Unknown()
	}
	predicted := c.sizes.apply(usual)
	if predicted.Eq(c.sizes.apply(small)) == sym.Yes {
		return usual
	}
	large := sym.Min(sym.Max(size.AddInt(1-c.from), sym.Int(0)), sym.Int(1))
	if e := small.Add(large.Mul(usual.Sub(small))); !predicted.IsUnknown() && !e.IsUnknown() && !e.HasFresh() {
		return e
	}
	pair := [2]string{usual.Encode(), small.Encode()}
	if _, ok := c.fresh[pair]; !ok {
		least := int64(sym.NegInf)
		if usual.GreaterEq(sym.Int(0)) == sym.Yes && small.GreaterEq(sym.Int(0)) == sym.Yes {
			least = 0
		}
		c.fresh[pair] = sym.VarIn(sym.FreshMark+"case"+strconv.Itoa(c.number)+"."+strconv.Itoa(len(c.fresh)), least, sym.PosInf)
	}
	return c.fresh[pair]
}
