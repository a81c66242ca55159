package attend

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// element is one index into the last axes of a tensor, whose dims are numbers. The leading axes are taken whole.
type element struct {
	lower.Value
	index []int64
}

func (e element) lead() int { return e.Rank() - len(e.index) }

func (e element) equals(other element) bool {
	return e.Value == other.Value && slices.Equal(e.index, other.index)
}

// flat returns the index as one number.
func (e element) flat() (at int64) {
	for i, d := range e.Dims()[e.lead():] {
		size, _ := d.Const()
		at = at*size + e.index[i]
	}
	return at
}

// broadcast returns the element of an operand x that e is computed from.
func (e element) broadcast(x lower.Value) (element, bool) {
	if !x.Fact().Ranked {
		return e, false
	}
	from := element{x, slices.Clone(e.index[max(len(e.index)-x.Rank(), 0):])}
	for i, d := range x.Dims()[from.lead():] {
		if size, known := d.Const(); !known {
			return e, false
		} else if size == 1 {
			from.index[i] = 0
		}
	}
	return from, true
}

// origin follows e back through the nodes that move elements within the last axes.
func origin(m lower.Match, e element) element {
	for {
		n, op := producer(m, e.Value)
		if op == "" || !n.Input(0).Fact().Ranked {
			return e
		}
		from, ok := e.before(n)
		if !ok || from.lead() != e.lead() || !sym.EqualAll(from.Dims()[:e.lead()], e.Dims()[:e.lead()]) {
			return e
		}
		if _, fixed := sym.Consts(from.Dims()[e.lead():]); !fixed {
			return e
		}
		e = from
	}
}

func (e element) before(n *lower.MatchedNode) (element, bool) {
	from := element{n.Input(0), slices.Clone(e.index)}
	switch n.Op() {
	case "Reshape", "Squeeze", "Unsqueeze":
		return e.unravelled(from.Value)
	case "Expand":
		return e.broadcast(from.Value)
	case "Slice":
		return from, from.unslice(n)
	case "Concat", "Split", "Gather":
		axis := lower.Axis(n.Int("axis"), from.Rank())
		if axis < e.lead() {
			return e, false
		}
		return e.beforeAlong(n, axis)
	case "RotaryEmbedding":
		rotated := int64(n.Int("rotary_embedding_dim"))
		return from, e.lead() == 3 && len(e.index) == 1 && rotated != 0 && e.index[0] >= rotated
	}
	return e, false
}

func (e element) unravelled(x lower.Value) (element, bool) {
	if x.Rank() <= e.lead() {
		return e, false
	}
	index, fixed := sym.Consts(x.Dims()[e.lead():])
	if !fixed || slices.Contains(index, 0) {
		return e, false
	}
	at := e.flat()
	for i, size := range slices.Backward(index) {
		index[i], at = at%size, at/size
	}
	return element{x, index}, true
}

// unslice turns an index into the result of a Slice into one into its input, which is e's tensor.
func (e element) unslice(n *lower.MatchedNode) bool {
	starts, known := numbers(n, 1, "starts")
	axes, knownAxes := numbers(n, 3, "axes")
	steps, knownSteps := numbers(n, 4, "steps")
	if !known || !knownAxes || !knownSteps || len(axes) != len(starts) {
		return false
	}
	for i, start := range starts {
		axis, step := lower.Axis(int(axes[i]), e.Rank()), int64(1)
		if i < len(steps) {
			step = steps[i]
		}
		first, fixed := lower.Clamp(sym.Int(start), e.Dim(axis)).Const()
		if axis < e.lead() || !fixed || step < 0 {
			return false
		}
		e.index[axis-e.lead()] = first + step*e.index[axis-e.lead()]
	}
	return true
}

func (e element) beforeAlong(n *lower.MatchedNode, axis int) (element, bool) {
	from, at := element{n.Input(0), slices.Clone(e.index)}, axis-e.lead()
	if n.Op() == "Gather" {
		indices, known := numbers(n, 1, "")
		if !known || n.Input(1).Rank() > 1 || len(indices) == 0 || slices.Min(indices) < 0 {
			return e, false
		} else if n.Input(1).Rank() == 0 {
			from.index = slices.Insert(from.index, at, 0)
		}
		from.index[at] = indices[from.index[at]]
		return from, true
	}
	parts := n.Inputs()
	if n.Op() == "Split" {
		parts = n.Outputs()
	}
	for _, part := range parts {
		if part.IsNone() || !part.Fact().Ranked {
			break
		}
		switch size, fixed := part.Dim(axis).Const(); {
		case !fixed:
			return e, false
		case part == e.Value:
			return from, true
		case n.Op() == "Split":
			from.index[at] += size
		case from.index[at] < size:
			return element{part, from.index}, true
		default:
			from.index[at] -= size
		}
	}
	return e, false
}

// assumptions lists elements of constants that must be equal. A rule cannot see them, so the host checks.
type assumptions [][2]selection

// comparison is two elements of one tensor, by their flat indices after so many leading axes.
type comparison struct {
	of   lower.Value
	lead int
	a, b int64
}

// same reports whether two elements are known to be equal, or can be assumed to be.
func (s *assumptions) same(m lower.Match, a, b element) bool {
	return s.compare(m, a, b, map[comparison]bool{})
}

// compare is same. It skips the comparisons that were made before, since one that failed would have ended the search.
func (s *assumptions) compare(m lower.Match, a, b element, made map[comparison]bool) bool {
	if a, b = origin(m, a), origin(m, b); a.equals(b) || a.Value != b.Value || len(a.index) != len(b.index) {
		return a.equals(b)
	}
	this := comparison{a.Value, a.lead(), a.flat(), b.flat()}
	if made[this] {
		return true
	}
	made[this] = true
	if m.IsConstant(a.Value) {
		at := slices.IndexFunc(*s, func(pair [2]selection) bool { return pair[0].Value == a.Value })
		if at < 0 {
			at, *s = len(*s), append(*s, [2]selection{})
		}
		return (*s)[at][0].add(a) && (*s)[at][1].add(b)
	}
	n, op := producer(m, a.Value)
	inputs := []lower.Value(nil)
	switch op {
	case "Cos", "Sin", "Cast", "Neg", "Mul", "Div":
		inputs = n.Inputs()
	case "Reshape", "Squeeze", "Unsqueeze", "Expand", "Gather", "Slice", "Transpose":
		if keepsLastAxes(n, len(a.index)) {
			inputs = n.Inputs()[:1]
		}
	}
	return len(inputs) > 0 && !slices.ContainsFunc(inputs, func(x lower.Value) bool {
		fromA, ok := a.broadcast(x)
		fromB, _ := b.broadcast(x)
		return !ok || !s.compare(m, fromA, fromB, made)
	})
}

func (s assumptions) require(b *lower.Builder) {
	for _, pair := range s {
		apart := b.Op("Abs", b.Sub(pair[0].build(b), pair[1].build(b)))
		b.Require(b.Equal(b.Reduce("ReduceSum", apart, lower.Axes(0, pair[0].lead+1), false), 0))
	}
}

func keepsLastAxes(n *lower.MatchedNode, count int) bool {
	x, y := n.Input(0), n.Result()
	if !x.Fact().Ranked || x.Rank() < count || !sym.EqualAll(x.Dims()[x.Rank()-count:], y.Dims()[y.Rank()-count:]) {
		return false
	}
	switch lead := x.Rank() - count; n.Op() {
	case "Gather":
		return lower.Axis(n.Int("axis"), x.Rank()) < lead
	case "Slice":
		axes, known := numbers(n, 3, "axes")
		return known && len(axes) > 0 && !slices.ContainsFunc(axes, func(axis int64) bool { return lower.Axis(int(axis), x.Rank()) >= lead })
	case "Transpose":
		perm := n.Ints("perm")
		return len(perm) == x.Rank() && slices.Equal(perm[lead:], lower.Axes(lead, x.Rank()))
	}
	return true
}

// selection is a list of elements of one tensor.
type selection struct {
	lower.Value
	lead    int
	indices []int
}

// add appends an element, and reports whether it is one of the same tensor.
func (s *selection) add(e element) bool {
	if s.IsNone() {
		s.Value, s.lead = e.Value, e.lead()
	}
	s.indices = append(s.indices, int(e.flat()))
	return s.Value == e.Value && s.lead == e.lead()
}

func (s selection) equals(other selection) bool {
	return s.Value == other.Value && slices.Equal(s.indices, other.indices)
}

func (s selection) dims() []sym.Expr {
	return append(s.Dims()[:s.lead], sym.Int(int64(len(s.indices))))
}

func (s selection) isWhole() bool {
	return sym.EqualAll(s.dims(), s.Dims()) && slices.Equal(s.indices, lower.Axes(0, len(s.indices)))
}

// build returns the elements along one axis, after the leading ones.
func (s selection) build(b *lower.Builder) lower.Value {
	if s.isWhole() {
		return s.Value
	}
	x := b.Reshape(s.Value, append(s.Dims()[:s.lead], sym.Product(s.Dims()[s.lead:]...))...)
	first, last := s.indices[0], s.indices[len(s.indices)-1]
	if slices.Equal(s.indices, lower.Axes(first, last+1)) {
		x = b.Narrow(x, s.lead, first, len(s.indices))
	} else {
		x = b.Gather(x, s.lead, s.indices)
	}
	return b.Declare(x, s.Type(), s.dims()...)
}
