package expand

import (
	"slices"
	"strconv"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// This file computes a node in fewer axes, for a target with a highest rank. It reshapes before and after the node,
// to views in which neighbouring axes that the node treats alike are one. The reshapes between two such nodes then join.

// elementwise is the operators whose inputs broadcast, and whose result has an element for each position.
const elementwise = "Abs|Acos|Acosh|Add|And|Asin|Asinh|Atan|Atanh|BitShift|BitwiseAnd|BitwiseNot|BitwiseOr|BitwiseXor|Cast|Ceil|Celu|Clip|" +
	"Cos|Cosh|Div|Elu|Equal|Erf|Exp|Floor|Gelu|Greater|GreaterOrEqual|HardSigmoid|HardSwish|IsInf|IsNaN|LeakyRelu|Less|LessOrEqual|Log|" +
	"Max|Mean|Min|Mish|Mod|Mul|Neg|Not|Or|Pow|PRelu|Reciprocal|Relu|Round|Selu|Shrink|Sigmoid|Sign|Sin|Sinh|Softplus|Softsign|Sqrt|Sub|" +
	"Sum|Swish|Tan|Tanh|ThresholdedRelu|Where|Xor"

var ranks = []sdk.Rule{
	inFewerAxes("elementwise", elementwise, func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return broadcastInView(b, n.Copy(), n.Result().Dims(), 0)
	}),
	inFewerAxes("product", "MatMul", productInView),
	inFewerAxes("triangle", "Trilu", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		node, dims := n.Copy(), n.Result().Dims()
		node.Inputs[0] = b.Reshape(n.Input(0), sym.Product(dims[:len(dims)-2]...), dims[len(dims)-2], dims[len(dims)-1])
		return b.Emit(node)[0]
	}),
	inFewerAxes("transpose", "Transpose", transposeInViews),
	inFewerAxes("expand", "Expand", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return expandInViews(b, n.Input(0), n.Result().Dims())
	}),
	inFewerAxes("slice", "Slice", sliceInViews),
	inFewerAxes("pad", "Pad", padInViews),
	inFewerAxes("gather", "Gather", gatherInView),
	inFewerAxes("reduction", "ReduceSum|ReduceMean|ReduceMax|ReduceMin|ReduceProd|ReduceL1|ReduceL2|ReduceLogSumExp", reduceInViews),
	inFewerAxes("norm", "LayerNormalization|RMSNormalization", normInView),
	inFewerAxes("softmax", "Softmax|LogSoftmax|Hardmax", func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		return overSoftmaxAxis(b, n, func(x lower.Value, axis int) lower.Value {
			v := viewAround(b, x.Dims(), axis)
			return b.Reshape(numeric.AlongAxis(b, n.Op(), v.of(b, x), v[axis]), x.Dims()...)
		})
	}),
	Many("Concat|Split|ArgMax|ArgMin|TopK|CumSum|LpNormalization|GatherElements|ScatterElements", func(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
		needTooManyAxes(b, n)
		return alongAxisInView(b, n)
	}).Named("axis_in_fewer_axes"),
}

func inFewerAxes(family, ops string, build func(*lower.Builder, *lower.MatchedNode) lower.Value) sdk.Rule {
	return One(ops, func(b *lower.Builder, n *lower.MatchedNode) lower.Value {
		needTooManyAxes(b, n)
		return b.Reshape(build(b, n), n.Result().Dims()...)
	}).Named(family + "_in_fewer_axes")
}

func needTooManyAxes(b *lower.Builder, n *lower.MatchedNode) {
	exceeds := func(v lower.Value) bool { return !v.IsNone() && len(v.Fact().Dims) > b.MaxRank() }
	if b.MaxRank() == 0 || !isOfOpset(b, n) || !slices.ContainsFunc(slices.Concat(n.Inputs(), n.Outputs()), exceeds) {
		b.Decline("")
	}
}

// A view gives, for each axis of a tensor, the axis that it is part of once some are joined.
type view []int

// unit is the role of an axis of 1 that means nothing to the node. It joins any other.
const unit = ""

// newView joins neighbours of one role, from the front, until the target has the rank. Axes of 1 go first.
// It reports whether that was enough.
func newView(b *lower.Builder, roles []string) (view, bool) {
	v, roles := view(lower.Axes(0, len(roles))), slices.Clone(roles)
	for _, onlyUnits := range []bool{true, false} {
		for at := 0; at+1 < len(roles) && len(roles) > b.MaxRank(); {
			if this, next := roles[at], roles[at+1]; this != unit && next != unit && (onlyUnits || this != next) {
				at++
				continue
			}
			roles = slices.Replace(roles, at, at+2, max(roles[at], roles[at+1]))
			for i := range v {
				if v[i] > at {
					v[i]--
				}
			}
		}
	}
	return v, len(roles) <= b.MaxRank()
}

// viewAround keeps a run of axes apart from the others.
func viewAround(b *lower.Builder, dims []sym.Expr, axes ...int) view {
	roles := make([]string, len(dims))
	for i, d := range dims {
		if slices.Contains(axes, i) {
			roles[i] = "apart"
		} else if !d.Is(1) {
			roles[i] = "other"
		}
	}
	v, _ := newView(b, roles) // every target has three axes
	return v
}

// dims returns those of the view of a tensor, which broadcasts if it has fewer axes.
func (v view) dims(dims []sym.Expr) []sym.Expr {
	if len(v) == 0 {
		return nil
	}
	joined := sym.Ones(v[len(v)-1] + 1)
	for i, d := range withRank(dims, len(v)) {
		joined[v[i]] = joined[v[i]].Mul(d)
	}
	return joined
}

func (v view) of(b *lower.Builder, x lower.Value) lower.Value {
	return b.Reshape(x, v.dims(x.Dims())...)
}

func withRank(dims []sym.Expr, rank int) []sym.Expr { return append(sym.Ones(rank-len(dims)), dims...) }

// productInView takes a vector as a matrix of one row or column.
func productInView(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	node, out := n.Copy(), n.Result().Dims()
	if n.Input(1).Rank() == 1 {
		node.Inputs[1], out = b.Unsqueeze(n.Input(1), 1), append(out, size(1))
	}
	if n.Input(0).Rank() == 1 {
		node.Inputs[0], out = b.Unsqueeze(n.Input(0), 0), slices.Insert(out, len(out)-1, size(1))
	}
	return broadcastInView(b, node, out, 2)
}

// broadcastInView serves a node whose inputs broadcast to out but for so many axes at the end.
func broadcastInView(b *lower.Builder, node lower.Node, out []sym.Expr, kept int) lower.Value {
	roles := make([]string, len(out))
	for _, in := range node.Inputs {
		if in.IsNone() {
			continue
		}
		for i, d := range withRank(in.Dims(), len(out))[:len(out)-kept] {
			if !d.Is(1) && !d.Equal(out[i]) {
				b.Decline("it is not known whether %s broadcasts", in.Fact())
			} else if !out[i].Is(1) {
				roles[i] += strconv.FormatBool(d.Is(1))
			}
		}
	}
	for i := len(out) - kept; i < len(out); i++ {
		roles[i] = strconv.Itoa(i)
	}
	// Where too many axes differ in who broadcasts, the inputs are expanded along the first few.
	spread := 0
	v, fits := newView(b, roles)
	for ; !fits; v, fits = newView(b, roles) {
		roles[spread], spread = "spread", spread+1
	}
	for i, in := range node.Inputs {
		if in.IsNone() || in.Rank() == 0 {
			continue
		}
		dims := withRank(in.Dims(), len(out))
		if !sym.Product(dims[:spread]...).Is(1) {
			copy(dims, out[:spread])
			in = expandInViews(b, in, dims)
		}
		node.Inputs[i] = b.Reshape(in, v.dims(dims)...)
	}
	return b.Emit(node)[0]
}

// runs splits ascending axes where one does not follow the other.
func runs(axes []int) (all [][]int) {
	for i, axis := range axes {
		if i == 0 || axis != axes[i-1]+1 {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], axis)
	}
	return all
}

// expandInViews, like the three functions after it, takes a step for each run of axes, and leaves its result in the last view.
func expandInViews(b *lower.Builder, x lower.Value, out []sym.Expr) lower.Value {
	dims := withRank(x.Dims(), len(out))
	for _, run := range runs(slices.DeleteFunc(lower.Axes(0, len(out)), func(i int) bool { return dims[i].Equal(out[i]) })) {
		v := viewAround(b, dims, run...)
		x = b.Reshape(x, v.dims(dims)...)
		for _, axis := range run {
			if !dims[axis].Is(1) {
				b.Decline("it is not known whether %s broadcasts", dims[axis])
			}
			dims[axis] = out[axis]
		}
		x = b.Expand(x, v.dims(dims)...)
	}
	return x
}

func reduceInViews(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	n.Ignore("keepdims")
	if n.Int("noop_with_empty_axes") != 0 && len(n.Ints("axes")) == 0 {
		b.Decline("it reduces no axis")
	}
	x, dims, steps := n.Input(0), n.Input(0).Dims(), runs(slices.Sorted(slices.Values(axesOf(n))))
	if len(steps) > 1 && slices.Contains([]string{"ReduceMean", "ReduceL2", "ReduceLogSumExp"}, n.Op()) {
		needFloat(b, x) // each step would drop a fraction
	}
	for _, run := range steps {
		v := viewAround(b, dims, run...)
		x = b.Reduce(n.Op(), numeric.Widen(b, b.Reshape(x, v.dims(dims)...)), lower.Axes(v[run[0]], v[run[len(run)-1]]+1), true)
		copy(dims[run[0]:], sym.Ones(len(run)))
	}
	return b.Cast(x, n.Result().Type())
}

func sliceInViews(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, dims := n.Input(0), n.Input(0).Dims()
	axes, spans := sliceSpans(b, n)
	for i, axis := range axes {
		v := viewAround(b, dims, axis)
		x, dims[axis] = b.Slice(b.Reshape(x, v.dims(dims)...), []int{v[axis]}, spans[i]), n.Result().Dim(axis)
	}
	return x
}

func padInViews(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, dims, p := n.Input(0), n.Input(0).Dims(), readPad(b, n)
	for axis := range dims {
		if p.before[axis].Is(0) && p.after[axis].Is(0) {
			continue
		}
		v := viewAround(b, dims, axis)
		before, after := make([]sym.Expr, len(v.dims(dims))), make([]sym.Expr, len(v.dims(dims)))
		before[v[axis]], after[v[axis]] = p.before[axis], p.after[axis]
		x, dims[axis] = b.Pad(b.Reshape(x, v.dims(dims)...), p.mode, before, after, p.fill), n.Result().Dim(axis)
	}
	return x
}

func gatherInView(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, indices, axis := n.Input(0), n.Input(1), axisOf(n)
	v := viewAround(b, x.Dims(), axis)
	return b.Gather(v.of(b, x), v[axis], b.Reshape(indices, indices.Count()))
}

func normInView(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	node, dims, axis := n.Copy(), n.Input(0).Dims(), axisOf(n)
	v := viewAround(b, dims, lower.Axes(axis, len(dims))...)
	for i, in := range node.Inputs {
		if i > 0 && !fits(in, dims[axis:]) {
			b.Decline("its weights broadcast")
		} else if i > 0 && !in.IsNone() {
			node.Inputs[i] = b.Reshape(in, v.dims(dims)[v[axis]:]...)
		}
	}
	node.Inputs[0], node.Attrs["axis"], node.Outputs = v.of(b, n.Input(0)), v[axis], 1
	return b.Emit(node)[0]
}

// alongAxisInView serves a node whose tensors have the same dims but for one axis.
func alongAxisInView(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	node, dims, axis := n.Copy(), n.Input(0).Dims(), axisOf(n)
	if n.Op() == "CumSum" {
		axis = lower.Axis(number(b, b.SizeOf(n.Input(1)), "axis"), len(dims))
	}
	v := viewAround(b, dims, axis)
	for i, in := range node.Inputs {
		if in.IsNone() || in.Rank() != len(dims) {
			continue
		}
		if dims[axis] = in.Dim(axis); n.Op() != "Concat" && !sym.EqualAll(dims, in.Dims()) {
			b.Decline("its indices do not cover the other axes")
		}
		node.Inputs[i] = v.of(b, in)
	}
	if n.Op() == "CumSum" {
		node.Inputs[1] = b.Const(n.Input(1).Type(), v[axis])
	} else {
		node.Attrs["axis"] = v[axis]
	}
	results := b.Emit(node)
	for i, out := range n.Outputs() {
		if n.Wanted(i) {
			results[i] = b.Reshape(results[i], out.Dims()...)
		}
	}
	return results
}

// transposeInViews takes the axes that stay neighbours as one. If there are still too many, it moves them a run at a time.
func transposeInViews(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x, dims := n.Input(0), n.Input(0).Dims()
	isUnit := func(axis int) bool { return dims[axis].Is(1) }
	order, wanted := slices.DeleteFunc(lower.Axes(0, len(dims)), isUnit), slices.DeleteFunc(n.Ints("perm"), isUnit)
	for !slices.Equal(order, wanted) {
		next := wanted
		if len(blocks(order, wanted)) > b.MaxRank() {
			next = towards(b, order, wanted)
		}
		before, after := blocks(order, next), blocks(next, order)
		joined, perm := sym.Ones(len(before)), make([]int, len(before))
		for i, block := range before {
			for _, axis := range block {
				joined[i] = joined[i].Mul(dims[axis])
			}
			perm[slices.IndexFunc(after, func(other []int) bool { return other[0] == block[0] })] = i
		}
		x, order = b.Transpose(b.Reshape(x, joined...), perm...), next
	}
	return x
}

// blocks splits an order of axes into the runs that another order has too.
func blocks(order, other []int) (all [][]int) {
	for i, axis := range order {
		if i == 0 || slices.Index(other, axis) != slices.Index(other, order[i-1])+1 {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], axis)
	}
	return all
}

// towards moves one block behind the block that it is to follow, which takes four axes. With three, the axes
// that follow it come along: those already in place stay in front, and one more joins them.
func towards(b *lower.Builder, order, wanted []int) []int {
	placed := 0
	for order[placed] == wanted[placed] {
		placed++
	}
	start, end := slices.Index(order, wanted[placed]), len(order)
	if b.MaxRank() > 3 {
		end = start + len(blocks(order[start:], wanted)[0])
	}
	return slices.Concat(order[:placed], order[start:end], order[placed:start], order[end:])
}
