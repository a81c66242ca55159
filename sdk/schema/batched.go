package schema

import "strings"

// Reach tells on which axes of its first tensor an operator acts. It treats the axes before those as a batch.
type Reach uint8

// The ways in which a call gives those axes.
const (
	ReachUnknown    Reach = iota
	ReachLast             // the last axis
	ReachDim              // those in the argument dim
	ReachNormalized       // as many of the last as the argument normalized_shape has items
)

// ReachOf returns the reach of an overload such as "aten::softmax.int".
func ReachOf(op string) Reach {
	switch strings.TrimSuffix(op, ".default") {
	case "aten::linear":
		return ReachLast
	case "aten::layer_norm", "aten::native_layer_norm", "aten::rms_norm":
		return ReachNormalized
	case "aten::softmax.int", "aten::_softmax", "aten::log_softmax.int", "aten::_log_softmax", "aten::cumsum", "aten::cumprod",
		"aten::sum.dim_IntList", "aten::mean.dim", "aten::prod.dim_int", "aten::logsumexp", "aten::linalg_vector_norm",
		"aten::amax", "aten::amin", "aten::argmax", "aten::argmin", "aten::max.dim", "aten::min.dim", "aten::any.dim", "aten::all.dim",
		"aten::var.dim", "aten::var.correction", "aten::std.dim", "aten::std.correction", "aten::topk", "aten::sort":
		return ReachDim
	}
	return ReachUnknown
}
