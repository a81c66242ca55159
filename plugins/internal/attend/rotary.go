package attend

import (
	"slices"

	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// maxWidth bounds the features of a head that are followed one by one.
const maxWidth = 1024

// Rotary is a rotary embedding: pairs of the first features of each head are turned by an angle for each position.
// It is recognised by what each feature of the result is computed from, so slices, stacks and signs may come in any order.
type Rotary struct {
	Pairs int
	// Interleaved pairs neighbours. Otherwise the pairs lie in two halves.
	Interleaved bool

	result   view
	input    selection
	cos, sin table
	assumed  assumptions
}

// table has a cosine or a sine for each pair.
type table struct {
	selection
	// rows is set if the table is that of a RotaryEmbedding node, and ids if that has position ids.
	rows, ids lower.Value
	view      view
}

// summand is a feature of the input times an element of a table.
type summand struct {
	x, by    element
	negative bool
}

// signed is origin, through negations too.
func signed(m lower.Match, e element, negative bool) (element, bool) {
	e = origin(m, e)
	if n, op := producer(m, e.Value); op == "Neg" {
		return signed(m, element{n.Input(0), e.index}, !negative)
	}
	return e, negative
}

// summands returns the two products that e is the sum of, or nil.
func summands(m lower.Match, e element) (two []summand) {
	n, op := producer(m, e.Value)
	if op == "RotaryEmbedding" && e.Rank() == 4 && len(e.index) == 1 {
		return turnedByNode(m, n, e.index[0])
	} else if op != "Add" && op != "Sub" {
		return nil
	}
	for i, part := range n.Inputs() {
		if !hasDimsOf(part, e.Value) {
			return nil
		}
		product, negative := signed(m, element{part, e.index}, op == "Sub" && i == 1)
		mul, op := producer(m, product.Value)
		if op != "Mul" {
			return nil
		}
		x, by := mul.Input(0), mul.Input(1)
		if !hasDimsOf(x, product.Value) {
			x, by = by, x
		}
		factor, ok := product.broadcast(by)
		if !ok || !hasDimsOf(x, product.Value) || by.Rank() < len(product.index) {
			return nil
		}
		feature, negative := signed(m, element{x, product.index}, negative)
		two = append(two, summand{feature, factor, negative})
	}
	return two
}

func turnedByNode(m lower.Match, n *lower.MatchedNode, at int64) []summand {
	cos, sin := n.Input(1), n.Input(2)
	if !cos.Fact().Ranked || !hasDimsOf(sin, cos) || cos.Rank() < 2 {
		return nil
	}
	pairs, _ := cos.Dim(-1).Const()
	if at >= 2*pairs {
		return nil
	}
	pair, partner := at%pairs, (at+pairs)%(2*pairs)
	if n.Int("interleaved") != 0 {
		pair, partner = at/2, at^1
	}
	own, other := summand{by: element{cos, []int64{pair}}}, summand{by: element{sin, []int64{pair}}}
	own.x, own.negative = signed(m, element{n.Input(0), []int64{at}}, false)
	other.x, other.negative = signed(m, element{n.Input(0), []int64{partner}}, partner > at)
	return []summand{own, other}
}

// readRotary returns the embedding that computes w, or nil.
func readRotary(m lower.Match, w view) *Rotary {
	width, _ := w.size[feature].Const()
	if len(w.axes) != 4 || !slices.Equal(w.axes[3], []role{feature}) || width < 2 || width > maxWidth || !w.Type().IsFloat() {
		return nil
	}
	features := make([]element, width)
	var turned [][]summand
	for i := range features {
		features[i] = origin(m, element{w.Value, []int64{int64(i)}})
		if len(turned) == i && (i == 0 || features[i].Value != turned[0][0].x.Value) {
			if two := summands(m, features[i]); two != nil {
				turned = append(turned, two)
			} else if i == 0 {
				return nil
			}
		}
	}
	for _, interleaved := range []bool{false, true} {
		r := &Rotary{Pairs: len(turned) / 2, Interleaved: interleaved, result: w}
		if n, op := producer(m, features[0].Value); op == "RotaryEmbedding" {
			r.cos.rows, r.cos.ids, r.sin.rows, r.sin.ids = n.Input(1), n.Input(3), n.Input(2), n.Input(3)
		}
		if len(turned)%2 == 0 && r.pairUp(m, slices.Clone(features), turned) && r.cos.place(w) && r.sin.place(w) {
			return r
		}
	}
	return nil
}

// pairUp checks that each pair (u, v) has become (u*cos - v*sin, v*cos + u*sin), and notes where those four are.
func (r *Rotary) pairUp(m lower.Match, features []element, turned [][]summand) bool {
	for pair := range r.Pairs {
		first, second := pair, pair+r.Pairs
		if r.Interleaved {
			first, second = 2*pair, 2*pair+1
		}
		uCos, vSin, vCos, uSin := turned[first][0], turned[first][1], turned[second][0], turned[second][1]
		if uCos.negative {
			uCos, vSin = vSin, uCos
		}
		if !vCos.x.equals(vSin.x) {
			vCos, uSin = uSin, vCos
		}
		if uCos.negative || !vSin.negative || vCos.negative || uSin.negative || !vCos.x.equals(vSin.x) || !uSin.x.equals(uCos.x) ||
			!r.assumed.same(m, uCos.by, vCos.by) || !r.assumed.same(m, vSin.by, uSin.by) || !r.cos.add(uCos.by) || !r.sin.add(vSin.by) {
			return false
		}
		features[first], features[second] = uCos.x, vCos.x
	}
	return !slices.ContainsFunc(features, func(e element) bool { return !r.input.add(e) })
}

// place finds what the table's axes mean, and reports whether all heads share it.
func (t *table) place(result view) (ok bool) {
	dims := t.dims()
	if !t.rows.IsNone() {
		if t.rows != t.Value {
			return false
		}
		dims = []sym.Expr{result.Dim(0), sym.Int(1), result.Dim(2), dims[t.lead]}
	}
	result.size[feature] = dims[len(dims)-1]
	t.view, ok = result.laidOut(result.axes).broadcastDims(lower.Value{}, dims)
	return ok && t.view.heads().Is(1)
}

func (t table) equals(other table) bool {
	return t.selection.equals(other.selection) && t.ids == other.ids && t.view.is(other.view.axes)
}

func (t table) build(b *lower.Builder, entries, tokens sym.Expr) lower.Value {
	x := t.selection.build(b)
	if !t.ids.IsNone() {
		x = b.Gather(x, 0, t.ids)
	}
	t.view.Value = b.Reshape(x, t.view.dimsOf(t.view.axes)...)
	return b.Expand(t.view.as(b, joined), entries, tokens, t.view.size[feature])
}

// SameAngles reports whether two embeddings, of which either may be nil, turn their inputs alike.
func (r *Rotary) SameAngles(other *Rotary) bool {
	return r != nil && other != nil && r.Interleaved == other.Interleaved && r.cos.equals(other.cos) && r.sin.equals(other.sin) &&
		slices.EqualFunc(r.assumed, other.assumed, func(a, b [2]selection) bool { return a[0].equals(b[0]) && a[1].equals(b[1]) })
}

// PerEntry reports whether each batch entry has its own angles.
func (r *Rotary) PerEntry() bool { return r.cos.view.has(batch) || r.sin.view.has(batch) }

// Tables returns the cosines and the sines as [batch, tokens, pairs]. Unless they are, or must be, PerEntry, batch is 1.
func (r *Rotary) Tables(b *lower.Builder, perEntry bool) (cos, sin lower.Value) {
	r.assumed.require(b)
	entries, tokens := sym.Int(1), r.result.size[position]
	if perEntry || r.PerEntry() {
		entries = r.result.size[batch]
	}
	return r.cos.build(b, entries, tokens), r.sin.build(b, entries, tokens)
}

// Attrs returns those of a RotaryEmbedding node, in either domain, for that many heads side by side.
func (r *Rotary) Attrs(heads sym.Expr) lower.Attrs {
	attrs := lower.Attrs{"interleaved": r.Interleaved}
	if count, _ := heads.Const(); count > 0 {
		attrs["num_heads"] = count
	}
	if 2*r.Pairs < len(r.input.indices) {
		attrs["rotary_embedding_dim"] = 2 * r.Pairs
	}
	return attrs
}

// Standard turns x with the standard operator.
func (r *Rotary) Standard(b *lower.Builder, x lower.Value) lower.Value {
	cos, sin := r.Tables(b, true)
	return b.Declare(b.Op("RotaryEmbedding", x, cos, sin, r.Attrs(r.result.heads())), x.Type(), x.Dims()...)
}

var (
	// A sum whose one product has a negated half, two sums that are joined, or an embedding joined to further features.
	negatedHalf = pattern.Through("Concat|Unsqueeze|Reshape", 3, pattern.Op("Neg", pattern.Any()).Shared())
	difference  = pattern.Op("Sub", pattern.Op("Mul", pattern.Rest).Shared(), pattern.Op("Mul", pattern.Rest).Shared()).Shared()

	// RotaryPattern matches what may be a rotary embedding, for FuseRotary.
	RotaryPattern = pattern.Either(
		pattern.Op("Add", pattern.Op("Mul", pattern.Rest), pattern.Op("Mul", negatedHalf, pattern.Any())),
		pattern.Op("Concat", pattern.Either(difference, pattern.Op("RotaryEmbedding", pattern.Rest)), pattern.Rest),
		pattern.Op("Reshape", pattern.Op("Concat", pattern.Through("Unsqueeze|Reshape", 1, difference), pattern.Any()), pattern.Any()),
	).Traced(tracedOps)
)

// FuseRotary replaces a match of RotaryPattern by the standard operator.
func FuseRotary(b *lower.Builder, m lower.Match) lower.Value {
	readAll(m)
	y := m.Root().Result()
	if y.Rank() != 4 {
		b.Decline("a rotary embedding is fused only at rank 4")
	}
	if r := readRotary(m, viewInHeads(y, y.Dims()...)); r != nil {
		return r.Standard(b, r.input.build(b))
	}
	w := viewInHeads(y, y.Dim(0), y.Dim(2), y.Dim(1), y.Dim(3)).laidOut(layout{{batch}, {position}, {head}, {feature}})
	r := readRotary(m, w)
	if _, fixed := w.heads().Const(); r == nil || !fixed {
		b.Decline("it does not turn pairs of features by angles that all heads share")
	}
	w.Value = r.input.build(b)
	return b.Reshape(r.Standard(b, w.as(b, joined)), y.Dims()...)
}
