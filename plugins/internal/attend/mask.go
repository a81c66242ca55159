package attend

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Absorbing is the bias at and below which float32 rounds a score away, so that adding it is the same as choosing it.
const Absorbing = -1e30

// Mask is what is known of an attention's bias at every size.
type Mask struct {
	// Causal says that no query sees a later key, where the last query is at the last key.
	Causal bool
	// Window, unless 0, is how many keys a query sees, its own among them.
	Window int
	// Exact says that the bias is 0, except where Causal, Window or padding hides a key.
	Exact bool
	// Fill is the greatest bias of a hidden key.
	Fill float64

	// padding has the conditions that depend on no query or head, and gates counts the biases that add up.
	padding []flag
	gates   int
}

// flag is a bool tensor, or its negation.
type flag struct {
	view
	negated bool
}

// Padded reports whether some keys are hidden from all the queries of a batch entry.
func (k Mask) Padded() bool { return len(k.padding) > 0 }

// Unpadded reports whether Causal and Window say all. Each query then has a key.
func (k Mask) Unpadded() bool { return k.Exact && !k.Padded() }

// OnlyPadded reports whether the bias is Fill where Kept is false, and 0 elsewhere.
func (k Mask) OnlyPadded() bool {
	return k.Exact && k.Padded() && !k.Causal && (k.gates == 1 || math.IsInf(k.Fill, -1))
}

// Kept returns [batch, keys], true for a key that is not padding.
func (a *Attention) Kept(b *lower.Builder) (kept lower.Value) {
	for _, f := range a.Mask.padding {
		x := f.as(b, layout{{batch}, {feature}})
		if f.negated {
			x = b.Not(x)
		}
		if !kept.IsNone() {
			x = b.And(kept, x)
		}
		kept = x
	}
	return b.Expand(kept, a.Batch, a.Keys)
}

// PaddingSource returns the one matrix, with a row for each batch entry, whose elements tell padding. It may be None.
func (a *Attention) PaddingSource() lower.Value {
	if len(a.Mask.padding) != 1 {
		return lower.Value{}
	}
	x := a.Mask.padding[0].Value
	moving := []string{"Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice", "Gather", "GatherND", "Not"}
	negated := a.Mask.padding[0].negated
	for n, op := producer(a.match, x); slices.Contains(moving, op); n, op = producer(a.match, x) {
		x, negated = n.Input(0), negated != (op == "Not")
	}
	if negated || a.match.Producer(x) != nil || !x.Fact().Ranked || x.Rank() != 2 || !x.Dim(0).Equal(a.Batch) {
		return lower.Value{}
	}
	return x
}

// maskReader reads the nodes that compute a mask, for so many queries and keys.
type maskReader struct {
	Mask
	m             lower.Match
	queries, keys sym.Expr
	visits        int
}

// maxVisits bounds the reading of a mask. A value is read once for each path to it, and paths can double at every node.
const maxVisits = 1 << 12

// spent counts a visit, and reports whether there have been too many. The mask is then not Exact.
func (r *maskReader) spent() bool {
	if r.visits++; r.visits > maxVisits {
		r.Exact = false
	}
	return r.visits > maxVisits
}

func readMask(m lower.Match, steps []step, queries, keys sym.Expr) Mask {
	none := Mask{Exact: true, Fill: math.Inf(-1)}
	r := maskReader{Mask: none, m: m, queries: queries, keys: keys}
	for _, s := range steps {
		switch s.op {
		case "Add":
			r.added(s.view)
		case "Where":
			r.gate(s.number)
			r.keep(s.flag)
		case "Max":
			r.Fill = max(r.Fill, s.number)
		default:
			r.Mask = none
			r.Exact = false
		}
	}
	if r.Window > 0 && !r.Causal {
		r.Window, r.Exact = 0, false
	}
	return r.Mask
}

func (r *maskReader) gate(fill float64) { r.gates, r.Fill = r.gates+1, max(r.Fill, fill) }

// uniform returns the number that fills a tensor.
func (r *maskReader) uniform(x lower.Value) (float64, bool) {
	switch n, op := producer(r.m, x); op {
	case "Expand", "Reshape", "Unsqueeze":
		return r.uniform(n.Input(0))
	case "ConstantOfShape":
		if t := n.Attr("value").GetT(); t != nil && t.Type().IsFloat() {
			values, _ := t.Floats()
			return first(values)
		} else if t != nil {
			values, _ := t.Ints()
			return first(values)
		}
		return 0, true
	}
	values, _ := x.Fact().Floats()
	return first(values)
}

func first[T float64 | int64](values []T) (value float64, allEqual bool) {
	if len(slices.Compact(values)) != 1 {
		return 0, false
	}
	return float64(values[0]), true
}

// added reads a tensor that is added to the scores.
func (r *maskReader) added(w view) {
	if x, ok := r.uniform(w.Value); ok && x == 0 || r.spent() {
		return
	}
	w, n, op := unmoved(r.m, w)
	inputs, ok := operandViews(w, n, op)
	switch {
	case !ok:
	case op == "Add":
		r.added(inputs[0])
		r.added(inputs[1])
		return
	case op == "Where":
		for i := 1; i <= 2; i++ {
			if fill, ok := r.uniform(n.Input(i)); ok && fill <= Absorbing {
				r.gate(fill)
				r.keep(flag{inputs[0], i == 1})
				r.added(inputs[3-i])
				return
			}
		}
	case op == "Trilu":
		fill, uniform := r.uniform(n.Input(0))
		if filled, ok := r.triangle(w, n); ok && uniform && fill <= Absorbing && r.limit(filled.not()) {
			r.gate(fill)
			return
		}
	}
	r.Exact = false
}

// operandViews returns the views of the inputs of a node whose inputs broadcast to its result.
func operandViews(w view, n *lower.MatchedNode, op string) (inputs []view, ok bool) {
	if op == "" {
		return nil, false
	}
	for _, x := range n.Inputs() {
		if x.IsNone() {
			return nil, false
		}
		input, ok := w.broadcast(x)
		if !ok {
			return nil, false
		}
		inputs = append(inputs, input)
	}
	return inputs, true
}

// keep reads a condition that a key must meet to be seen.
func (r *maskReader) keep(f flag) {
	if x, ok := r.uniform(f.Value); ok && (x != 0) != f.negated || r.spent() {
		return
	}
	w, n, op := unmoved(r.m, f.view)
	inputs, ok := operandViews(w, n, op)
	switch {
	case !ok:
	case op == "Not":
		r.keep(flag{inputs[0], !f.negated})
		return
	case op == "Cast" && r.choosesNumbers(n.Input(0)):
		inputs[0].Value = r.m.Producer(n.Input(0)).Input(0)
		r.keep(flag{inputs[0], !f.negated})
		return
	case op == "And" && !f.negated, op == "Or" && f.negated:
		r.keep(flag{inputs[0], f.negated})
		r.keep(flag{inputs[1], f.negated})
		return
	default:
		if holds, ok := r.condition(w, n, inputs); ok && (f.negated && r.limit(holds.not()) || !f.negated && r.limit(holds)) {
			return
		}
	}
	if w.has(position) || !w.heads().Is(1) {
		r.Exact = false
	} else {
		r.padding = append(r.padding, flag{w, f.negated})
	}
}

// choosesNumbers reports whether x is 0 where a condition holds, and another number elsewhere.
func (r *maskReader) choosesNumbers(x lower.Value) bool {
	n, op := producer(r.m, x)
	if op != "Where" || !n.Input(1).Is(0) || !hasDimsOf(n.Input(0), x) {
		return false
	}
	other, known := n.Input(2).Const()
	return known && other != 0
}

// linear is query*i + key*j + rest for query i and key j. As a condition, it says that this is not negative.
type linear struct {
	query, key int64
	rest       sym.Expr
}

func (l linear) plus(o linear, sign int64) linear {
	return linear{l.query + sign*o.query, l.key + sign*o.key, l.rest.Add(o.rest.MulInt(sign))}
}

func (l linear) not() linear { return linear{rest: sym.Int(-1)}.plus(l, -1) }

func (r *maskReader) condition(w view, n *lower.MatchedNode, inputs []view) (linear, bool) {
	switch op := n.Op(); op {
	case "Trilu":
		x, uniform := r.uniform(n.Input(0))
		l, ok := r.triangle(w, n)
		return l, ok && uniform && x != 0
	case "Less", "LessOrEqual", "Greater", "GreaterOrEqual":
		x, okX := r.index(inputs[0])
		y, okY := r.index(inputs[1])
		if op == "Less" || op == "GreaterOrEqual" {
			x, y = y, x
		}
		if op == "Less" || op == "Greater" {
			return y.plus(x, -1).not(), okX && okY
		}
		return y.plus(x, -1), okX && okY
	}
	return linear{}, false
}

// triangle returns where a Trilu keeps its input.
func (r *maskReader) triangle(w view, n *lower.MatchedNode) (linear, bool) {
	rank, shift := len(w.axes), linear{}
	ok := rank >= 2 && slices.Equal(w.axes[rank-2], []role{position}) && slices.Equal(w.axes[rank-1], []role{feature}) &&
		w.size[position].Equal(r.queries) && w.size[feature].Equal(r.keys)
	if k := n.Input(1); !k.IsNone() {
		elements, _ := k.Fact().Elements()
		if len(elements) != 1 {
			return shift, false
		}
		shift.rest = elements[0]
	}
	if n.Int("upper") != 0 {
		return linear{query: -1, key: 1}.plus(shift, -1), ok
	}
	return linear{query: 1, key: -1}.plus(shift, 1), ok
}

// index reads an integer tensor that counts queries and keys.
func (r *maskReader) index(w view) (linear, bool) {
	if w.Type() != dtype.Int64 && w.Type() != dtype.Int32 || r.spent() {
		return linear{}, false
	}
	if elements, _ := w.Fact().Elements(); len(elements) > 0 {
		for i, e := range elements {
			if !e.Equal(elements[0].AddInt(int64(i))) {
				return linear{}, false
			}
		}
		return r.counting(w, elements[0])
	}
	w, n, op := unmoved(r.m, w)
	if op == "Range" {
		start, _ := n.Input(0).Fact().Elements()
		if len(start) == 1 && n.Input(2).Is(1) {
			return r.counting(w, start[0])
		}
	}
	if inputs, ok := operandViews(w, n, op); ok && (op == "Add" || op == "Sub") {
		x, okX := r.index(inputs[0])
		y, okY := r.index(inputs[1])
		if op == "Sub" {
			return x.plus(y, -1), okX && okY
		}
		return x.plus(y, 1), okX && okY
	}
	return linear{}, false
}

// counting describes a tensor whose elements count up from start.
func (r *maskReader) counting(w view, start sym.Expr) (linear, bool) {
	switch order := w.order(); {
	case len(order) == 0:
		return linear{rest: start}, true
	case slices.Equal(order, []role{position}):
		return linear{query: 1, rest: start}, w.size[position].Equal(r.queries)
	default:
		return linear{key: 1, rest: start}, slices.Equal(order, []role{feature}) && w.size[feature].Equal(r.keys)
	}
}

// limit notes a condition if it is causality or a window, or always holds.
func (r *maskReader) limit(l linear) bool {
	if r.queries.Is(1) {
		l.query = -l.key // the one query is number 0
	}
	cached := r.keys.Sub(r.queries)
	if l.query == 1 && l.key == -1 && l.rest.Equal(cached) && cached.GreaterEq(sym.Int(0)) == sym.Yes {
		r.Causal = true
		return true
	}
	if window, fixed := l.rest.Add(cached).AddInt(1).Const(); l.query == -1 && l.key == 1 && fixed && window > 0 && window <= math.MaxInt32 {
		if r.Window == 0 || int(window) < r.Window {
			r.Window = int(window)
		}
		return true
	}
	return l.query >= 0 && l.key >= 0 && l.rest.GreaterEq(sym.Int(0)) == sym.Yes
}
