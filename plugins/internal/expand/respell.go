package expand

import (
	"cmp"
	"slices"
	"strings"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/schema"
	"github.com/opdock/opdock/sdk/sym"
)

// This file writes a node for another version of its operator. Builder.Respell follows the schemas.
// Here is each change of meaning that they do not show.

const (
	// The changes from firstKnown to lastKnown are all accounted for. Read the newer ones before raising lastKnown.
	firstKnown, lastKnown = 7, 29
	// negativeSince is the opset from which axes and indices may count from the end.
	negativeSince = 11
)

func respellRule() sdk.Rule {
	return Many(strings.Join(schema.Operators(""), "|"), respell).Named("respell")
}

// A respelling builds a node anew. It passes changes on to Builder.Respell, with its own.
type respelling func(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value

func respell(b *lower.Builder, n *lower.MatchedNode) []lower.Value {
	if from := n.Version(); isOfOpset(b, n) {
		b.Decline("")
	} else if !b.Has(n.Op()) && !slices.Contains([]string{"Resize", "Upsample", "Scatter", "ScatterElements"}, n.Op()) {
		return b.Respell(n, nil) // which says when the operator came
	} else if from < firstKnown || max(from, b.Opset()) > lastKnown {
		b.Decline("a node is taken to another opset only between opsets %d and %d", firstKnown, lastKnown)
	}
	changes := lower.Attrs{}
	if descends(b, n, negativeSince) {
		countFromStart(b, n, changes)
	}
	if special := respellingOf(n.Op()); special != nil {
		return special(b, n, changes)
	}
	return b.Respell(n, changes)
}

func respellingOf(op string) respelling {
	switch op {
	case "Softmax", "LogSoftmax", "Hardmax":
		return respellSoftmax
	case "MaxPool", "AveragePool", "LpPool":
		return respellPool
	case "Resize", "Upsample":
		return respellResize
	case "Scatter", "ScatterElements", "ScatterND":
		return respellScatter
	case "QuantizeLinear", "DequantizeLinear":
		return respellQuantizer
	case "Squeeze", "Unsqueeze":
		return respellSqueeze
	case "Reshape":
		return respellReshape
	case "Split":
		return respellSplit
	case "Slice":
		return respellSlice
	case "Pad":
		return respellPad
	case "Dropout":
		return respellDropout
	}
	if strings.HasPrefix(op, "Reduce") {
		return respellReduction
	}
	return func(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
		adjust(b, n, changes)
		return b.Respell(n, changes)
	}
}

// descends reports whether the node is from an opset with a change, and the target is from before it.
func descends(b *lower.Builder, n *lower.MatchedNode, change int) bool {
	return b.Opset() < change && change <= n.Version()
}

// ascends is the reverse.
func ascends(b *lower.Builder, n *lower.MatchedNode, change int) bool {
	return n.Version() < change && change <= b.Opset()
}

func needs(b *lower.Builder, n *lower.MatchedNode, opset int, feature string, used bool) {
	if used && descends(b, n, opset) {
		b.Decline("%s takes %s only from opset %d", n.Op(), feature, opset)
	}
}

// countFromStart replaces negative axes and indices.
func countFromStart(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) {
	op := n.Op()
	if axis := n.Attr("axis"); axis.GetI() < 0 {
		changes["axis"] = n.Input(0).Rank() + int(axis.GetI())
	}
	if op == "Slice" || op == "Pad" || op == "Resize" || hasComputedAxes(n) && (strings.HasPrefix(op, "Reduce") || op == "Squeeze" || op == "Unsqueeze") {
		return // their respellings see to it
	}
	if axes := n.Ints("axes"); len(axes) > 0 && slices.Min(axes) < 0 {
		rank := n.Input(0).Rank()
		if op == "Unsqueeze" {
			rank += len(axes)
		}
		for i, axis := range axes {
			axes[i] = lower.Axis(axis, rank)
		}
		changes["axes"] = axes
	}
	if op == "Gather" || op == "ScatterElements" {
		changes["indices"] = wrapped(b, n.Input(1), n.Input(0).Dim(n.Int("axis")))
	}
}

// adjust is for the operators whose changes take a line or two.
func adjust(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) {
	switch n.Op() {
	case "Attention":
		if mask := n.Input(3); !mask.IsNone() && (descends(b, n, 24) || ascends(b, n, 24)) {
			keys := n.Input(1).Dim(-2)
			if !n.Input(4).IsNone() {
				keys = keys.Add(n.Input(4).Dim(2))
			}
			if mask.Rank() == 0 || mask.Dim(-1).Eq(keys) != sym.Yes {
				b.Decline("from opset 24, Attention pads a mask that is shorter than the keys")
			}
		}
	case "BatchNormalization":
		if len(n.Outputs()) > 1 && (descends(b, n, 14) || ascends(b, n, 14)) {
			b.Decline("BatchNormalization in training has other outputs from opset 14")
		}
	case "Cast", "CastLike":
		if t := n.Result().Type(); !t.IsFloat() || t.Bits() > 8 {
			changes["saturate"], changes["round_mode"] = nil, nil
		}
	case "Clip":
		if low, high := n.Input(1), n.Input(2); descends(b, n, 11) && !low.IsNone() && !high.IsNone() {
			least, _ := low.Const()
			most, _ := high.Const()
			needs(b, n, 11, "bounds that cross", least > most)
		}
	case "DFT":
		if ascends(b, n, 20) {
			changes["axis"] = n.Int("axis")
		} else if descends(b, n, 20) && n.Input(2).IsNone() {
			changes["axis"] = n.Input(0).Rank() - 2
		}
	case "GatherND":
		changes["indices"] = b.Cast(n.Input(1), dtype.Int64)
	case "Gemm":
		needs(b, n, 29, "a first input that is no matrix", descends(b, n, 29) && n.Input(0).Rank() != 2)
		if n.Input(2).IsNone() && b.Opset() < 11 {
			changes["C"] = b.Full(n.Input(0).Type(), 0, sym.Int(1))
		}
	case "GridSample":
		needs(b, n, 20, "other than images", descends(b, n, 20) && n.Input(0).Rank() != 4)
		mode := strings.TrimPrefix(n.String("mode"), "bi")
		if b.Opset() < 20 && mode != "nearest" {
			mode = "bi" + mode
		}
		changes["mode"] = mode
	case "HammingWindow":
		needs(b, n, 29, "these coefficients", true)
		if ascends(b, n, 29) {
			changes["alpha"], changes["beta"] = 25.0/46, 21.0/46
		}
	case "MeanVarianceNormalization":
		needs(b, n, 29, "an epsilon that runtimes add", true)
	case "Mod":
		needs(b, n, 28, "the divisor's sign for floats", n.Int("fmod") == 0 && n.Input(0).Type().IsFloat())
	case "OneHot":
		needs(b, n, negativeSince, "negative indices", true)
	case "Pow":
		if x := n.Input(0); descends(b, n, 12) && x.Type().IsFloat() && (n.Input(1).Type().IsInt() || n.Input(1).Type().Bits() <= x.Type().Bits()) {
			changes["Y"] = b.Cast(n.Input(1), x.Type())
		}
	case "RoiAlign":
		needs(b, n, 16, "half_pixel", n.String(transformation) == "half_pixel")
		if changes[transformation] = nil; b.Opset() >= 16 {
			changes[transformation] = cmp.Or(n.String(transformation), "output_half_pixel")
		}
	case "TopK":
		if b.Opset() < 11 {
			changes["sorted"] = nil // sorted is one of the orders
		}
	}
}

// respellSoftmax bridges opset 13. Before it, the operator takes all the axes from its own on as one.
func respellSoftmax(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if (n.Version() < 13) == (b.Opset() < 13) || n.Int("axis") == -1 {
		return b.Respell(n, changes)
	}
	return []lower.Value{overSoftmaxAxis(b, n, func(rows lower.Value, axis int) lower.Value {
		if !slices.ContainsFunc(rows.Dims()[axis+1:], func(d sym.Expr) bool { return !d.Is(1) }) {
			return b.Op(n.Op(), rows, lower.Attrs{"axis": axis})
		}
		return numeric.AlongAxis(b, n.Op(), rows, axis)
	})}
}

// overSoftmaxAxis applies f to a node's input, given so that one axis holds what the node takes together.
func overSoftmaxAxis(b *lower.Builder, n *lower.MatchedNode, f func(x lower.Value, axis int) lower.Value) lower.Value {
	x, axis := n.Input(0), axisOf(n)
	dims := x.Dims()
	if n.Version() >= 13 || axis == len(dims)-1 {
		return f(x, axis)
	}
	return b.Reshape(f(b.Reshape(x, append(dims[:axis:axis], sym.Product(dims[axis:]...))...), axis), dims...)
}

func respellReduction(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if x, t := n.Input(0), n.Input(0).Type(); t == dtype.Bool && descends(b, n, 20) || t.IsInt() && t.Bits() == 8 && descends(b, n, 12) {
		// The greatest of no elements is the lowest of the wider type, which a cast alone would not make the lowest of this one.
		lowest, highest := t.IntLimits()
		return []lower.Value{b.Cast(b.Clip(reduceAnyAxes(b, n, b.Cast(x, dtype.Int32)), lowest, highest), t)}
	}
	if schema.ONNX("", n.Op(), b.Opset()).Attr("axes") != nil && (hasComputedAxes(n) || n.Int("noop_with_empty_axes") != 0) {
		return []lower.Value{reduceAnyAxes(b, n, n.Input(0))}
	}
	if len(n.Inputs()) > 1 && isAbsent(n.Input(1)) && n.Int("noop_with_empty_axes") == 0 {
		changes["axes"] = nil
	}
	return b.Respell(n, changes)
}

// reduceAnyAxes applies a reduction node to x, with its axes as constants.
func reduceAnyAxes(b *lower.Builder, n *lower.MatchedNode, x lower.Value) lower.Value {
	switch keep := n.Int("keepdims") != 0; {
	case hasComputedAxes(n):
		return reduceComputedAxes(b, n, x)
	case n.Int("noop_with_empty_axes") != 0 && len(n.Ints("axes")) == 0:
		return b.Reduce(n.Op(), x, nil, false)
	default:
		return b.Reduce(n.Op(), x, axesOf(n), keep)
	}
}

// respellPool bridges ceil_mode, which came with opset 10 and from opset 22 drops a window that starts in the padding.
// More padding at the end gives the same windows.
func respellPool(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if n.Int("ceil_mode") == 0 || n.String("auto_pad") != "NOTSET" {
		return b.Respell(n, changes)
	}
	hasCeil := schema.ONNX("", n.Op(), b.Opset()).Attr("ceil_mode") != nil
	if hasCeil && !descends(b, n, 22) {
		return b.Respell(n, changes)
	}
	kernel, strides, dilations, pads := n.Ints("kernel_shape"), n.Ints("strides"), n.Ints("dilations"), n.Ints("pads")
	if len(strides) != len(kernel) || len(pads) != 2*len(kernel) || n.Input(0).Rank() != len(kernel)+2 {
		b.Decline("the rank of its input is not known")
	}
	drops, grown := false, slices.Clone(pads)
	for i, k := range kernel {
		if len(dilations) == len(kernel) {
			k = (k-1)*dilations[i] + 1
		}
		end := len(kernel) + i
		grown[end] = max(min(pads[end]+strides[i]-1, k-1), pads[end])
		mayDrop := pads[end]+strides[i] > k
		if in, fixed := n.Input(0).Dim(2 + i).Const(); fixed {
			length := pads[i] + int(in)
			last := (length + grown[end] - k) / strides[i] * strides[i] // where the last window starts
			grown[end], mayDrop = max(last+k-length, pads[end]), last+k < length+pads[end]
		}
		drops = drops || mayDrop
	}
	if hasCeil && !drops {
		return b.Respell(n, changes)
	}
	for i, k := range kernel {
		if end := len(kernel) + i; grown[end] >= k || grown[end] != pads[end] && n.Int("count_include_pad") != 0 {
			b.Decline("%s has these windows with ceil_mode only from opset 22", n.Op())
		}
	}
	changes["ceil_mode"], changes["pads"] = nil, grown
	return b.Respell(n, changes)
}

func respellScatter(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	reduction := n.String("reduction")
	needs(b, n, 18, "this reduction", reduction == "max" || reduction == "min")
	needs(b, n, 29, "this reduction", reduction == "mean")
	if n.Op() == "ScatterND" {
		changes["indices"] = b.Cast(n.Input(1), dtype.Int64)
	} else if !b.Has(n.Op()) && (reduction == "" || reduction == "none") {
		indices, changed := changes["indices"].(lower.Value)
		if !changed {
			indices = n.Input(1)
		}
		return []lower.Value{b.Scatter(n.Input(0), axisOf(n), indices, n.Input(2))}
	}
	return b.Respell(n, changes)
}

func respellQuantizer(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if descends(b, n, 13) {
		needs(b, n, 13, "a scale for each channel", !n.Input(1).Count().Is(1))
		changes["axis"] = nil
	}
	// Cast to int32, a zero point would have to be 0.
	if x := n.Input(0); n.Op() == "DequantizeLinear" && b.Has(n.Op()) && !schema.ONNX("", n.Op(), b.Opset()).Input(0).Takes(x.Fact()) {
		b.Decline("DequantizeLinear does not take %s at opset %d", x.Type(), b.Opset())
	}
	return b.Respell(n, changes)
}

func respellReshape(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if n.Int("allowzero") == 0 || !descends(b, n, 14) {
		return b.Respell(n, changes)
	}
	x, shape := n.Input(0), n.Input(1)
	elements, known := shape.Fact().Elements()
	mayBeZero := func(e sym.Expr) bool { return e.Eq(sym.Int(0)) != sym.No }
	switch {
	case shape.Fact().NoZeros || known && !slices.ContainsFunc(elements, mayBeZero):
	case known && x.Fact().Ranked && !slices.ContainsFunc(elements, sym.Expr.HasFresh):
		return []lower.Value{b.Reshape(x, elements...)}
	default:
		return []lower.Value{reshapeTo(b, x, shape)}
	}
	changes["allowzero"] = nil
	return b.Respell(n, changes)
}

func respellSplit(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	count, lengths := len(n.Outputs()), n.Input(1)
	switch {
	case ascends(b, n, 18) && lengths.IsNone() && n.Attr("split") == nil:
		changes["num_outputs"] = count
	case descends(b, n, 18) && lengths.IsNone():
		changes["num_outputs"] = nil
		if !n.Input(0).Dim(n.Int("axis")).ModInt(int64(count)).Is(0) {
			return b.Split(n.Input(0), axisOf(n), splitLengths(b, n)...)
		}
	case descends(b, n, 13) && !lengths.IsNone():
		return b.Split(n.Input(0), axisOf(n), splitLengths(b, n)...)
	}
	return b.Respell(n, changes)
}

func respellSlice(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if descends(b, n, negativeSince) || descends(b, n, 10) {
		axes, spans := sliceSpans(b, n)
		return []lower.Value{b.Slice(n.Input(0), axes, spans...)}
	}
	return b.Respell(n, changes)
}

func respellPad(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	needs(b, n, 19, "the mode wrap", n.String("mode") == "wrap")
	if descends(b, n, 11) || ascends(b, n, 11) || descends(b, n, 18) && !n.Input(3).IsNone() {
		p := readPad(b, n)
		return []lower.Value{b.Pad(n.Input(0), p.mode, p.before, p.after, p.fill)}
	}
	return b.Respell(n, changes)
}

func respellDropout(b *lower.Builder, n *lower.MatchedNode, changes lower.Attrs) []lower.Value {
	if min(n.Version(), b.Opset()) >= 12 {
		return b.Respell(n, changes)
	}
	return idleDropout(b, n)
}
