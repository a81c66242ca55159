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

var reshapeShapes = []sdk.Rule{
	sdk.Shape("Flatten", flattenShape),
	sdk.Shape("Reshape", reshapeShape),
	sdk.Shape("Squeeze", squeezeShape),
	sdk.Shape("Unsqueeze", unsqueezeShape),
}

// setReshaped gives the output new dims and the input's elements.
func setReshaped(n *shape.Node, dims ...sym.Expr) {
	n.Out(0).Set(dims...).SetMoved(func() *shape.Value { return n.In(0).Value().Reshape(n.Numbers(dims...)...) })
}

func flattenShape(n *shape.Node) {
	n.Out(0).Set(sym.Unknown(), sym.Unknown())
	dims := n.In(0).Dims()
	axis := len(dims)
	if n.Int("axis") != int64(axis) {
		axis = n.Axis("axis", len(dims))
	}
	setReshaped(n, sym.Product(dims[:axis]...), sym.Product(dims[axis:]...))
}

func squeezeShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axes, known := infer.Axes(n, 1)
	if !known {
		setReshaped(n, n.FreshDims(len(dims)-len(n.In(1).Elements()))...)
		return
	}
	var dropped []int
	for _, axis := range axes {
		dropped = append(dropped, n.Wrap(axis, len(dims)))
		n.Same(dims[dropped[len(dropped)-1]], sym.Int(1))
	}
	for i, d := range dims {
		if len(axes) == 0 && d.Eq(sym.Int(1)) != sym.No {
			if !d.Is(1) {
				n.Stop() // the rank depends on whether this dim is 1
			}
			dropped = append(dropped, i)
		}
	}
	setReshaped(n, infer.Reduced(dims, dropped, false)...)
}

func unsqueezeShape(n *shape.Node) {
	dims := n.In(0).Dims()
	axes, known := infer.Axes(n, 1)
	if !known {
		setReshaped(n, n.FreshDims(len(dims)+len(n.In(1).Elements()))...)
		return
	}
	for _, axis := range slices.Sorted(slices.Values(n.WrapAll(axes, len(dims)+len(axes)))) {
		dims = slices.Insert(dims, axis, sym.Int(1))
	}
	setReshaped(n, dims...)
}

func reshapeShape(n *shape.Node) {
	r := reshaping{n: n, total: sym.Unknown(), open: -1}
	if n.Opset() < 5 {
		r.dims = sym.Ints(n.Ints("shape")...)
	} else {
		r.dims = n.In(1).Elements()
	}
	if n.In(0).Ranked() {
		r.input = n.In(0).Dims()
		r.total = sym.Product(r.input...)
	}
	r.readNumbers()
	target := slices.Clone(r.dims)
	r.readSymbols()
	if n.FromFile() {
		r.allowForEmpty(target)
	}
	if r.open >= 0 {
		if n.FromFile() && !n.Bool("allowzero") && slices.ContainsFunc(r.dims, isZero) {
			n.Invalid("the -1 in %s could be any size, since another dim is 0", fact.FormatDims(r.dims))
		}
		r.dims[r.open] = r.rest(r.open)
	}
	if count := sym.Product(r.dims...); count.Eq(r.total) == sym.No || r.total.Is(0) && n.AssumePositive(count) {
		n.Invalid("cannot reshape %s to %s", fact.FormatDims(r.input), fact.FormatDims(r.dims))
	}
	setReshaped(n, r.dims...)
}

func isZero(e sym.Expr) bool { return e.Is(0) }

// reshaping turns the elements of Reshape's second input into dims.
type reshaping struct {
	n           *shape.Node
	input, dims []sym.Expr
	total       sym.Expr // the input's elements
	open        int      // where the -1 is, or -1
	// counted means that the dims were found from the number of elements, or agree with it.
	counted bool
	// general lists the dims that hold whatever their element is.
	general []int
}

func (r *reshaping) readNumbers() {
	for i, e := range r.dims {
		switch v, ok := e.Const(); {
		case !ok:
		case v < -1 || v == -1 && r.open >= 0:
			r.n.Invalid("the shape %s may hold one -1 and no other negative number", fact.FormatDims(r.dims))
		case v == -1:
			r.open = i
		case v == 0 && !r.n.Bool("allowzero"):
			r.dims[i] = r.n.In(0).Dim(i)
		}
	}
}

// readSymbols deals with the symbolic elements that may be -1 or a copying 0 in some run. The dims that it
// finds hold if the input is not empty.
func (r *reshaping) readSymbols() {
	guarded := make([]bool, len(r.dims))
	for i, e := range r.dims {
		if _, number := e.Const(); number {
			continue
		}
		if d, ok := guardedDim(e); ok && r.open < 0 {
			r.dims[i], guarded[i] = d, true
		} else if d := sym.Max(e, sym.Int(0)); slices.ContainsFunc(r.input, d.Equal) {
			r.dims[i] = d // the length of a Range up to e, which differs from e only if the input is empty
		} else if !r.divides(e) {
			// Rounding toward zero, and guards against 0, leave terms that matter only if the input is empty.
			if d := shape.WhenFilled(e, r.input...); r.divides(d) && isSizeOf(d, r.input) {
				r.dims[i] = d
			}
		}
	}
	// Elements that account for the whole input are plain: one that were 0 or -1 would leave it empty.
	if r.counted = r.open < 0 && !r.total.Is(0) && sym.Product(r.dims...).Equal(r.total); r.counted {
		return
	}
	var doubtful []int
	for i, e := range r.dims {
		if !guarded[i] && (r.mayBeOpen(e) || r.mayCopy(i)) {
			doubtful = append(doubtful, i)
		}
	}
	if r.open < 0 && len(doubtful) == 1 && !r.total.IsUnknown() {
		if rest := r.rest(doubtful[0]); !rest.HasFresh() || r.dims[doubtful[0]].HasFresh() {
			r.dims[doubtful[0]], r.counted = rest, true
			return
		}
	}
	for _, i := range doubtful {
		r.dims[i], r.general = r.generalDim(i, r.dims[i]), append(r.general, i)
	}
}

// generalDim is the dim that element i gives, whether or not it is 0 or -1.
func (r *reshaping) generalDim(i int, e sym.Expr) sym.Expr {
	switch {
	case r.mayBeOpen(e) || e.HasFresh() && !fold.NonNegative(e):
		return r.n.Fresh()
	case r.zeroStays(i, e):
		return e
	}
	return fold.Select(fold.Equal(e, sym.Int(0)), r.n.In(0).Dim(i), e)
}

// allowForEmpty corrects the dims for the runs in which the input is empty. An element that is 0 then copies
// a dim that need not be 0, and a later operator may carry that dim into a tensor that is not empty.
func (r *reshaping) allowForEmpty(target []sym.Expr) {
	var unsure []int
	var elements []sym.Expr
	changed := false
	for i, e := range target {
		if !r.holdsWhenEmpty(i, e) {
			unsure, elements, changed = append(unsure, i), append(elements, e), changed || !e.Equal(r.dims[i])
		}
	}
	if len(unsure) == 0 {
		return
	}
	// Where all the other dims are positive, the number of elements leaves one no choice.
	others := slices.Delete(slices.Clone(r.dims), unsure[0], unsure[0]+1)
	alone := r.counted && len(unsure) == 1
	switch _, numbers := sym.Consts(others); {
	case numbers && r.open < 0 && !r.total.IsUnknown() && r.n.AssumePositive(others...):
		if !r.counted {
			r.dims[unsure[0]] = r.rest(unsure[0])
		}
	case !changed && r.n.AssumePositive(elements...):
	case alone && r.n.AssumePositive(others...):
	case !r.total.IsUnknown() && !r.total.HasFresh() && r.n.AssumePositive(r.input...):
	default:
		for _, i := range unsure {
			if r.dims[i] = r.generalDim(i, target[i]); r.dims[i].HasFresh() && !r.dims[i].Equal(target[i]) {
				r.dims[i] = r.n.Fresh() // it says as much, and stays short
			}
		}
	}
}

// holdsWhenEmpty reports whether the dim found for element i is right even if the input is empty.
func (r *reshaping) holdsWhenEmpty(i int, e sym.Expr) bool {
	if _, number := e.Const(); number || slices.Contains(r.general, i) {
		return true
	}
	if d, guarded := guardedDim(e); guarded && r.counted && d.Equal(r.dims[i]) {
		return true
	}
	return e.Equal(r.dims[i]) && !r.mayBeOpen(e) && r.zeroStays(i, e)
}

// zeroStays reports whether element i gives a dim of 0 in every run in which it is 0.
func (r *reshaping) zeroStays(i int, e sym.Expr) bool {
	switch {
	case r.n.Bool("allowzero") || e.Eq(sym.Int(0)) == sym.No:
		return true
	case !r.n.In(0).Ranked():
		return false
	case i >= len(r.input): // there is no dim to copy, so the run fails
		return true
	}
	_, factor := r.input[i].ExactDiv(e)
	return factor || shape.WhenFilled(fold.Equal(e, sym.Int(0)), r.input[i]).Is(0)
}

func (r *reshaping) mayBeOpen(e sym.Expr) bool {
	return r.open < 0 && e.Eq(sym.Int(-1)) != sym.No && !slices.ContainsFunc(r.input, e.Equal)
}

// mayCopy reports whether element i may be 0 while the input is not empty.
func (r *reshaping) mayCopy(i int) bool {
	e := r.dims[i]
	if _, number := e.Const(); number || r.n.Bool("allowzero") || e.Eq(sym.Int(0)) == sym.No {
		return false
	}
	if r.n.In(0).Ranked() && (i >= len(r.input) || e.Equal(r.input[i]) || r.divides(e)) {
		return false
	}
	// The sizes of an input that nobody knows are taken to be those that the model reshapes it by.
	sizes := r.input
	if r.total.IsUnknown() || r.total.HasFresh() {
		sizes = nil
		for _, s := range e.Symbols() {
			sizes = append(sizes, s.Expr())
		}
	}
	return !shape.WhenFilled(fold.Equal(e, sym.Int(0)), sizes...).Is(0)
}

func (r *reshaping) divides(e sym.Expr) bool {
	_, ok := r.total.ExactDiv(e)
	return ok
}

// rest is the dim at i that keeps the number of elements.
func (r *reshaping) rest(i int) sym.Expr {
	if !r.n.In(0).Ranked() {
		return sym.Unknown()
	}
	// Equal dims cancel first, so that a long product does not pass the size cap of expressions.
	// With allowzero, ONNX Runtime lets a 0 cancel too.
	input, others := slices.Clone(r.input), sym.Int(1)
	for j, d := range r.dims {
		if k := slices.IndexFunc(input, d.Equal); j != i && k >= 0 && (!d.Is(0) || r.n.Bool("allowzero")) {
			input = slices.Delete(input, k, k+1)
		} else if j != i {
			others = others.Mul(d)
		}
	}
	return sym.Product(input...).FloorDiv(others)
}

// guardedDim returns d if e is d+min(d,1)-1, which is d unless d is 0, and then -1. Below opset 14 there is no
// allowzero, so that is how lowering writes a dim that may be 0.
func guardedDim(e sym.Expr) (sym.Expr, bool) {
	_, terms := e.Terms()
	for _, t := range terms {
		if len(t.Factors) == 1 && t.Factors[0].Kind == sym.KindMin {
			guard := t.Factors[0].Expr()
			if d := e.Sub(guard).AddInt(1); sym.Min(d, sym.Int(1)).Equal(guard) {
				return d, true
			}
		}
	}
	// The min is d itself where d is at most 1.
	if d, ok := e.AddInt(1).ExactDiv(sym.Int(2)); ok && len(terms) > 0 && fold.NonNegative(d) && fold.NonNegative(fold.Not(d)) {
		return d, true
	}
	return e, false
}
