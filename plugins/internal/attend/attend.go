// Package attend recognises attention in ONNX nodes by what they compute, however an exporter has spelled it.
// Read gives one description of it, from which the rules of several plugins build their fused operators.
package attend

import (
	"math"
	"slices"

	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// tracedOps lie between the projections and the attention, and compute its mask and its angles.
const tracedOps = "Reshape|Flatten|Squeeze|Unsqueeze|Transpose|Expand|Tile|Slice|Split|Concat|Gather|GatherND|Cast|" +
	"Add|Sub|Mul|Div|Neg|Cos|Sin|RotaryEmbedding|Range|ConstantOfShape|Trilu|Where|Not|And|Or|IsNaN|" +
	"Less|LessOrEqual|Greater|GreaterOrEqual|Min|Max|Abs|ReduceSum|ReduceL1|ReduceMax"

var (
	product = pattern.Op("MatMul", pattern.Any(), pattern.Any()).Shared()
	softmax = pattern.Op("Softmax", pattern.Through("Add|Sub|Mul|Div|Max|Tanh|Where|Cast|Reshape|Concat", 10, product)).Shared()
	weights = pattern.Through("Cast|Where|Reshape|Slice", 5, softmax)
	mixed   = pattern.Op("MatMul", weights, pattern.Any())
	zeroed  = pattern.Op("Where", pattern.Any(), mixed, 0)

	// Pattern matches what may be an attention, for Read. Its root is the product with the values, or a Where or Cast after it.
	Pattern = pattern.Either(
		pattern.Op("Cast", pattern.Either(zeroed, mixed)), zeroed.NotReadBy("Cast"), mixed.NotReadBy("Cast|Where"),
	).Traced(tracedOps)

	// NodePattern matches the standard operator, for ReadNode.
	NodePattern = pattern.Op("Attention", pattern.Any(), pattern.Any(), pattern.Any(), pattern.OrAbsent(pattern.Any())).Traced(tracedOps)
)

// Example is a graph that Pattern matches: four query heads on two cached heads, with a causal mask.
const Example = "k: Concat(f32[1,2,P,8], Transpose(f32[1,S,2,8], perm=[0,2,1,3]), axis=2); " +
	"v: Concat(f32[1,2,P,8], Transpose(f32[1,S,2,8], perm=[0,2,1,3]), axis=2); " +
	"p: MatMul(Transpose(f32[1,S,4,8], perm=[0,2,1,3]), Transpose(Gather(k, i64[4]=[0,0,1,1], axis=1), perm=[0,1,3,2])); " +
	"MatMul(Softmax(Add(p, f32[S,P+S]), axis=3), Gather(v, i64[4]=[0,0,1,1], axis=1))"

// Attention is softmax(cap(Scale * Query Key) + bias) Value. Consecutive query heads share a key head.
type Attention struct {
	Query, Key, Value Operand
	// Type is that of the three.
	Type dtype.Type
	// Keys counts the cached ones too. Heads and KeyHeads are numbers.
	Batch, Heads, KeyHeads, Queries, Keys sym.Expr
	// Softcap is 0 for none.
	Scale, Softcap float64
	// Sinks, unless None, has a number for each head: the score of a further key whose value is 0.
	Sinks lower.Value
	Mask  Mask

	match                   lower.Match
	product, softmax, mixed *lower.MatchedNode
	reached                 map[[2]lower.Value]bool
	steps                   []step
	// zeroes says that a query without keys gives zeros, and not NaN.
	zeroes bool
	// open is false for the rows of the result that are zeros. It is implied if those are the queries without keys.
	open          view
	openIsImplied bool
	// finite says that the fused operator gives numbers in those rows too.
	finite bool
}

// Read describes a match of Pattern, or declines.
func Read(b *lower.Builder, m lower.Match) *Attention {
	readAll(m)
	a := &Attention{match: m, product: m.Node(product), softmax: m.Node(softmax), Scale: 1, reached: map[[2]lower.Value]bool{}}
	var zeroing *lower.MatchedNode
	for a.mixed = m.Root(); a.mixed.Op() != "MatMul"; {
		if a.mixed.Op() == "Where" {
			zeroing, a.mixed = a.mixed, m.Producer(a.mixed.Input(1))
		} else {
			a.mixed = m.Producer(a.mixed.Input(0))
		}
	}
	if scores := a.softmax.Result(); !isLastAxis(a.softmax.Int("axis"), scores) {
		b.Decline("the Softmax is not over the keys")
	}
	a.findHeads(b)
	a.readScores(b, a.softmax.Input(0))
	a.readWeights(b, a.mixed.Input(0))
	a.Keys = a.product.Result().Dim(-1)
	a.Mask = readMask(m, a.steps, a.Queries, a.Keys)
	if zeroing != nil {
		if !hasDimsOf(zeroing.Result(), a.mixed.Result()) {
			b.Decline("a Where after it adds dims")
		}
		a.readZeroing(b, zeroing)
	}
	query, key := a.factors(b, a.product, false)
	_, value := a.factors(b, a.mixed, true)

	if !a.readOperands(query, key, value, true) && !a.readOperands(query, key, value, false) {
		b.Decline("its queries, keys and values differ in their types or their heads")
	}
	// PyTorch and the fused operators both compute half precision in float32. The casts go if the result is narrow too.
	if wide := query.Type(); a.Type != wide && (m.Root().Result().Type() != a.Type || !a.biasFits(a.Type)) {
		a.DropCache()
		for _, o := range []*Operand{&a.Query, &a.Key, &a.Value} {
			o.source, o.Rotary, o.widened = o.fresh, nil, wide
		}
		a.Type = wide
	}
	if !a.biasFits(a.Type) {
		b.Decline("its mask is of a wider type than its queries")
	}
	a.Scale *= a.Query.factor * a.Key.factor
	return a
}

// findHeads sets the sizes of the scores. Where batch and heads are one axis, an earlier tensor may tell them apart.
func (a *Attention) findHeads(b *lower.Builder) {
	switch dims := a.softmax.Result().Dims(); len(dims) {
	case 4:
		a.Batch, a.Heads, a.Queries = dims[0], dims[1], dims[2]
	case 3:
		a.Batch, a.Heads, a.Queries = dims[0], sym.Int(1), dims[1]
		v := a.mixed.Input(1)
		width := v.Dim(-1)
		for n, op := producer(a.match, v); (op == "Reshape" || op == "Transpose") && a.Heads.Is(1); n, op = producer(a.match, v) {
			if v = n.Input(0); v.Rank() < 2 {
				break
			}
			heads, _ := v.Dim(-1).ExactDiv(width)
			if v.Rank() > 3 {
				heads = sym.Product(v.Dims()[1 : v.Rank()-2]...)
			}
			if count, _ := heads.Const(); count > 1 {
				if entries, whole := dims[0].ExactDiv(heads); whole {
					a.Batch, a.Heads = entries, heads
				}
			}
		}
	default:
		b.Decline("its scores have rank %d", len(dims))
	}
	if scores, product := a.softmax.Result().Dims(), a.product.Result().Dims(); len(product) == len(scores) && sym.EqualAll(product[:len(scores)-2], scores[:len(scores)-2]) {
		a.Queries = product[len(scores)-2]
	}
	if heads, _ := a.Heads.Const(); heads < 1 || a.product.Input(0).Count().Is(0) || a.mixed.Input(1).Count().Is(0) {
		b.Decline("it is empty, or the number of its heads is not fixed")
	}
}

// factors returns the views of the inputs of a product. The rows of the first may hold several heads.
func (a *Attention) factors(b *lower.Builder, n *lower.MatchedNode, withValues bool) (left, right view) {
	x, y := n.Input(0), n.Input(1)
	if x.Rank() < 2 || y.Rank() < 2 || !sym.EqualAll(x.Dims()[:x.Rank()-1], n.Result().Dims()[:n.Result().Rank()-1]) {
		b.Decline("a product broadcasts its queries")
	}
	left = a.scoresView(b, x)
	right, rows := left, len(left.axes)-2
	for _, r := range left.axes[rows] {
		right.size[r] = sym.Int(1)
	}
	last := layout{{position}, {feature}}
	if right.size[position], right.size[feature] = y.Dim(-2), y.Dim(-1); !withValues {
		right.size[position], right.size[feature], last = y.Dim(-1), y.Dim(-2), layout{{feature}, {position}}
	}
	right, ok := right.laidOut(slices.Concat(left.axes[:rows], last)).broadcast(y)
	if !ok || slices.Contains(slices.Concat(left.axes[:rows]...), position) || !right.size[batch].Equal(a.Batch) || right.has(group) && !right.has(head) {
		b.Decline("a product broadcasts its keys or its values in another way than over a group of heads")
	}
	return left, right
}

// readOperands reports whether the three fit each other.
func (a *Attention) readOperands(query, key, value view, widening bool) bool {
	m := a.match
	a.Query = readOperand(m, query, peeling{factor: true, widening: widening})
	for _, repeats := range []bool{true, false} {
		a.Key = readOperand(m, key, peeling{factor: true, repeats: repeats, widening: widening})
		a.Value = readOperand(m, value, peeling{repeats: repeats, widening: widening})
		if a.Key.fresh.heads().Equal(a.Value.fresh.heads()) {
			break
		}
	}
	if a.Key.Past.IsNone() || a.Value.Past.IsNone() || a.Key.Present == a.Value.Present ||
		!a.Key.Tokens().Equal(a.Queries) || !a.Value.Tokens().Equal(a.Queries) {
		a.Key.dropCache()
		a.Value.dropCache()
	}
	a.Query.findRotary(m)
	a.Key.findRotary(m)
	a.Value.source = a.Value.fresh
	a.Type, a.KeyHeads = a.Query.fresh.Type(), a.Key.fresh.heads()
	return a.Key.fresh.Type() == a.Type && a.Value.fresh.Type() == a.Type && a.KeyHeads.Equal(a.Value.fresh.heads())
}

// ReadNode describes the inputs of a match of NodePattern. The node's mask and its other attributes are left to the rule.
func ReadNode(b *lower.Builder, m lower.Match) *Attention {
	n := m.Root()
	var views []view
	for _, x := range n.Inputs()[:3] {
		if x.Rank() != 4 || len(n.Outputs()) > 1 {
			b.Decline("its heads are joined already, or it has further outputs")
		}
		views = append(views, viewInHeads(x, x.Dims()...))
	}
	q := n.Input(0)
	a := &Attention{
		Batch: q.Dim(0), Heads: q.Dim(1), Queries: q.Dim(2), Keys: n.Input(1).Dim(2), Scale: n.Float("scale"),
		match: m, reached: map[[2]lower.Value]bool{},
	}
	width, fixed := q.Dim(3).Const()
	if _, counted := sym.Consts([]sym.Expr{a.Heads, n.Input(1).Dim(1)}); !fixed || !counted || !a.readOperands(views[0], views[1], views[2], false) {
		b.Decline("its heads are not fixed, or its keys and values differ in their types")
	}
	if n.Attr("scale") == nil {
		a.Scale = 1 / math.Sqrt(float64(width))
	}
	a.Scale *= a.Query.factor * a.Key.factor
	return a
}

// Cached reports whether the keys and the values have a Past.
func (a *Attention) Cached() bool { return !a.Key.Past.IsNone() }

// DropCache leaves the cache to the nodes that join it.
func (a *Attention) DropCache() {
	if a.Cached() {
		for _, o := range []*Operand{&a.Key, &a.Value} {
			o.dropCache()
			o.source, o.Rotary = o.fresh, nil
		}
	}
}

// NeedScale declines what no fused operator takes: a scale that is not positive, or heads whose width is not fixed.
func (a *Attention) NeedScale(b *lower.Builder) {
	if _, fixed := sym.Consts([]sym.Expr{a.Query.Width(), a.Value.Width()}); !fixed || float32(a.Scale) <= 0 || math.IsInf(a.Scale, 0) {
		b.Decline("fused attention needs a positive scale, and heads of a fixed width")
	}
}

// Counts returns Heads and KeyHeads.
func (a *Attention) Counts() (heads, keyHeads int64) {
	heads, _ = a.Heads.Const()
	keyHeads, _ = a.KeyHeads.Const()
	return heads, keyHeads
}
