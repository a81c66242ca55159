package main

import (
	"math"
	"slices"

	"github.com/opdock/opdock/plugins/internal/layer"
	"github.com/opdock/opdock/plugins/internal/numeric"
	"github.com/opdock/opdock/plugins/internal/special"
	"github.com/opdock/opdock/sdk/dtype"
	"github.com/opdock/opdock/sdk/lower"
)

// Where ONNX Runtime has an activation's operator only for float32, float64 gets its definition.
var activations = slices.Concat(
	numeric.Rules(keepingType(rectify), "aten::relu"),
	numeric.Rules(relu6, "aten::relu6"),
	numeric.Rules(hardtanh, "aten::hardtanh"),
	numeric.Rules(leakyRelu, "aten::leaky_relu"),
	numeric.Rules(prelu, "aten::prelu", "aten::_prelu_kernel"),
	numeric.Rules(rrelu, "aten::rrelu", "aten::rrelu_with_noise_functional"),
	numeric.Rules(elu, "aten::elu"),
	numeric.Rules(numeric.OfFloat(selu), "aten::selu"),
	numeric.Rules(celu, "aten::celu"),
	numeric.Rules(gelu, "aten::gelu"),
	numeric.Rules(numeric.OfFloat(logistic), "aten::sigmoid", "aten::special_expit"),
	numeric.Rules(numeric.OfFloat(hardSigmoid), "aten::hardsigmoid"),
	numeric.Rules(numeric.OfFloat(gatedBy(logistic)), "aten::silu"),
	numeric.Rules(numeric.OfFloat(gatedBy(hardSigmoid)), "aten::hardswish"),
	numeric.Rules(numeric.OfFloat(gatedBy(mishGate)), "aten::mish"),
	numeric.Rules(glu, "aten::glu"),
	numeric.Rules(softplus, "aten::softplus"),
	numeric.Rules(logSigmoid, "aten::log_sigmoid", "aten::log_sigmoid_forward"),
	numeric.Rules(thresholded, "aten::threshold"),
	numeric.Rules(hardShrink, "aten::hardshrink"),
	numeric.Rules(softShrink, "aten::softshrink"),

	numeric.Rules(softmaxRule("Softmax"), "aten::softmax", "aten::_softmax", "aten::special_softmax"),
	numeric.Rules(softmaxRule("LogSoftmax"), "aten::log_softmax", "aten::_log_softmax", "aten::special_log_softmax"),
	numeric.Rules(safeSoftmax, "aten::_safe_softmax"),

	numeric.Rules(idleDropout, "aten::dropout", "aten::feature_dropout", "aten::alpha_dropout",
		"aten::feature_alpha_dropout", "aten::native_dropout"),
)

func rectify(b *lower.Builder, x lower.Value) lower.Value {
	if !x.Type().IsFloat() {
		return b.Max(x, 0)
	}
	return b.Op("Relu", x)
}

func relu6(b *lower.Builder, c lower.Call) lower.Value { return b.Clip(c.Tensor("self"), 0, 6) }

func hardtanh(b *lower.Builder, c lower.Call) lower.Value {
	x, low, high := c.Tensor("self"), c.Tensor("min_val"), c.Tensor("max_val")
	if !x.Type().IsFloat() {
		return b.Call("aten::clamp", x, truncatedNumber(low), truncatedNumber(high))
	}
	return b.Clip(x, low, high)
}

// truncatedNumber returns a known number as an integer, so that it does not promote an integer tensor.
func truncatedNumber(number lower.Value) any {
	if n, known := number.Const(); known && number.Type().IsFloat() {
		return int64(max(min(n, 1<<62), -1<<62))
	}
	return number
}

func leakyRelu(b *lower.Builder, c lower.Call) lower.Value {
	return leak(b, c.Tensor("self"), c.Float("negative_slope"))
}

func leak(b *lower.Builder, x lower.Value, slope float64) lower.Value {
	if x.Type() == dtype.Float64 {
		return b.Where(b.Greater(x, 0), x, b.Mul(x, slope))
	}
	return b.Op("LeakyRelu", x, lower.Attrs{"alpha": slope})
}

func prelu(b *lower.Builder, c lower.Call) lower.Value {
	x, slope := c.Tensor("self"), c.Tensor("weight")
	switch {
	case x.Rank() == 0:
		slope = b.Reshape(slope)
	case c.Name() == "aten::prelu" && slope.Rank() == 1:
		slope = numeric.Along(b, slope, 1, x.Rank())
	}
	if x.Type() == dtype.Float64 {
		return b.Where(b.Greater(x, 0), x, b.Mul(x, slope))
	}
	return b.Op("PRelu", x, slope)
}

// rrelu also gives the slopes that it used, if the overload has them.
func rrelu(b *lower.Builder, c lower.Call) []lower.Value {
	x, low, high := c.Tensor("self"), c.Float("lower"), c.Float("upper")
	var y, noise lower.Value
	if c.Has("noise") {
		noise = c.Tensor("noise")
	}
	c.Ignore("generator")
	if c.Bool("training") {
		layer.NeedTraining(b, "RReLU draws its slopes at random")
		noise = b.Where(b.Greater(x, 0), 1, b.Call("aten::uniform", x, low, high))
		y = b.Mul(x, noise)
	} else {
		y = leak(b, x, (low+high)/2)
	}
	return []lower.Value{y, noise}[:c.Results()]
}

func elu(b *lower.Builder, c lower.Call) lower.Value {
	return exponentialUnit(b, c.Tensor("self"), c.Float("alpha"), c.Float("scale"), c.Float("input_scale"))
}

func selu(b *lower.Builder, x lower.Value) lower.Value {
	return exponentialUnit(b, x, numeric.SeluAlpha, numeric.SeluScale, 1)
}

func celu(b *lower.Builder, c lower.Call) lower.Value {
	alpha := c.Float("alpha")
	return exponentialUnit(b, c.Tensor("self"), alpha, 1, 1/alpha)
}

func exponentialUnit(b *lower.Builder, x lower.Value, alpha, scale, inputScale float64) lower.Value {
	switch native := x.Type() != dtype.Float64 && inputScale == 1; {
	case native && scale == 1:
		return b.Op("Elu", x, lower.Attrs{"alpha": alpha})
	case native:
		return b.Op("Selu", x, lower.Attrs{"alpha": alpha, "gamma": scale})
	default:
		return numeric.ExponentialUnit(b, x, alpha, scale, inputScale)
	}
}

// gelu is spelled in the order that runtimes recognise and fuse.
func gelu(b *lower.Builder, c lower.Call) lower.Value {
	x := numeric.Widen(b, c.Tensor("self"))
	var odd lower.Value
	switch approximate := c.String("approximate"); approximate {
	case "none":
		odd = special.Erf(b, b.Div(x, math.Sqrt2))
	case "tanh":
		odd = b.Op("Tanh", b.Mul(b.Add(x, b.Mul(numeric.Pow(b, x, 3), 0.044715)), math.Sqrt(2/math.Pi)))
	default:
		b.Fail("approximate is %q, and not none or tanh", approximate)
	}
	return b.Cast(b.Mul(b.Mul(x, b.Add(odd, 1)), 0.5), c.Tensor("self").Type())
}

func logistic(b *lower.Builder, x lower.Value) lower.Value { return b.Op("Sigmoid", x) }

func hardSigmoid(b *lower.Builder, x lower.Value) lower.Value {
	if x.Type() == dtype.Float64 {
		return b.Div(b.Clip(b.Add(x, 3), 0, 6), 6)
	}
	return b.Op("HardSigmoid", x, lower.Attrs{"alpha": 1.0 / 6})
}

func mishGate(b *lower.Builder, x lower.Value) lower.Value {
	return b.Op("Tanh", numeric.Softplus(b, x))
}

func gatedBy(gate numeric.Unary) numeric.Unary {
	return func(b *lower.Builder, x lower.Value) lower.Value { return b.Mul(x, gate(b, x)) }
}

func glu(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	axis := c.Axis("dim", x.Rank())
	half := x.Dim(axis).DivInt(2)
	var halves []lower.Value
	if _, known := half.Const(); known || b.Opset() >= 18 {
		halves = b.Split(x, axis, half, half)
	} else {
		halves = b.OpN(2, "Split", x, lower.Attrs{"axis": axis})
	}
	return b.Mul(halves[0], logistic(b, halves[1]))
}

func softplus(b *lower.Builder, c lower.Call) lower.Value {
	x, beta, threshold := c.Tensor("self"), c.Float("beta"), c.Float("threshold")
	// Past a high threshold the curve is the line to the last digit.
	seamless := math.Exp(-threshold) < lower.ComputeType(x.Type()).Epsilon()
	if beta == 1 && seamless {
		return numeric.Softplus(b, x)
	}
	wide := numeric.Widen(b, x)
	steep := b.Mul(wide, beta)
	return b.Cast(b.Where(b.Greater(steep, threshold), wide, b.Div(numeric.Softplus(b, steep), beta)), x.Type())
}

func logSigmoid(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("self")
	results := []lower.Value{b.Neg(numeric.Softplus(b, b.Neg(x))), {}}
	if c.Wanted(1) {
		results[1] = numeric.Exp(b, b.Neg(numeric.Abs(b, x)))
	}
	return results[:c.Results()]
}

func thresholded(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Where(b.LessEq(numeric.Widen(b, x), c.Tensor("threshold")), c.Tensor("value"), x)
}

// hardShrink and softShrink do without Shrink, which turns NaN into 0.
func hardShrink(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	return b.Where(b.LessEq(numeric.Abs(b, x), c.Tensor("lambd")), 0, x)
}

func softShrink(b *lower.Builder, c lower.Call) lower.Value {
	x, width := c.Tensor("self"), c.Float("lambd")
	wide := numeric.Widen(b, x)
	return b.Cast(b.Sub(wide, b.Clip(wide, -width, width)), x.Type())
}

func softmaxRule(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		x := c.Tensor("self")
		rank, t := x.Rank(), c.Type("dtype", x.Type())
		if c.Has("half_to_float") && c.Bool("half_to_float") {
			t = dtype.Float32
		}
		axis := c.Axis("dim", rank)
		x = b.Cast(x, t)
		if rank == 0 {
			return b.Squeeze(b.Op(op, b.Unsqueeze(x, 0), lower.Attrs{"axis": 0}), 0)
		}
		return numeric.AlongAxis(b, op, x, axis)
	}
}

// safeSoftmax gives zeros for a row that is masked throughout.
func safeSoftmax(b *lower.Builder, c lower.Call) lower.Value {
	x := c.Tensor("self")
	peak := numeric.Max(b, x, c.Axes("dim", x.Rank()), true)
	return b.Where(b.Equal(peak, math.Inf(-1)), 0, softmaxRule("Softmax")(b, c))
}

func idleDropout(b *lower.Builder, c lower.Call) []lower.Value {
	x := c.Tensor("input")
	if p := c.Tensor("p"); (!c.Has("train") || c.Bool("train")) && !p.Is(0) {
		layer.NeedTraining(b, layer.ActiveDropout)
		b.Decline("Dropout has a training mode only from opset 12")
	}
	c.Ignore("train")
	results := []lower.Value{x, {}}
	if c.Wanted(1) {
		results[1] = b.Full(dtype.Bool, true, x.Dims()...)
	}
	return results[:c.Results()]
}
