package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/plugins/internal/infer"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

var controlShapes = []sdk.Rule{
	sdk.Shape("If", ifShape),
	sdk.Shape("Loop", loopShape),
	sdk.Shape("Scan", scanShape),
}

func ifShape(n *shape.Node) {
	branch := func(name string) []*fact.Fact { return infer.Body(n, name, n.NumOutputs()) }
	var results []*fact.Fact
	switch cond := onlyInt(n.In(0).Fact()); {
	case cond.Is(1):
		results = branch("then_branch")
	case cond.Is(0):
		results = branch("else_branch")
	default:
		results = branch("then_branch")
		for i, other := range branch("else_branch") {
			results[i] = fact.Join(results[i], other, func(a, b sym.Expr) sym.Expr {
				if !a.Equal(b) && (cond.HasFresh() || a.HasFresh() || b.HasFresh()) {
					return sym.Unknown()
				}
				return fold.Select(cond, a, b)
			})
		}
	}
	for i, f := range results {
		n.Out(i).SetFact(f)
	}
}

// iteration is what holds for every run of a loop's body.
type iteration struct {
	initial []*fact.Fact // of the carried values
	carried []*fact.Fact // between any two runs, with sym.Unknown for what varies
	entered []*fact.Fact // the same, with a fresh symbol for what varies
	results []*fact.Fact // of the body: the carried values, then the scanned ones
}

// iterate runs a body until the facts of the carried values stop changing. They only ever lose detail, so it ends.
func iterate(n *shape.Node, initial []*fact.Fact, body func(carried []*fact.Fact) []*fact.Fact) iteration {
	if len(initial) > n.NumOutputs() {
		n.Invalid("the node carries %d values, but has %d outputs", len(initial), n.NumOutputs())
	}
	it := iteration{initial: initial, entered: make([]*fact.Fact, len(initial))}
	for _, f := range initial {
		it.carried = append(it.carried, withInts(infer.Outline(f), f.Ints))
	}
	for changed := true; changed; {
		for i, f := range it.carried {
			it.entered[i] = infer.Named(n, f)
		}
		it.results, changed = body(it.entered), false
		for i, f := range it.carried {
			it.carried[i] = infer.Join(f, withInts(infer.InvariantFact(n, it.results[i]), it.results[i].Ints))
			changed = changed || !f.Equal(it.carried[i])
		}
	}
	return it
}

// withInts puts elements back, so that a shape which the body only passes on stays known.
func withInts(f *fact.Fact, ints []sym.Expr) *fact.Fact {
	g := *f
	g.Ints = ints
	return &g
}

// final is carried value i after this many runs.
func (it iteration) final(n *shape.Node, i int, runs sym.Expr) *fact.Fact {
	f, first, entered, next := *it.carried[i], it.initial[i], it.entered[i], it.results[i]
	switch vague := f.Kind == fact.KindUnknown || f.Kind == fact.KindTensor && !f.Ranked; {
	case vague && runs.Greater(sym.Int(0)) == sym.Yes:
		return infer.InvariantFact(n, next)
	case f.Kind == fact.KindOptional && next.Kind == f.Elem.Kind:
		return f.Elem
	}
	// What varies is still known if each run sets it to one value, or adds one amount to it.
	after := func(first, entered, next sym.Expr) sym.Expr {
		if last := infer.Invariant(n, next); !last.IsUnknown() {
			return fold.Select(fold.Greater(runs, sym.Int(0)), last, first)
		}
		return first.Add(runs.Mul(infer.Invariant(n, next.Sub(entered))))
	}
	f.Dims = slices.Clone(f.Dims)
	for axis, d := range f.Dims {
		if d.IsUnknown() {
			f.Dims[axis] = after(first.Dims[axis], entered.Dims[axis], next.Dims[axis])
		}
	}
	if f.Kind == fact.KindSequence && f.Length.IsUnknown() {
		f.Length = after(first.Length, entered.Length, next.Length)
	}
	return &f
}

// stacked is result i of every run, joined along a new axis.
func (it iteration) stacked(n *shape.Node, i int, axis int64, runs sym.Expr) *fact.Fact {
	f := infer.InvariantFact(n, it.results[i])
	if !f.Ranked {
		return fact.Unranked(f.Type)
	}
	return fact.Tensor(f.Type, slices.Insert(f.Dims, n.Wrap(axis, len(f.Dims)+1), runs)...)
}

func scanShape(n *shape.Node) {
	inputs, batch := scanInputs(n)
	states := len(inputs) - int(min(n.Positive("num_scan_inputs"), int64(len(inputs))+1))
	if states < 0 {
		n.Invalid("attribute \"num_scan_inputs\" is %d, but there are %d inputs", n.Int("num_scan_inputs"), len(inputs))
	}
	runs := sym.Unknown()
	for i, axis := range n.IntsOf("scan_input_axes", len(inputs)-states, 0) {
		var length sym.Expr
		inputs[states+i], length = withoutScanAxis(n, inputs[states+i], axis)
		runs = n.Same(runs, length)
	}
	it := iterate(n, inputs[:states], func(carried []*fact.Fact) []*fact.Fact {
		return infer.Body(n, "body", n.NumOutputs(), slices.Concat(carried, inputs[states:])...)
	})
	axes := n.IntsOf("scan_output_axes", n.NumOutputs()-states, 0)
	for i := range n.NumOutputs() {
		var f *fact.Fact
		if i < states {
			f = it.final(n, i, runs)
		} else {
			f = it.stacked(n, i, axes[i-states], runs)
		}
		if f.Ranked {
			f = fact.Tensor(f.Type, slices.Concat(batch, f.Dims)...)
		}
		n.Out(i).SetFact(f)
	}
}

// scanInputs returns the states and scanned inputs. At opset 8 they follow the sequence lengths, and have a
// batch dim that the body does not see.
func scanInputs(n *shape.Node) (inputs []*fact.Fact, batch []sym.Expr) {
	if n.Opset() >= 9 {
		for _, in := range n.Inputs() {
			inputs = append(inputs, in.Fact())
		}
		return inputs, nil
	}
	size := sym.Unknown()
	for i := 1; i < n.NumInputs(); i++ {
		f, d := withoutScanAxis(n, n.In(i).Fact(), 0)
		inputs, size = append(inputs, f), n.Same(size, d)
	}
	return inputs, []sym.Expr{size}
}

func withoutScanAxis(n *shape.Node, f *fact.Fact, axis int64) (slice *fact.Fact, length sym.Expr) {
	if !f.Ranked {
		return fact.Unranked(f.Type), n.Fresh()
	}
	i := n.Wrap(axis, len(f.Dims))
	return fact.Tensor(f.Type, slices.Concat(f.Dims[:i], f.Dims[i+1:])...), f.Dims[i]
}
