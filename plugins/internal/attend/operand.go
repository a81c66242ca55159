package attend

import (
	"cmp"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// Operand is the queries, the keys or the values, followed back to where they have the fewest heads.
type Operand struct {
	// Past and Present are the cache before and after the new tokens. They are None without one.
	Past, Present lower.Value
	// Rotary, unless nil, turns the new tokens.
	Rotary *Rotary

	// whole has the cached tokens too. It is the first view after which no head is repeated and no factor applied.
	whole  view
	factor float64
	// passed has the values after Present that later nodes read, as layers do that share their keys.
	passed []lower.Value
	// fresh has the new tokens, and source has them before Rotary.
	fresh, source view
	// widened, unless unknown, is the type that they are to be cast to.
	widened dtype.Type
}

// peeling says what may be undone, apart from moving elements.
type peeling struct{ factor, repeats, widening bool }

// back returns the view one node earlier, and the factor that lies between the two.
func (p peeling) back(m lower.Match, w view) (earlier view, factor float64, ok bool) {
	n, op := producer(m, w.Value)
	earlier, factor = w, 1
	switch op {
	case "":
	case "Mul", "Div":
		earlier.Value, factor, ok = scaled(n)
		ok = ok && p.factor
	case "Cast":
		earlier.Value = n.Input(0)
		ok = p.widening && earlier.Type() == dtype.Float16
	case "Gather":
		earlier, ok = beforeRepeating(w, n)
	default:
		earlier, ok = w.before(n)
	}
	for _, r := range []role{batch, position, feature} {
		ok = ok && earlier.size[r].Equal(w.size[r])
	}
	fewer := !earlier.heads().Equal(w.heads())
	return earlier, factor, ok && (!fewer || p.repeats && !earlier.has(group))
}

// beforeRepeating undoes a Gather that takes each head several times in a row.
func beforeRepeating(w view, n *lower.MatchedNode) (view, bool) {
	x := n.Input(0)
	indices, known := numbers(n, 1, "")
	if !known || !x.Fact().Ranked || x.Rank() != w.Rank() || len(indices) == 0 {
		return w, false
	}
	axis := lower.Axis(n.Int("axis"), x.Rank())
	heads, _ := x.Dim(axis).Const()
	if !slices.Equal(w.axes[axis], []role{head}) || w.has(group) || heads == 0 || int64(len(indices))%heads != 0 {
		return w, false
	}
	for i, index := range indices {
		if index != int64(i)*heads/int64(len(indices)) {
			return w, false
		}
	}
	w.Value, w.size[head] = x, sym.Int(heads)
	return w.laidOut(w.axes), true
}

// earliest goes back for as long as elements are only moved.
func earliest(m lower.Match, w view) view {
	for {
		earlier, _, ok := peeling{}.back(m, w)
		if !ok {
			return w
		}
		w = earlier
	}
}

func readOperand(m lower.Match, w view, p peeling) Operand {
	o := Operand{whole: w, factor: 1}
	for {
		earlier, factor, ok := p.back(m, w)
		if !ok {
			break
		}
		if o.factor *= factor; factor != 1 || earlier.Type() != w.Type() || !earlier.heads().Equal(w.heads()) || len(o.whole.axes) > 4 {
			o.whole = earlier
		}
		if m.Wanted(w.Value) {
			o.passed = append(o.passed, w.Value)
		}
		w = earlier
	}
	o.fresh = w
	readEarly := slices.ContainsFunc(o.passed, func(v lower.Value) bool { return !m.Replaceable(v) })
	if n, op := producer(m, w.Value); op == "Concat" && p.repeats && !readEarly && isCache(m, w, n) {
		o.Past, o.Present, o.fresh = n.Input(0), w.Value, earliest(m, viewInHeads(n.Input(1), n.Input(1).Dims()...))
	}
	return o
}

func isCache(m lower.Match, w view, concat *lower.MatchedNode) bool {
	parts := concat.Inputs()
	return w.is(inHeads) && len(parts) == 2 && parts[0].Fact().Ranked && parts[1].Fact().Ranked &&
		lower.Axis(concat.Int("axis"), 4) == 2 && (!m.Wanted(w.Value) || m.Replaceable(w.Value))
}

// dropCache leaves the cache to the nodes that join it.
func (o *Operand) dropCache() {
	if !o.Present.IsNone() {
		o.fresh, o.Past, o.Present = viewInHeads(o.Present, o.Present.Dims()...), lower.Value{}, lower.Value{}
	}
}

func (o *Operand) findRotary(m lower.Match) {
	if o.source = o.fresh; m.Wanted(o.fresh.Value) {
		return
	}
	if r := readRotary(m, o.fresh); r != nil {
		o.Rotary = r
		if o.source.Value = r.input.Value; r.input.isWhole() {
			o.source = earliest(m, o.source)
		}
	}
}

// Width returns the number of features in a head.
func (o Operand) Width() sym.Expr { return o.fresh.size[feature] }

// Tokens returns the number of positions, without those in Past.
func (o Operand) Tokens() sym.Expr { return o.fresh.size[position] }

// ByToken reports whether Joined moves no element.
func (o Operand) ByToken() bool { return o.source.ordered(joined) }

// InHeads returns the new tokens, turned, as [batch, heads, tokens, width].
func (o Operand) InHeads(b *lower.Builder) lower.Value { return o.laidOut(b, o.fresh, inHeads) }

// Joined returns the new tokens, before Rotary, as [batch, tokens, heads*width].
func (o Operand) Joined(b *lower.Builder) lower.Value {
	w := o.source
	if o.Rotary != nil && !o.Rotary.input.isWhole() {
		w.Value = o.Rotary.input.build(b)
	}
	return o.laidOut(b, w, joined)
}

func (o Operand) laidOut(b *lower.Builder, w view, axes layout) lower.Value {
	return b.Cast(w.as(b, axes), cmp.Or(o.widened, w.Type()))
}
