package shape

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/fact"
	"github.com/opdock/opdock/sdk/sym"
)

// Output is an output of the node. Setting one that the node lacks does nothing.
type Output struct {
	f     *fact.Fact
	node  *Node // nil if the node lacks it
	index int
}

// NumOutputs counts the node's outputs, omitted ones included.
func (n *Node) NumOutputs() int { return len(n.outputs) }

// HasOut reports whether the node has output i.
func (n *Node) HasOut(i int) bool {
	return i >= 0 && i < len(n.outputs) && !slices.Contains(n.form.GetOmitted(), int32(i))
}

// Out returns output i.
func (n *Node) Out(i int) Output {
	if !n.HasOut(i) {
		return Output{f: new(fact.Fact)}
	}
	return Output{&n.outputs[i], n, i}
}

// Type is the element type so far, which may be dtype.Unknown.
func (o Output) Type() dtype.Type { return o.f.Type }

// Dims returns the dims so far.
func (o Output) Dims() []sym.Expr { return slices.Clone(o.f.Dims) }

// SetType makes the output a tensor of this element type.
func (o Output) SetType(t dtype.Type) Output {
	o.f.Kind, o.f.Type = fact.KindTensor, t
	return o
}

// Set makes the output a tensor with these dims. None make a scalar. A sym.Unknown becomes a fresh symbol.
func (o Output) Set(dims ...sym.Expr) Output {
	o.f.Kind, o.f.Ranked, o.f.Dims = fact.KindTensor, true, slices.Clone(dims)
	return o
}

// Like gives the output the dims of an input if they are known, and its element type if it has none yet.
func (o Output) Like(in Input) Output {
	if o.f.Type == dtype.Unknown {
		o.SetType(in.Type())
	}
	if in.Ranked() {
		o.Set(in.Fact().Dims...)
	}
	return o
}

// SetInts gives an integer or bool output all its elements, in row-major order. They are wrapped to the
// element type, and dropped if there are too many to keep. A sym.Unknown becomes a fresh symbol.
func (o Output) SetInts(elements ...sym.Expr) { o.f.Ints = elements }

// SetReals gives a floating-point output all its elements. They are rounded to the element type, and
// dropped if there are too many to keep.
func (o Output) SetReals(elements ...fact.Real) { o.f.Reals = elements }

// SetNoZeros tells whether it is known that no element is 0.
func (o Output) SetNoZeros(known bool) { o.f.NoZeros = known }

// SetFact replaces all that is known of the output. It is how a rule gives a sequence, an optional or a map.
func (o Output) SetFact(f *fact.Fact) { *o.f = *f }

// finish turns what a rule set into a well-formed fact without unknown integers, and returns it.
// It drops the fields that the host would drop on decoding, so that the next node sees the same fact whether it is
// in this question or in a later one.
func (n *Node) finish(f *fact.Fact) *fact.Fact {
	if f.Kind == fact.KindUnknown {
		*f = fact.Fact{}
		return f
	}
	if f.Kind != fact.KindTensor {
		f.Dims, f.Ints, f.Reals, f.NoZeros = nil, nil, nil, false
		if f.Elem == nil {
			f.Elem = &fact.Fact{}
		}
		if f.Kind != fact.KindMap && f.Length.IsUnknown() {
			f.Length = n.freshLength(f.Kind)
		}
		f.Items = slices.Clone(f.Items)
		for i, item := range f.Items {
			f.Items[i] = n.finish(new(*item))
		}
		return f
	}
	n.checkRank(len(f.Dims))
	for _, d := range f.Dims {
		if _, most := d.Bounds(); most < 0 {
			n.Invalid("the output would be %s, with a negative dim", f)
		}
	}
	if slices.ContainsFunc(f.Dims, sym.Expr.IsUnknown) {
		f.Dims = n.named(f.Dims)
	}
	ints, reals := f.Ints, f.Reals
	f.Ints, f.Reals = nil, nil
	if len(ints)+len(reals) == 0 {
		return f
	}
	switch count, ok := f.Count(); {
	case !ok || !fact.Holds(f.Type, count):
	case f.Type.IsFloat() && count == int64(len(reals)):
		f.Reals = rounded(f.Type, reals)
	case !f.Type.IsFloat() && count == int64(len(ints)):
		f.Ints = n.wrapped(f.Type, ints)
	}
	return f
}

func (n *Node) freshLength(kind fact.Kind) sym.Expr {
	if kind == fact.KindOptional {
		return n.FreshIn(0, 1)
	}
	return n.Fresh()
}

// named returns a copy of dims with a fresh symbol for each unknown one.
func (n *Node) named(dims []sym.Expr) []sym.Expr {
	dims = slices.Clone(dims)
	for i, d := range dims {
		if d.IsUnknown() {
			dims[i] = n.Fresh()
		}
	}
	return dims
}

func (n *Node) freshElement(t dtype.Type) sym.Expr {
	if t == dtype.Bool {
		return n.FreshIn(0, 1)
	}
	return n.FreshIn(sym.NegInf, sym.PosInf)
}

func (n *Node) wrapped(t dtype.Type, elements []sym.Expr) []sym.Expr {
	out := make([]sym.Expr, len(elements))
	for i, e := range elements {
		out[i] = wrap(t, e)
	}
	if !slices.ContainsFunc(out, func(e sym.Expr) bool { return !e.IsUnknown() }) {
		return nil
	}
	for i, e := range out {
		if e.IsUnknown() {
			out[i] = n.freshElement(t)
		}
	}
	return out
}

// wrap returns e as an element of type t, or sym.Unknown if it may overflow.
func wrap(t dtype.Type, e sym.Expr) sym.Expr {
	if v, ok := e.Const(); ok {
		if t == dtype.Uint64 && v < 0 {
			return sym.Unknown()
		}
		return sym.Int(t.Wrap(v))
	}
	if t == dtype.Int64 || t == dtype.Bool || e.IsUnknown() {
		return e
	}
	least, most := t.IntLimits()
	if lo, hi := e.Bounds(); lo >= least && hi <= most || t == dtype.Int32 && sizeLike(e) {
		return e
	}
	return sym.Unknown()
}

// sizeLike reports whether e is modest arithmetic on sizes. Models that hold their shapes in int32
// take for granted that such values fit.
func sizeLike(e sym.Expr) bool {
	v, ok := e.Eval(func(s sym.Symbol) (int64, bool) { return min(max(s.Min, 1), s.Max), s.Min >= 0 })
	return ok && v > math.MinInt32>>8 && v < math.MaxInt32>>8
}

func rounded(t dtype.Type, elements []fact.Real) []fact.Real {
	if !slices.ContainsFunc(elements, func(r fact.Real) bool { return r.Den == 0 || !r.Num.IsUnknown() }) {
		return nil
	}
	out := slices.Clone(elements)
	for i, r := range out {
		if r.Den != 0 {
			num, ok := r.Num.Const()
			if !ok {
				continue
			}
			r.Value = float64(num) / float64(r.Den)
		}
		out[i] = fact.Real{Value: t.Round(r.Value)}
	}
	return out
}
