package main

import (
	"slices"
	"strings"

	"github.com/opdock/opdock/sdk"
	"github.com/opdock/opdock/sdk/lower"
	"github.com/opdock/opdock/sdk/sym"
)

// quantizedOperators are the layers of eager-mode quantization, which only traced graphs hold. Their inputs come from
// DequantizeLinear, each rule is the float operator, and the quantized::requantize that follows is the QuantizeLinear.
var quantizedOperators = slices.Concat(
	onReals(packedLinear, "linear", "linear_relu", "linear_dynamic_fp16", "linear_relu_dynamic_fp16"),
	onReals(dynamicLinear, "linear_dynamic", "linear_relu_dynamic"),
	onReals(packedConvolution, "conv1d", "conv1d_relu", "conv2d.new", "conv2d_relu.new", "conv3d.new", "conv3d_relu.new",
		"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
	onReals(realPair("aten::add.Tensor"), "add", "add.Scalar", "add.Scalar2", "add_scalar",
		"add_relu", "add_relu.Scalar", "add_relu.Scalar2", "add_scalar_relu"),
	onReals(realPair("aten::mul.Tensor"), "mul", "mul.Scalar", "mul.Scalar2", "mul_scalar",
		"mul_relu", "mul_relu.Scalar", "mul_relu.Scalar2", "mul_scalar_relu"),
	onReals(realPair("aten::matmul"), "matmul"),
	onReals(realPair("aten::prelu"), "prelu"),
	onReals(realCat, "cat", "cat_relu"),
	onReals(sameInATen, "hardswish", "sigmoid", "elu", "celu", "clamp", "threshold", "layer_norm", "group_norm",
		"max_pool1d", "max_pool2d"),
	onReals(realActivation, "leaky_relu", "relu6"),
	onReals(realSoftmax, "softmax"),
	onReals(realInstanceNorm, "instance_norm"),
	onReals(realBatchNorm, "batch_norm", "batch_norm1d", "batch_norm2d", "batch_norm3d",
		"batch_norm_relu", "batch_norm1d_relu", "batch_norm2d_relu", "batch_norm3d_relu"),
)

// onReals makes a rule for each overload of the quantized namespace. One with "_relu" in its name ends in a Relu.
func onReals(compute func(*lower.Builder, lower.Call) lower.Value, overloads ...string) []sdk.Rule {
	rules := make([]sdk.Rule, len(overloads))
	for i, overload := range overloads {
		rectified := strings.Contains(overload, "_relu") && overload != "leaky_relu"
		if !strings.Contains(overload, ".") {
			overload += ".default"
		}
		rules[i] = sdk.Lower("quantized::"+overload, func(b *lower.Builder, c lower.Call) lower.Value {
			c.Ignore("scale", "zero_point", "output_scale", "output_zero_point", "Y_scale_i", "Y_zero_point_i") // the requantize has them
			y := compute(b, c)
			if rectified {
				return b.Op("Relu", y)
			}
			return y
		}).Since(10)
	}
	return rules
}

// packedParameters reads the second argument, which a traced graph gives as a list of what the packed object holds.
func packedParameters(b *lower.Builder, c lower.Call, count int) []lower.Value {
	packed := c.Tensors(c.Arg(1))
	if len(packed) != count || packed[0].IsNone() {
		b.Fail("its packed parameters are not a weight and %d other parts", count-1)
	}
	return packed
}

func packedLinear(b *lower.Builder, c lower.Call) lower.Value {
	packed := packedParameters(b, c, 2)
	return b.Call("aten::linear", c.Tensor("X"), packed[0], packed[1])
}

func dynamicLinear(b *lower.Builder, c lower.Call) lower.Value {
	packed := packedParameters(b, c, 2)
	return b.Call("aten::linear", roundToFit(b, c, c.Tensor("X")), packed[0], packed[1])
}

// packedConvolution takes a weight, a bias, and then stride, padding, dilation, output padding and groups as tensors.
func packedConvolution(b *lower.Builder, c lower.Call) lower.Value {
	x, packed := c.Tensor("qx"), packedParameters(b, c, 7)
	// PyTorch packs a 1-d convolution as a 2-d one of height 1.
	spatial := func(v lower.Value) []sym.Expr {
		sizes, known := v.Fact().Elements()
		if !known || len(sizes) < x.Rank()-2 {
			b.Fail("its packed parameters do not fit an input of rank %d", x.Rank())
		}
		return sizes[len(sizes)-(x.Rank()-2):]
	}
	weight := packed[0]
	if weight.Rank() == x.Rank()+1 {
		weight = b.Squeeze(weight, 2)
	}
	return b.Call("aten::convolution", x, weight, packed[1], spatial(packed[2]), spatial(packed[3]), spatial(packed[4]),
		strings.Contains(c.Name(), "transpose"), spatial(packed[5]), b.SizeOf(packed[6]))
}

func realPair(op string) func(*lower.Builder, lower.Call) lower.Value {
	return func(b *lower.Builder, c lower.Call) lower.Value {
		return b.Call(op, c.Tensor(c.Arg(0)), c.Tensor(c.Arg(1)))
	}
}

func realCat(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::cat", c.Tensors("qx"), c.Int("dim"))
}

// sameInATen serves an operator whose namesake in ATen has the same arguments, but for the output's grid.
func sameInATen(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call(strings.Replace(c.Name(), "quantized", "aten", 1), c.Tensor(c.Arg(0)),
		c.Args(c.Arg(0), "output_scale", "output_zero_point", "inplace"))
}

func realActivation(b *lower.Builder, c lower.Call) lower.Value {
	c.Ignore("inplace") // a traced graph makes the write with a copy_ of its own
	return sameInATen(b, c)
}

func realSoftmax(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::softmax.int", c.Tensor("qx"), c.Int("dim"))
}

func realInstanceNorm(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::instance_norm", c.Tensor("input"), c.Tensor("weight"), c.Tensor("bias"), nil, nil, true, 0.0, c.Float("eps"), false)
}

func realBatchNorm(b *lower.Builder, c lower.Call) lower.Value {
	return b.Call("aten::batch_norm", c.Tensor("qx"), c.Tensor("weight"), c.Tensor("bias"), c.Tensor("mean"), c.Tensor("var"),
		false, 0.0, c.Float("eps"), false)
}
