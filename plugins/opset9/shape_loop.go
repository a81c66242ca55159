package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// loop is what the rule of Loop learns from the body.
type loop struct {
	n       *shape.Node
	initial []*fact.Fact
	// steps holds, for each carried value that may be a counter, what a run adds to it.
	steps map[int]int64
	// index is the iteration number in the last run of the body, and goesOn the condition that the run gave.
	index, goesOn sym.Expr
}

func loopShape(n *shape.Node) {
	l := &loop{n: n}
	for i := 2; i < n.NumInputs(); i++ {
		l.initial = append(l.initial, n.In(i).Fact())
	}
	it := iterate(n, l.initial, l.run)
	runs := l.count()
	if runs.IsUnknown() {
		runs = n.Fresh()
	}
	for i := range n.NumOutputs() {
		if i < len(l.initial) {
			n.Out(i).SetFact(it.final(n, i, runs))
		} else {
			n.Out(i).SetFact(it.stacked(n, i, 0, runs))
		}
	}
}

// limit is the most runs that the node allows, or sym.Unknown.
func (l *loop) limit() sym.Expr {
	if !l.n.Has(0) {
		return sym.Unknown()
	}
	return atLeastZero(onlyInt(l.n.In(0).Fact()))
}

// run infers the body. The first time shows which carried values may be counters. After that, each enters as
// a function of the iteration number, for as long as the body bears that out.
func (l *loop) run(carried []*fact.Fact) []*fact.Fact {
	last := int64(sym.PosInf)
	if _, most := l.limit().Bounds(); most != sym.PosInf {
		last = max(most, 1) - 1
	}
	running := withInts(fact.Tensor(dtype.Bool), sym.Ints(1))
	for {
		l.index = l.n.FreshIn(0, last)
		entered := slices.Clone(carried)
		for i, step := range l.steps {
			entered[i] = withInts(carried[i], []sym.Expr{onlyInt(l.initial[i]).Add(l.index.MulInt(step))})
		}
		results := infer.Body(l.n, "body", 1+l.n.NumOutputs(), append([]*fact.Fact{fact.Scalar(l.index), running}, entered...)...)
		if l.goesOn = onlyInt(results[0]); l.keepCounters(entered, results[1:]) {
			return results[1:]
		}
	}
}

// keepCounters notes which carried values grew by a fixed step, and reports whether all that entered as counters did.
func (l *loop) keepCounters(entered, results []*fact.Fact) bool {
	first, before := l.steps == nil, len(l.steps)
	if first {
		l.steps = map[int]int64{}
	}
	for i, f := range entered {
		step, fixed := onlyInt(results[i]).Sub(onlyInt(f)).Const()
		if !fixed || step == 0 || f.Type == dtype.Bool || !sym.EqualAll(f.Dims, results[i].Dims) || !first && step != l.steps[i] {
			delete(l.steps, i)
		} else {
			l.steps[i] = step
		}
	}
	return first || len(l.steps) == before
}

// count is how often the body runs, or sym.Unknown.
func (l *loop) count() sym.Expr {
	if !l.n.Has(1) { // runtimes differ on whether the body's condition counts then
		if l.goesOn.Is(1) {
			return l.limit()
		}
		return sym.Unknown()
	}
	count := l.limit()
	if index, ok := l.index.Symbol(); ok && !l.goesOn.Is(1) {
		if stop := l.firstFalse(l.goesOn, index).AddInt(1); l.n.Has(0) {
			count = sym.Min(count, stop)
		} else {
			count = stop
		}
	}
	return fold.Simplify(count.Mul(onlyInt(l.n.In(1).Fact())))
}

// firstFalse returns the first iteration number at which e is not positive, if it then stays so. If not, it is sym.Unknown.
func (l *loop) firstFalse(e sym.Expr, index sym.Symbol) sym.Expr {
	if e.LessEq(sym.Int(0)) == sym.Yes {
		return sym.Int(0)
	}
	// A comparison is a min and a max around a difference, and a conjunction is a min of those.
	if kind, operands := extremumOf(e); operands != nil {
		var ends []sym.Expr
		for _, operand := range operands {
			if operand.Greater(sym.Int(0)) != sym.Yes {
				ends = append(ends, l.firstFalse(operand, index))
			}
		}
		if len(ends) == 0 || kind == sym.KindMax && len(ends) < len(operands) {
			return sym.Unknown()
		}
		return sym.Atom{Kind: kind, Args: ends}.Expr()
	}
	start := fold.AtZero(e, index)
	slope, _ := start.Sub(e).ExactDiv(index.Expr())
	if drop, ok := slope.Const(); !ok || drop <= 0 {
		return sym.Unknown()
	}
	return atLeastZero(infer.Invariant(l.n, start).CeilDiv(slope))
}

// extremumOf returns the operands of which e is the min or the max, if it is either: 1-min(a,b) is max(1-a,1-b).
func extremumOf(e sym.Expr) (kind sym.AtomKind, operands []sym.Expr) {
	constant, terms := e.Terms()
	if len(terms) != 1 || len(terms[0].Factors) != 1 {
		return kind, nil
	}
	a, coef := terms[0].Factors[0], terms[0].Coef
	if a.Kind != sym.KindMin && a.Kind != sym.KindMax {
		return kind, nil
	}
	for _, arg := range a.Args {
		operands = append(operands, arg.MulInt(coef).AddInt(constant))
	}
	if (a.Kind == sym.KindMin) == (coef > 0) {
		return sym.KindMin, operands
	}
	return sym.KindMax, operands
}
