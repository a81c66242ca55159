package store

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/plugins/internal/quantize"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/pattern"
	"github.com/opdock/opdock/sdk/sym"
)

// Layers matches the operators that have weights. Layer takes the match.
var Layers = pattern.Op("MatMul|Gemm|Conv|ConvTranspose|RNN|GRU|LSTM|com.microsoft::Attention|com.microsoft::MoE", pattern.Rest).Traced("Cast")

// weightsOf gives, for each input that may be a weight, the axis of its output channels.
func weightsOf(n *lower.MatchedNode) map[int]int {
	switch n.Op() {
	case "MatMul":
		return map[int]int{0: -2, 1: -1}
	case "Gemm":
		return map[int]int{0: min(n.Int("transA"), 1), 1: 1 - min(n.Int("transB"), 1)}
	case "Conv":
		return map[int]int{1: 0}
	case "RNN", "GRU", "LSTM":
		return map[int]int{1: 1, 2: 1}
	case "com.microsoft::MoE":
		return map[int]int{2: 1, 4: 1, 6: 1}
	}
	return map[int]int{1: 1}
}

// Layer stores a node's weights as float16, or as int8 with a scale for each output channel. Four bits are only for
// the matrices of products, so under that format the other weights get eight.
//
// With folds set it widens them by arithmetic, which ONNX Runtime does once as it loads the model. It would repeat a
// DequantizeLinear at each run.
func Layer(b *lower.Builder, m lower.Match, format string, folds bool) []lower.Value {
	n := m.Root()
	node, axes := n.Copy(), weightsOf(n)
	for i, w := range n.Inputs() {
		axis, isWeight := axes[i]
		if !isWeight || w.IsNone() {
			continue
		}
		t := w.Type()
		if cast := m.Producer(w); cast != nil && widens(cast.Input(0).Type(), t) {
			w = cast.Input(0)
		}
		if !IsLarge(m, w) {
			continue
		}
		axis = lower.Axis(axis, w.Rank())
		switch isMatrix := i == 1 && w.Rank() == 2 && (n.Op() == "MatMul" || n.Op() == "Gemm"); {
		case format == Float16:
			node.Inputs[i] = b.Cast(halved(b, w), t)
		case !isWide(w.Dim(axis), w.Count().FloorDiv(w.Dim(axis))):
		case isMatrix && folds:
			Leave(b) // the target lacks MatMulNBits, and may have the standard form
		case isMatrix && format == Int4:
			needBlocks(b)
			Leave(b)
		default:
			node.Inputs[i] = b.Cast(widened(b, w, axis, folds), t)
		}
	}
	if slices.Equal(node.Inputs, n.Inputs()) {
		Leave(b)
	}
	return b.Emit(node)
}

// widened returns the nodes that give a weight, in float32, from eight bits.
func widened(b *lower.Builder, w lower.Value, axis int, folds bool) lower.Value {
	levels, scales := byChannel(b, w, axis)
	if folds {
		return b.Mul(b.Cast(levels, dtype.Float32), numeric.Along(b, scales, axis, w.Rank()))
	}
	if b.Opset() < quantize.PerChannelSince {
		b.Decline("DequantizeLinear takes a scale for each channel from opset %d, and --target onnxruntime has them at any", quantize.PerChannelSince)
	}
	return b.Emit(lower.Node{Op: "DequantizeLinear", Inputs: []lower.Value{levels, scales}, Outputs: 1, Attrs: lower.Attrs{"axis": axis}})[0]
}

// channelGrid has one scale for all the elements along an axis of that length.
func channelGrid(axis int, length sym.Expr) lower.Grid {
	return lower.Grid{Bits: 8, Axis: axis, Block: Size(length), Symmetric: true, Levels: dtype.Int8, Scales: dtype.Float32}
}

// byChannel returns a weight as int8, with a vector of scales along an axis.
func byChannel(b *lower.Builder, w lower.Value, axis int) (levels, scales lower.Value) {
	channels := w.Dim(axis)
	length := w.Count().FloorDiv(channels)
	var q lower.Quantized
	if axis == w.Rank()-1 {
		q = b.Quantize(b.Reshape(w, length, channels), lower.Value{}, channelGrid(0, length))
		levels = b.Reshape(q.Levels, w.Dims()...)
	} else {
		first := b.MoveAxis(w, axis, 0)
		q = b.Quantize(b.Reshape(first, channels, length), lower.Value{}, channelGrid(1, length))
		levels = b.MoveAxis(b.Reshape(q.Levels, first.Dims()...), 0, axis)
	}
	return b.Pack(levels, dtype.Int8, w, ""), b.Pack(b.Reshape(q.Scales, channels), dtype.Float32, w, "scales")
}
