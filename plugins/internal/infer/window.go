package infer

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/fold"
	"github.com/opdock/opdock/sdk/shape"
	"github.com/opdock/opdock/sdk/sym"
)

// Window is how a kernel slides along one spatial axis.
type Window struct {
	// Extent is the kernel's size with its dilation.
	Extent           sym.Expr
	Stride, Dilation int64
	// Before and After are the explicit padding. With Same, the input's size decides it.
	Before, After int64
	Same          bool
}

// Windows reads strides, dilations, pads and auto_pad for a kernel with these spatial dims.
func Windows(n *shape.Node, kernel []sym.Expr) []Window {
	rank := len(kernel)
	strides, dilations, pads := n.IntsOf("strides", rank, 1), n.IntsOf("dilations", rank, 1), n.IntsOf("pads", 2*rank, 0)
	mode := n.TextOr("auto_pad", "")
	if !slices.Contains([]string{"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}, mode) {
		n.Invalid("attribute \"auto_pad\" is %q, but must be NOTSET, VALID, SAME_UPPER or SAME_LOWER", mode)
	}
	windows := make([]Window, rank)
	for i, k := range kernel {
		if strides[i] < 1 || dilations[i] < 1 || k.Less(sym.Int(1)) == sym.Yes {
			n.Invalid("kernel size %s, stride %d and dilation %d must all be positive", k, strides[i], dilations[i])
		}
		w := Window{Extent: k.AddInt(-1).MulInt(dilations[i]).AddInt(1), Stride: strides[i], Dilation: dilations[i]}
		if mode == "" || mode == "NOTSET" {
			w.Before, w.After = pads[i], pads[rank+i]
		} else {
			w.Same = mode != "VALID"
		}
		windows[i] = w
	}
	return windows
}

// Count is how many whole windows of a convolution fit in a dim.
func (w Window) Count(d sym.Expr) sym.Expr { return w.count(d, 1) }

// count is Count for an operator that fails rather than give fewer than least.
func (w Window) count(d sym.Expr, least int64) sym.Expr {
	// A chain of layers keeps one max: max(h//2,1) halved again is max(h//4,1).
	operands := maxOperands(d)
	count := w.countIn(operands[len(operands)-1])
	for _, operand := range operands[:len(operands)-1] {
		if other := w.countIn(operand); other.Less(sym.Int(least)) != sym.Yes {
			count = sym.Max(count, other)
		}
	}
	return count
}

func (w Window) countIn(d sym.Expr) sym.Expr {
	if w.Same {
		return d.CeilDiv(sym.Int(w.Stride))
	}
	return w.slack(d).DivInt(w.Stride).AddInt(1)
}

// slack is how far the window can move in the padded dim.
func (w Window) slack(d sym.Expr) sym.Expr { return d.AddInt(w.Before).AddInt(w.After).Sub(w.Extent) }

// Pooled is Count for a pool, as ONNX Runtime runs it. Rounding up adds a last window that overhangs,
// unless that starts past the input.
func (w Window) Pooled(n *shape.Node, d sym.Expr, roundUp bool) sym.Expr {
	switch {
	case w.Same && w.Dilation > 1:
		return sym.Unknown() // ONNX Runtime pads as if there were no dilation, and the standard does not
	case roundUp && !w.Same:
		return sym.Min(w.slack(d).AddInt(w.Stride-1), d.AddInt(w.Before).AddInt(-1)).DivInt(w.Stride).AddInt(1)
	case w.Same || !w.mayOverhang(d):
		return w.count(d, 0)
	case n.FromFile() && w.slack(sym.Int(1)).LessEq(sym.Int(-w.Stride)) != sym.No && !n.AssumePositive(w.slack(d).AddInt(w.Stride)):
		return fold.Quotient(w.slack(d), sym.Int(w.Stride)).AddInt(1) // a window that overhangs by a whole stride gives nothing
	}
	return sym.Max(w.count(d, 0), sym.Int(1))
}

// mayOverhang reports whether the first window may overhang the padded input by less than a stride.
// ONNX Runtime then gives that one window.
func (w Window) mayOverhang(d sym.Expr) bool {
	const maxTries = 64
	least, _ := w.slack(sym.Int(1)).Bounds()
	for short := int64(-1); short > -w.Stride && short >= least; short-- {
		if short < -maxTries || w.slack(d).Eq(sym.Int(short)) != sym.No {
			return w.slack(d).Less(sym.Int(0)) != sym.No
		}
	}
	return false
}

// maxOperands returns the expressions of which e is the greatest.
func maxOperands(e sym.Expr) []sym.Expr {
	constant, terms := e.Terms()
	if len(terms) != 1 || terms[0].Coef != 1 || len(terms[0].Factors) != 1 || terms[0].Factors[0].Kind != sym.KindMax {
		return []sym.Expr{e}
	}
	operands := terms[0].Factors[0].Args
	for i := range operands {
		operands[i] = operands[i].AddInt(constant)
	}
	return operands
}

// Span is the dim that d windows cover, without the explicit padding.
func (w Window) Span(d sym.Expr) sym.Expr {
	return d.AddInt(-1).MulInt(w.Stride).Add(w.Extent).AddInt(-w.Before).AddInt(-w.After)
}

// Conv returns the rule of a convolution of input x with the weights in input w.
func Conv(x, w int) shape.Func {
	return func(n *shape.Node) {
		input, weights := ConvOperands(n, x, w)
		n.Out(0).Set(ConvDims(n, input, weights)...)
	}
}

// ConvOperands returns the dims of a convolution's input and weights. Either tells the rank of the other.
func ConvOperands(n *shape.Node, x, w int) (input, weights []sym.Expr) {
	rank := len(n.Ints("kernel_shape")) + 2
	if n.In(x).Ranked() {
		rank = len(n.In(x).AtLeast(3))
	} else if rank == 2 {
		rank = len(n.In(w).AtLeast(3))
	}
	return n.In(x).OfRank(rank), n.In(w).OfRank(rank)
}

// convKernel returns the spatial dims of the weights, or kernel_shape where that says more.
func convKernel(n *shape.Node, weights []sym.Expr) []sym.Expr {
	if sizes := n.Ints("kernel_shape"); len(sizes) > 0 {
		return n.SameDims(weights[2:], sym.Ints(sizes...))
	}
	return weights[2:]
}

// ConvDims returns the dims of a convolution's output. All three have their channels first.
func ConvDims(n *shape.Node, input, weights []sym.Expr) []sym.Expr {
	n.Same(input[1], weights[1].MulInt(n.IntOr("group", 1)))
	dims := []sym.Expr{input[0], weights[0]}
	for i, w := range Windows(n, convKernel(n, weights)) {
		dims = append(dims, w.Count(input[2+i]))
	}
	return dims
}

// ConvTransposeDims is like ConvDims for a transposed convolution.
func ConvTransposeDims(n *shape.Node, input, weights []sym.Expr) []sym.Expr {
	n.Same(input[1], weights[0])
	dims, rank := []sym.Expr{input[0], weights[1].MulInt(n.IntOr("group", 1))}, len(input)-2
	if sizes := n.Ints("output_shape"); len(sizes) == rank+2 {
		return append(dims, sym.Ints(sizes[2:]...)...)
	} else if len(sizes) > 0 {
		return append(dims, sym.Ints(n.IntsOf("output_shape", rank, 0)...)...)
	}
	extra := n.IntsOf("output_padding", rank, 0)
	for i, w := range Windows(n, convKernel(n, weights)) {
		d := w.Span(input[2+i]).AddInt(extra[i])
		if w.Same {
			d = sym.Min(d, input[2+i].MulInt(w.Stride)) // padding only ever crops
		}
		dims = append(dims, d)
	}
	return dims
}

// PoolKernel returns kernel_shape, which a pool must have.
func PoolKernel(n *shape.Node) []sym.Expr {
	kernel := n.Ints("kernel_shape")
	if len(kernel) == 0 {
		n.Invalid("attribute \"kernel_shape\" is missing")
	}
	return sym.Ints(kernel...)
}

// Pool is the rule of a pooling operator. A second output holds indices.
func Pool(n *shape.Node) {
	dims := PoolDims(n, n.In(0).OfRank(len(PoolKernel(n))+2))
	n.Out(0).Set(dims...)
	n.Out(1).Set(dims...)
}

// PoolDims returns the dims of a pool's output. The input has its channels first.
func PoolDims(n *shape.Node, input []sym.Expr) []sym.Expr {
	kernel := PoolKernel(n)
	if len(input) != len(kernel)+2 {
		n.Invalid("attribute \"kernel_shape\" has %d values, but the input has rank %d", len(kernel), len(input))
	}
	dims := slices.Clone(input)
	for i, w := range Windows(n, kernel) {
		dims[2+i] = w.Pooled(n, input[2+i], n.Bool("ceil_mode"))
		// From opset 10 to 21, ONNX also counts a last window that starts past the input.
		if n.Bool("ceil_mode") && !w.Same && n.Opset() >= 10 && n.Opset() < 22 {
			dims[2+i] = Agreed(n, dims[2+i], w.slack(input[2+i]).CeilDiv(sym.Int(w.Stride)).AddInt(1))
		}
	}
	return dims
}

// GlobalPool is the rule of an operator that pools all spatial axes.
func GlobalPool(n *shape.Node) {
	dims := n.In(0).AtLeast(2)
	n.Out(0).Set(append(dims[:2], sym.Ones(len(dims)-2)...)...)
}
