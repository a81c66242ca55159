package expand

import (
	"math"
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// This file writes convolutions and pools in the forms that most targets have, and pools without a pool.

var windows = []sdk.Rule{
	One("Conv|ConvTranspose|AveragePool|MaxPool", lineAsImage).Named("line_as_image"),
	One("Conv|AveragePool|MaxPool", spellPadding).Named("spelled_padding"),
	One("AveragePool", padThenAverage),
	One("AveragePool", poolByWindows),
	One("MaxPool", poolByWindows),
}

// sameOperator returns a copy of the node, for a rule that keeps its operator and so its spelling.
func sameOperator(b *lower.Builder, n *lower.MatchedNode) lower.Node {
	if !isOfOpset(b, n) {
		b.Decline("")
	}
	node := n.Copy()
	node.Outputs = 1
	return node
}

// lineAsImage gives a node with one spatial axis a height of 1.
func lineAsImage(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	node := sameOperator(b, n)
	if n.Input(0).Rank() != 3 {
		b.Decline("")
	}
	for name, height := range map[string]int{"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0} {
		if node.Attrs[name] != nil {
			node.Attrs[name] = append([]int{height}, n.Ints(name)...)
		}
	}
	if pads := n.Ints("pads"); node.Attrs["pads"] != nil && len(pads) == 2 {
		node.Attrs["pads"] = []int{0, pads[0], 0, pads[1]}
	}
	for i := range min(len(node.Inputs), 2) {
		node.Inputs[i] = b.Unsqueeze(node.Inputs[i], 2)
	}
	return b.Squeeze(b.Emit(node)[0], 2)
}

// window is how a kernel moves along one axis. count is the number of its places.
type window struct {
	axis, size, stride, dilation, before, after int
	count                                       sym.Expr
}

// readWindows works out the padding that auto_pad stands for. The result's dims tell how many windows there are.
func readWindows(b *lower.Builder, n *lower.MatchedNode) (all []window) {
	n.Ignore("ceil_mode", "storage_order")
	kernel, strides, dilations, pads, mode := n.Ints("kernel_shape"), n.Ints("strides"), n.Ints("dilations"), n.Ints("pads"), n.String("auto_pad")
	if len(strides) != len(kernel) || n.Result().Rank() != len(kernel)+2 || mode == "NOTSET" && len(pads) != 2*len(kernel) {
		b.Decline("its window does not fit the rank of its input")
	}
	for i, k := range kernel {
		w := window{axis: 2 + i, size: k, stride: strides[i], dilation: 1, count: n.Result().Dim(2 + i)}
		if len(dilations) == len(kernel) {
			w.dilation = dilations[i]
		}
		if mode == "NOTSET" {
			w.before, w.after = pads[i], pads[len(kernel)+i]
		} else if strings.HasPrefix(mode, "SAME") {
			missing := w.reach().Sub(n.Input(0).Dim(w.axis))
			if w.stride > (w.size-1)*w.dilation+2 && missing.GreaterEq(size(-1)) != sym.Yes {
				b.Decline("its auto_pad leaves elements over, and runtimes differ on where the first window then starts")
			}
			total := number(b, sym.Max(missing, size(0)), "padding")
			if w.before, w.after = total/2, total-total/2; mode == "SAME_LOWER" {
				w.before, w.after = w.after, w.before
			}
		}
		all = append(all, w)
	}
	return all
}

// reach is the length that the windows cover.
func (w window) reach() sym.Expr {
	return w.count.AddInt(-1).MulInt(int64(w.stride)).AddInt(int64((w.size-1)*w.dilation + 1))
}

// overhang is how far they go past an axis of that length.
func (w window) overhang(length sym.Expr) sym.Expr {
	return sym.Max(w.reach().AddInt(int64(-w.before)).Sub(length), size(0))
}

func spellPadding(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	node := sameOperator(b, n)
	if n.String("auto_pad") == "NOTSET" {
		b.Decline("")
	}
	var before, after []int
	for _, w := range readWindows(b, n) {
		before, after = append(before, w.before), append(after, w.after)
	}
	delete(node.Attrs, "auto_pad")
	node.Attrs["pads"] = append(before, after...)
	return b.Emit(node)[0]
}

// padThenAverage leaves the pool no padding to count. Where windows count fewer elements, it scales their means.
func padThenAverage(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	node, x, all := sameOperator(b, n), n.Input(0), readWindows(b, n)
	before, after := make([]sym.Expr, x.Rank()), make([]sym.Expr, x.Rank())
	for _, w := range all {
		if before[w.axis], after[w.axis] = size(w.before), size(w.after); n.Int("ceil_mode") != 0 {
			after[w.axis] = w.overhang(x.Dim(w.axis))
		}
	}
	for _, name := range []string{"auto_pad", "pads", "ceil_mode", "count_include_pad"} {
		delete(node.Attrs, name)
	}
	node.Inputs[0] = b.Pad(x, "constant", before, after, nil)
	y, factor := b.Emit(node)[0], lower.Value{}
	for _, w := range all {
		if n.Int("ceil_mode") != 0 || n.Int("count_include_pad") == 0 && w.before+w.after > 0 {
			if share := b.Div(w.size, w.counted(b, n)); factor.IsNone() {
				factor = share
			} else {
				factor = b.Mul(factor, share)
			}
		}
	}
	if factor.IsNone() {
		return y
	}
	return b.Mul(y, factor)
}

// counted returns how many elements each window of an AveragePool divides by, along the window's axis.
func (w window) counted(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x := n.Input(0)
	first, end := size(0), x.Dim(w.axis)
	if n.Int("count_include_pad") != 0 {
		first, end = size(-w.before), end.AddInt(int64(w.after))
	}
	taps := b.Add(b.Unsqueeze(b.Mul(b.Iota(w.count), w.stride), 1), b.Sub(b.Mul(b.Iota(size(w.size)), w.dilation), w.before))
	inside := b.Cast(b.And(b.Greater(taps, first.AddInt(-1)), b.Less(taps, end)), x.Type())
	counts := numeric.Along(b, b.Reduce("ReduceSum", inside, []int{1}, false), w.axis, x.Rank())
	if _, fixed := w.count.Const(); fixed {
		return b.Fold(counts)
	}
	return counts
}

// poolByWindows pools one axis after another, by combining a strided slice for each position in the window.
func poolByWindows(b *lower.Builder, n *lower.MatchedNode) lower.Value {
	x := n.Input(0)
	needFloat(b, x)
	for _, w := range readWindows(b, n) {
		if n.Op() == "MaxPool" {
			x = w.combine(b, x, math.Inf(-1), func(b *lower.Builder, x, y lower.Value) lower.Value { return b.Max(x, y) })
		} else {
			x = b.Div(w.combine(b, x, 0, Plus), w.counted(b, n))
		}
	}
	return x
}

func (w window) combine(b *lower.Builder, x lower.Value, neutral float64, f numeric.Binary) lower.Value {
	span := w.count.AddInt(-1).MulInt(int64(w.stride)).AddInt(1)
	before, after := make([]sym.Expr, x.Rank()), make([]sym.Expr, x.Rank())
	before[w.axis], after[w.axis] = size(w.before), w.overhang(x.Dim(w.axis))
	if _, fixed := after[w.axis].Const(); fixed {
		x = b.Pad(x, "constant", before, after, neutral)
	} else { // below opset 11, Pad takes only constants
		x = surround(b, x, w.axis, x.Dims(), before[w.axis], after[w.axis], neutral)
	}
	taps := slices.Repeat([]lower.Value{x}, w.size)
	for i := range taps {
		start := size(i * w.dilation)
		taps[i] = b.Slice(x, []int{w.axis}, lower.Span{Start: start, End: start.Add(span), Step: w.stride})
	}
	return combine(b, taps, f)
}
