package main

import (
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

var normalization = []sdk.Rule{
	sdk.Lower("aten::batch_norm.default", batchNorm).MixedPrecision(),
	sdk.Lower("aten::native_batch_norm.default", batchNorm).MixedPrecision(),
	sdk.Lower("aten::_native_batch_norm_legit.default", batchNorm).MixedPrecision(),
	sdk.Lower("aten::_native_batch_norm_legit.no_stats", batchNorm).MixedPrecision(),
	sdk.Lower("aten::_native_batch_norm_legit_functional.default", functionalBatchNorm).MixedPrecision(),
	sdk.Lower("aten::_native_batch_norm_legit_no_training.default", batchNorm).MixedPrecision(),
	sdk.Lower("aten::_batch_norm_no_update.default", batchNorm).MixedPrecision(),
	sdk.Lower("aten::_batch_norm_with_update.default", declineUpdate),
	sdk.Lower("aten::_batch_norm_with_update_functional.default", declineUpdate),
	sdk.Lower("aten::instance_norm.default", instanceNorm).MixedPrecision(),
	sdk.Lower("aten::group_norm.default", groupNorm).MixedPrecision(),
	sdk.Lower("aten::native_group_norm.default", groupNorm).MixedPrecision(),
	sdk.Lower("aten::layer_norm.default", layerNorm).MixedPrecision().Example("aten::layer_norm(x: f32[B,S,8], normalized_shape=[8])"),
	sdk.Lower("aten::native_layer_norm.default", layerNorm).MixedPrecision(),
	sdk.Lower("aten::rms_norm.default", rmsNorm).MixedPrecision(),
	sdk.Lower("aten::_fused_rms_norm.default", rmsNorm).MixedPrecision(),
	sdk.Lower("aten::_weight_norm.default", weightNorm).MixedPrecision(),
	sdk.Lower("aten::_weight_norm_interface.default", weightNorm).MixedPrecision(),
	sdk.Lower("aten::norm_except_dim.default", normExceptDim),
}

// standardized is a tensor less its mean, over its deviation. The statistics keep their axes.
type standardized struct{ y, mean, variance, deviation lower.Value }

// standardize is written in the form that runtimes recognise and fuse.
func standardize(b *lower.Builder, x lower.Value, axes []int, epsilon float64) standardized {
	x = numeric.Widen(b, x)
	s := standardized{mean: b.Reduce("ReduceMean", x, axes, true)}
	centered := b.Sub(x, s.mean)
	s.variance = b.Reduce("ReduceMean", b.Op("Pow", centered, b.Const(x.Type(), 2)), axes, true)
	s.deviation = b.Op("Sqrt", b.Add(s.variance, epsilon))
	s.y = b.Div(centered, s.deviation)
	return s
}

// normResults returns y and, if the call wants them, the mean and the inverse deviation with these dims.
func normResults(b *lower.Builder, c lower.Call, y lower.Value, s standardized, dims ...sym.Expr) []lower.Value {
	results := make([]lower.Value, c.Results())
	results[0] = y
	t := lower.ResultType(c.Tensor("input"), c.Tensor("weight"), c.Tensor("bias"))
	if c.Wanted(1) {
		results[1] = b.Cast(b.Reshape(s.mean, dims...), t)
	}
	if c.Wanted(2) {
		results[2] = b.Cast(b.Reshape(b.Op("Reciprocal", s.deviation), dims...), t)
	}
	return results
}

// scaleAndShift applies the call's optional weight and bias, which are followed by so many axes, and returns the input's type.
func scaleAndShift(b *lower.Builder, c lower.Call, y lower.Value, after int) lower.Value {
	for i, name := range []string{"weight", "bias"} {
		if c.Has(name) {
			y = b.Op([]string{"Mul", "Add"}[i], y, b.Unsqueeze(b.Cast(c.Tensor(name), y.Type()), lower.Axes(1, 1+after)...))
		}
	}
	return b.Cast(y, c.Tensor("input").Type())
}

func channelInput(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("cudnn_enabled")
	x := c.Tensor("input")
	if x.Rank() < 2 && !layer.Empty(x) {
		b.Fail("the input has rank %d, and needs a batch and a channel axis", x.Rank())
	}
	return x
}

func batchNorm(b *lower.Builder, c lower.Call) []lower.Value {
	x, eps := channelInput(b, c), c.Float("eps")
	results := make([]lower.Value, c.Results())
	if usesOwnStatistics(b, c, "training") {
		s := standardize(b, x, slices.Delete(lower.Axes(0, x.Rank()), 1, 2), eps)
		return normResults(b, c, scaleAndShift(b, c, s.y, x.Rank()-2), s, x.Dim(1))
	}
	results[0] = normalizeByRunning(b, c, x)
	// What is saved for the backward pass is empty here.
	saved := lower.ResultType(x, c.Tensor("running_mean"))
	for i, t := range []dtype.Type{saved, saved, dtype.Uint8} {
		if c.Wanted(i + 1) {
			results[i+1] = b.Full(t, 0, sym.Int(0))
		}
	}
	return results
}

// functionalBatchNorm also returns the running statistics, which evaluation leaves as they are.
func functionalBatchNorm(b *lower.Builder, c lower.Call) []lower.Value {
	return append(batchNorm(b, c)[:3], c.Tensor("running_mean"), c.Tensor("running_var"))
}

// usesOwnStatistics reads the flag that makes a norm measure its input. It declines if running statistics would change.
func usesOwnStatistics(b *lower.Builder, c lower.Call, flag string) bool {
	c.Ignore("momentum")
	own := c.Has(flag) && c.Bool(flag)
	mean, variance := c.Has("running_mean"), c.Has("running_var")
	switch {
	case own && (mean || variance):
		declineUpdate(b, c)
	case !own && (!mean || !variance):
		b.Fail("evaluation mode needs running_mean and running_var")
	}
	return own
}

func declineUpdate(b *lower.Builder, _ lower.Call) []lower.Value {
	b.Decline("in training mode it updates its running statistics, which an ONNX model cannot keep; call eval() before the capture")
	return nil
}

func normalizeByRunning(b *lower.Builder, c lower.Call, x lower.Value) lower.Value {
	weight, bias, mean, variance := c.Tensor("weight"), c.Tensor("bias"), c.Tensor("running_mean"), c.Tensor("running_var")
	t, eps := lower.ResultType(x, weight, bias, mean, variance), c.Float("eps")
	if layer.Empty(x) {
		return x
	}
	y := b.Op("BatchNormalization", b.Cast(x, t), layer.OrFull(b, weight, t, 1, x.Dim(1)), layer.OrFull(b, bias, t, 0, x.Dim(1)),
		b.Cast(mean, t), b.Cast(variance, t), lower.Attrs{"epsilon": eps})
	return b.Cast(y, x.Type())
}

func instanceNorm(b *lower.Builder, c lower.Call) lower.Value {
	x := channelInput(b, c)
	if !usesOwnStatistics(b, c, "use_input_stats") {
		return normalizeByRunning(b, c, x)
	}
	return normalizeInstances(b, x, c.Tensor("weight"), c.Tensor("bias"), c.Float("eps"))
}

// normalizeInstances standardizes each channel of each sample. The weight and the bias may be None.
func normalizeInstances(b *lower.Builder, x, weight, bias lower.Value, eps float64) lower.Value {
	if layer.Empty(x) {
		return x
	}
	t := lower.ResultType(x, weight, bias)
	weight, bias = layer.OrFull(b, weight, t, 1, x.Dim(1)), layer.OrFull(b, bias, t, 0, x.Dim(1))
	if t != dtype.Float64 && x.Rank() > 2 {
		return b.Cast(b.Op("InstanceNormalization", b.Cast(x, t), weight, bias, lower.Attrs{"epsilon": eps}), x.Type())
	}
	y, spatial := b.Cast(standardize(b, x, lower.Axes(2, x.Rank()), eps).y, t), lower.Axes(1, x.Rank()-1)
	return b.Cast(b.Add(b.Mul(y, b.Unsqueeze(weight, spatial...)), b.Unsqueeze(bias, spatial...)), x.Type())
}

func groupNorm(b *lower.Builder, c lower.Call) []lower.Value {
	c.Ignore("N", "C", "HxW") // the input's own dims
	x, eps, name := channelInput(b, c), c.Float("eps"), "num_groups"
	if c.Has("group") {
		name = "group"
	}
	groups, statistics := c.Size(name), c.Wanted(1) || c.Wanted(2)
	if x.Rank() > 2 && groups.Equal(x.Dim(1)) && !statistics {
		return normResults(b, c, normalizeInstances(b, x, c.Tensor("weight"), c.Tensor("bias"), eps), standardized{})
	}
	grouped := b.Reshape(x, x.Dim(0), groups, x.Dim(1).FloorDiv(groups).Mul(sym.Product(x.Dims()[2:]...)))
	var s standardized
	if statistics {
		s = standardize(b, grouped, []int{2}, eps)
	} else {
		s.y = normalizeInstances(b, grouped, lower.Value{}, lower.Value{}, eps)
	}
	y := b.Reshape(b.Declare(s.y, s.y.Type(), grouped.Dims()...), x.Dims()...)
	return normResults(b, c, scaleAndShift(b, c, y, x.Rank()-2), s, x.Dim(0), groups)
}

func layerNorm(b *lower.Builder, c lower.Call) []lower.Value {
	n := layer.ReadNorm(b, c)
	dims := slices.Concat(n.Input.Dims()[:n.Axis], sym.Ones(n.Input.Rank()-n.Axis))
	if layer.Empty(n.Input) {
		// PyTorch gives a mean of 0 and an inverse deviation of NaN.
		zeros := b.Full(n.Input.Type(), 0, dims...)
		return normResults(b, c, n.Input, standardized{mean: zeros, deviation: b.Div(zeros, zeros)}, dims...)
	}
	s := standardize(b, n.Input, lower.Axes(n.Axis, len(dims)), n.Epsilon)
	return normResults(b, c, scaleAndShift(b, c, s.y, 0), s, dims...)
}

func rmsNorm(b *lower.Builder, c lower.Call) []lower.Value {
	n := layer.ReadNorm(b, c)
	x := numeric.Widen(b, n.Input)
	power := b.Reduce("ReduceMean", b.Op("Pow", x, b.Const(x.Type(), 2)), lower.Axes(n.Axis, x.Rank()), true)
	root := b.Op("Sqrt", b.Add(power, n.Epsilon))
	results := make([]lower.Value, c.Results())
	results[0] = scaleAndShift(b, c, b.Div(x, root), 0)
	if c.Wanted(1) {
		results[1] = b.Op("Reciprocal", root)
	}
	return results
}

func weightNorm(b *lower.Builder, c lower.Call) []lower.Value {
	v, g := c.Tensor("v"), c.Tensor("g")
	t := lower.ComputeType(v.Type())
	norm := normPerSlice(b, c, b.Cast(v, t), 2)
	return []lower.Value{b.Cast(b.Mul(b.Cast(v, t), b.Div(b.Cast(g, t), norm)), v.Type()), norm}[:c.Results()]
}

func normExceptDim(b *lower.Builder, c lower.Call) lower.Value {
	return normPerSlice(b, c, c.Tensor("v"), c.Int("pow"))
}

// normPerSlice returns the norm of each slice along the call's dim. There, -1 means the whole tensor.
func normPerSlice(b *lower.Builder, c lower.Call, v lower.Value, power int) lower.Value {
	axes, keep := lower.Axes(0, v.Rank()), c.Int("dim") != -1
	if keep {
		axis := c.Axis("dim", v.Rank())
		axes = slices.DeleteFunc(axes, func(a int) bool { return a == axis })
	}
	switch {
	case power == 2:
		return b.Reduce("ReduceL2", v, axes, keep)
	case len(axes) == 0:
		v, axes, keep = b.Unsqueeze(v, 0), []int{0}, false
	}
	return b.Call("aten::linalg_vector_norm", v, power, axes, keep)
}
