package main

import (
	"testing"

	"github.com/opdock/opdock/sdk/ruletest"
)

// noMatch is the reason where a pattern fits nowhere.
const noMatch = "does not match"

// Each rule's Example is a case that it takes, at every opset. These rows are mostly those that it must not.

func TestNoOpRewrites(t *testing.T) {
	ruletest.Run(t, []ruletest.Case{
		{Rule: "identity", Call: "Identity(x: f32[B])", Declined: noMatch, Ops: "Identity"},
		{Rule: "idle_dropout", Call: "Relu(Dropout(x: f32[B], ratio=0.5, training_mode=False) -> 2)", Ops: "Relu"},
		{Rule: "idle_dropout", Call: "Dropout(x: f32[B], training_mode=True)", Declined: "may be training"},
		{Rule: "idle_dropout", Call: "Dropout(x: f32[B], None, training: bool[])", Declined: "may be training"},
		{Rule: "idle_dropout", Call: "Dropout(x: f32[B]) -> 2", Declined: "mask is read"},
		{Rule: "single_operand", Call: "Max(x: f32[B], x)", Declined: noMatch},
		{Rule: "single_part", Call: "Split(x: f32[3], split=[3,0]) -> 2", Declined: "other parts"},
		{Rule: "same_dims", Call: "Tile(x: f32[B,3], repeats=[2,1])", Declined: noMatch},
		{Rule: "same_dims", Call: "Reshape(x: f32[?,?], i64[2])", Declined: noMatch},
		{Rule: "same_dims", Call: "Expand(x: f32[...], shape=[1])", Declined: noMatch},
		{Rule: "same_dims", Call: "Expand(x: f32[B], i64[1]=[N])", Declined: noMatch},
		{Rule: "whole_slice", Call: "Slice(x: f32[3], starts=[-1], ends=[-9], steps=[-1])", Declined: "reverses"},
		{Rule: "whole_slice", Call: "Slice(x: f32[B], starts=[0], ends=[9])", Declined: noMatch},
		{Rule: "whole_slice", Call: "Relu(Slice(x: f32[B], starts=[0], ends=[9223372036854775807]))", Ops: "Relu"},
		{Rule: "same_order", Call: "Transpose(x: f32[B,B])", Declined: "moves elements"},
		{Rule: "same_order", Call: "Relu(Transpose(x: f32[]))", Ops: "Relu"},
		{Rule: "no_padding", Call: "Pad(x: f32[4], pads=[1,-1])", Declined: "shifts"},
		{Rule: "no_padding", Call: "Pad(x: f32[4], pads=[1,-1])", Opset: 2, Declined: "shifts"},
		{Rule: "filled_operand", Call: "Min(x: i64[B,S], ConstantOfShape(i64[2]=[B,S], value=i64[1]=15))", Ops: "Min"},
		{Rule: "filled_operand", Call: "Min(x: i64[S], ConstantOfShape(i64[2]=[B,S], value=i64[1]=15))", Declined: "does not match"},
		{Rule: "neutral_number", Call: "Add(x: f32[B], f32[]=0)", Declined: "sign of a zero"},
		{Rule: "neutral_number", Call: "Relu(Sub(x: f16[B], f16[]=0))", Ops: "Relu"},
		{Rule: "neutral_number", Call: "Abs(Add(i64[]=0, x: i64[B]))", Ops: "Abs"},
		{Rule: "neutral_number", Call: "Sub(i64[]=0, x: i64[B])", Declined: noMatch},
		{Rule: "neutral_number", Call: "Div(f32[]=1, x: f32[B])", Declined: noMatch},
		{Rule: "neutral_number", Call: "Mul(x: f32[B,1], f32[3]=1)", Declined: noMatch},
		{Rule: "neutral_number", Call: "Mul(x: f32[2], f32[2]=[1,2])", Declined: noMatch},
		{Rule: "constant_choice", Call: "Where(bool[]=True, x: f32[1], y: f32[B])", Declined: noMatch},
		{Rule: "constant_choice", Call: "Where(bool[2]=[True,False], x: f32[2], y: f32[2])", Declined: noMatch},
		{Rule: "repeated_relu", Call: "Neg(Relu(y: Relu(x: f32[B]))); Abs(y)", Ops: "Relu Neg Abs"},
		{Rule: "constant_branch", Call: "x: Abs(f32[B]); If(bool[1]=False, then_branch=Relu(x), else_branch=Neg(Exp(x)))", Ops: "Abs Exp Neg"},
		{Rule: "constant_branch", Call: "If(c: bool[], then_branch=Relu(x: f32[B]), else_branch=Neg(x))", Declined: noMatch},
		{Rule: "sequence_item", Call: "Relu(SequenceAt(SequenceConstruct(x: f32[B], y: f32[2]), i32[]=-2))", Ops: "Relu", Want: "f32[B]"},
	})
}

func TestCastRewrites(t *testing.T) {
	const lossy = "may change a value"
	ruletest.Run(t, []ruletest.Case{
		{Rule: "same_type", Call: "Cast(x: ?[B], to=f32)", Declined: noMatch},
		{Rule: "cast_like", Call: "CastLike(x: f32[B], y: ?)", Declined: "not known"},
		{Rule: "cast_chain", Call: "Relu(Cast(Cast(x: f16[...], to=f64), to=f16))", Ops: "Relu"},
		{Rule: "cast_chain", Call: "Cast(Cast(x: bool[B], to=f16), to=i8)", Ops: "Cast"},
		{Rule: "cast_chain", Call: "Cast(Cast(x: f32[B], to=f16), to=f32)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: f16[B], to=bf16), to=f32)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: i32[B], to=f32), to=i32)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: i64[B], to=f64), to=i64)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: i8[B], to=u64), to=f32)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: u64[B], to=i64), to=f32)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: i16[B], to=f32), to=u8)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: u8[B], to=bool), to=u8)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: f16[B], to=i64), to=f32)", Declined: lossy},
		{Rule: "cast_chain", Call: "Cast(Cast(x: ?[B], to=f64), to=f32)", Declined: lossy},
	})
}

func TestPositionRewrites(t *testing.T) {
	upTo := func(n string) string { return "Range(i64[]=0, i64[]=" + n + ", i64[]=1)" }
	gather := func(rows, length, columns string) string {
		return "Gather(Reshape(x: f32[B,S], shape=[-1]), Add(Mul(Unsqueeze(" + upTo(rows) + ", axes=[1,2]), i64[]=" + length + "), " + upTo(columns) + "))"
	}
	ruletest.Run(t, []ruletest.Case{
		{Rule: "position_from_start", Call: "Neg(Where(Less(r: Range(i64[]=0, n: i64[], i64[]=1), i64[]=0), Add(r, n), r))", Ops: "Range Neg"},
		{Rule: "position_from_start", Call: "Where(Less(r: Range(i64[]=-1, n: i64[], i64[]=1), i64[]=0), Add(r, n), r)", Declined: "does not match"},
		{Rule: "every_position", Call: gather("B", "S", "S"), Want: "f32[B,1,S]", Ops: "Unsqueeze"},
		{Rule: "every_position", Call: gather("N", "S", "S"), Want: "f32[N,1,S]", Ops: "Range Gather Unsqueeze"},
		{Rule: "every_position", Call: gather("B", "T", "S"), Declined: "not those of a matrix"},
		{Rule: "every_position", Call: gather("B", "S", "T"), Declined: "do not cover"},
	})
}

func TestMovementRewrites(t *testing.T) {
	ruletest.Run(t, []ruletest.Case{
		{Rule: "transpose_chain", Call: "Transpose(Transpose(x: f32[2,3,4], perm=[1,2,0]), perm=[0,2,1])", Want: "f32[3,2,4]", Ops: "Transpose"},
		{Rule: "transpose_chain", Call: "Transpose(Transpose(x: f32[...]))", Declined: "rank is not known"},
		{Rule: "transposed_weight", Call: "Transpose(DequantizeLinear(i8[64,32]=..., f32[64]=..., axis=0))", Want: "f32[32,64]", Ops: "DequantizeLinear"},
		{Rule: "transposed_weight", Call: "Transpose(DequantizeLinear(i8[64,32]=..., f32[64,2]=..., block_size=16))", Opset: 21, Declined: "blocks"},
		{Rule: "slice_chain", Call: "Slice(Slice(x: f32[B,8], starts=[-1], ends=[-9], axes=[-1], steps=[-2]), starts=[1], ends=[9223372036854775807])", Ops: "Slice"},
		{Rule: "slice_chain", Call: "Slice(Slice(x: f32[B,8], starts=[1], ends=[7], axes=[1]), starts=[1], ends=[3], axes=[-1])", Declined: "one axis"},
		{Rule: "slice_chain", Call: "Slice(Slice(x: f32[B,8], starts=[1], ends=[7], axes=[1]), i64[1]=[0], i64[1]=[N])", Declined: "ends"},
		{Rule: "slice_chain", Call: "Slice(Slice(x: f32[...], starts=[1], ends=[7], axes=[-1]), starts=[1], ends=[3])", Declined: "rank"},
		{Rule: "concat_chain", Call: "Concat(y: Concat(a: f32[B,1], b: f32[B,2], axis=-1), y, axis=1)", Want: "f32[B,6]", Ops: "Concat"},
		{Rule: "concat_chain", Call: "Concat(Concat(a: f32[1,2], a, axis=0), b: f32[2,2], axis=1)", Declined: "different axes"},
		{Rule: "concat_chain", Call: "Concat(y: Concat(a: f32[B], a, axis=0), a, axis=0); Relu(y)", Declined: noMatch},
		{Rule: "gather_keeping_axis", Call: "Unsqueeze(Gather(x: f32[B,3], i32[]=-1, axis=-1), axes=[-1])", Want: "f32[B,1]", Ops: "Gather"},
		{Rule: "gather_keeping_axis", Call: "Unsqueeze(Gather(x: f32[B,3], i64[]=0, axis=1), axes=[0])", Declined: "not the one"},
		{Rule: "gather_keeping_axis", Call: "Unsqueeze(Gather(x: f32[B,3], i64[1]=[0], axis=1), axes=[1])", Declined: "not the one"},
		{Rule: "negated_condition", Call: "Where(n: Not(c: bool[B]), x: f32[B], y: f32[B]); And(n, c)", Declined: noMatch},
	})
}

func TestReshapeRewrites(t *testing.T) {
	const misread = "size of 0"
	ruletest.Run(t, []ruletest.Case{
		{Rule: "reshape_undone", Call: "Reshape(Reshape(x: f32[B,S], i64[2]=[S,B]), i64[2]=[B,S])", Declined: misread},
		{Rule: "reshape_undone", Call: "Relu(Reshape(Flatten(x: f32[B,S,2], axis=2), i64[3]=[B,S,2], allowzero=1))", Ops: "Relu"},
		{Rule: "reshape_twice", Call: "Reshape(Flatten(x: f32[B,2,3], axis=2), shape=[0,3,1])", Declined: "copies a dim"},
		{Rule: "reshape_twice", Call: "Reshape(Unsqueeze(x: f32[6], axes=[1]), shape=[0,0,1])", Declined: "copies a dim"},
		{Rule: "reshape_twice", Call: "Reshape(Flatten(x: f32[2,3,4], axis=2), target: i64[2])", Declined: misread},
		{Rule: "reshape_twice", Call: "Reshape(Flatten(x: f32[2,3,4], axis=2), target: i64[2], allowzero=1)", Ops: "Reshape"},
		{Rule: "reshape_chain", Call: "Unsqueeze(Unsqueeze(x: f32[B,S], axes=[-1,0]), axes=[-2])", Want: "f32[1,B,S,1,1]", Ops: "Unsqueeze"},
		{Rule: "reshape_chain", Call: "Unsqueeze(Flatten(x: f32[B,S,2]), axes=[0])", Declined: "no constant target"},
		{Rule: "reshape_chain", Call: "Unsqueeze(Flatten(x: f32[B,S,2]), axes=[2])", Declined: "no constant target"},
		{Rule: "reshape_chain", Call: "Unsqueeze(Flatten(x: f32[B[1:],S,2]), axes=[2])", Ops: "Reshape"},
		{Rule: "reshape_chain", Call: "Unsqueeze(Squeeze(x: f32[...]), axes=[0])", Declined: "rank"},
		{Rule: "constant_reshape", Call: "Reshape(x: f32[B,S,6], i64[4]=[B,S,2,3])", Want: "f32[B,S,2,3]"},
		{Rule: "constant_reshape", Call: "Reshape(x: f32[B,S], i64[2]=[S,B], allowzero=1)", Declined: "no constant target"},
		{Rule: "constant_reshape", Call: "Reshape(x: f32[B,0], i64[2]=[0,B], allowzero=1)", Declined: "empty"},
		{Rule: "constant_expand", Call: "Expand(x: f32[1,3], i64[2]=[B,3])", Declined: "dynamic size"},
		{Rule: "constant_expand", Call: "Expand(x: f32[...], i64[2]=[B,3])", Declined: "rank"},
	})
}

func TestLayerRewrites(t *testing.T) {
	const (
		conv     = "Conv(x: f32[B,3,L], f32[4,3,1]=...)"
		half     = "Conv(x: f16[B,1,L], f16[1,1,1]=300)"
		fourEach = "f32[4]=..., f32[4]=..., f32[4]=..., f32[4]=..."
		pad      = "Pad(x: f32[B,3,8], pads=[0,0,1,0,0,1])"
		channel  = "one number for each channel"
		unfit    = "do not meet what it requires"
	)
	ruletest.Run(t, []ruletest.Case{
		{Rule: "norm_into_weights", Call: "BatchNormalization(" + conv + ", " + fourEach + ")", Opset: 7, Ops: "Conv"},
		{Rule: "norm_into_weights", Call: "BatchNormalization(" + conv + ", " + fourEach + ", training_mode=1) -> 3", Declined: "training"},
		{Rule: "norm_into_weights", Call: "BatchNormalization(y: " + conv + ", " + fourEach + "); Relu(y)", Declined: noMatch},
		{Rule: "norm_into_weights", Call: "BatchNormalization(" + half + ", f16[1]=1, f16[1]=0, f16[1]=0, f16[1]=0)", Declined: unfit},
		{Rule: "scale_into_weights", Call: "Mul(f32[]=2, " + conv + ")", Ops: "Conv"},
		{Rule: "scale_into_weights", Call: "Mul(" + half + ", f16[]=300)", Declined: unfit},
		{Rule: "scale_into_weights", Call: "Mul(" + half + ", f16[]=1e-7)", Declined: unfit},
		{Rule: "scale_into_weights", Call: "Mul(" + conv + ", f32[]=inf)", Declined: unfit},
		{Rule: "scale_into_weights", Call: "Mul(" + conv + ", f32[4]=...)", Declined: channel},
		{Rule: "scale_into_weights", Call: "Mul(" + conv + ", f32[1,1,4,1]=...)", Declined: channel},
		{Rule: "scale_into_weights", Call: "Mul(Conv(x: f32[B,3,L], f32[1,3,1]=...), f32[4,1]=...)", Declined: channel},
		{Rule: "scale_into_weights", Call: "Mul(Conv(x: f32[B,3,L], f32[4,3,1]=..., bias: f32[4]), f32[]=2)", Declined: noMatch},
		{Rule: "scale_into_weights", Call: "Mul(Gemm(x: i32[B,3], i32[3,4]=...), i32[]=2)", Declined: "floats"},
		{Rule: "shift_into_bias", Call: "Add(Gemm(x: f32[B,3], f32[4,3]=..., f32[]=1, transB=1, alpha=2), f32[1,4]=...)", Ops: "Gemm"},
		{Rule: "shift_into_bias", Call: "Add(Gemm(x: f32[B,3], f32[3,4]=..., f32[4]=..., beta=2), f32[4]=...)", Declined: "scales its bias"},
		{Rule: "shift_into_bias", Call: "Add(Gemm(x: f32[4,3], f32[3,4]=..., f32[4,1]=...), f32[4]=...)", Declined: channel},
		{Rule: "shift_into_bias", Call: "Add(Gemm(x: f32[4,3], f32[3,4]=...), f32[4,1]=...)", Declined: channel},

		{Rule: "pad_into_window", Call: "MaxPool(" + pad + ", kernel_shape=[3])", Declined: noMatch},
		{Rule: "pad_into_window", Call: "Conv(" + pad + ", w: f32[4,3,3], auto_pad='SAME_UPPER')", Declined: "depends on the size"},
		{Rule: "pad_into_window", Call: "Conv(Pad(x: f32[B,3,8], pads=[0,0,1,0,0,1], mode='edge'), w: f32[4,3,3])", Declined: "zeros"},
		{Rule: "pad_into_window", Call: "Conv(Pad(x: f32[B,3,8], pads=[0,0,1,0,0,1], value=1), w: f32[4,3,3])", Opset: 10, Declined: "zeros"},
		{Rule: "pad_into_window", Call: "Conv(Pad(x: f16[B,3,8], pads=[0,0,1,0,0,1], constant_value=1), w: f16[4,3,3])", Declined: "zeros"},
		{Rule: "pad_into_window", Call: "Conv(Pad(x: f32[B,2,8], pads=[0,1,0,0,0,0]), w: f32[4,3,3])", Declined: "channels"},
		{Rule: "pad_into_window", Call: "Conv(Pad(x: f32[B,3,8], pads=[0,0,-1,0,0,0]), w: f32[4,3,3])", Declined: "crops"},
		{Rule: "matmul_with_bias", Call: "Add(MatMul(x: f32[B,S,3], f32[3,4]=...), f32[4]=...)", Declined: "no product of matrices"},
		{Rule: "matmul_with_bias", Call: "Add(MatMul(x: f32[B,3], f32[3,1]=...), f32[4]=...)", Declined: "no product of matrices"},
		{Rule: "matmul_with_bias", Call: "Add(MatMul(x: i64[B,3], i64[3,4]=...), i64[4]=...)", Declined: "no product of matrices"},
		{Rule: "transpose_into_gemm", Call: "Gemm(t: Transpose(x: f32[B,3]), t, transB=1)", Want: "f32[3,3]", Ops: "Gemm"},
		{Rule: "transpose_into_gemm", Call: "Gemm(a: f32[2,3], b: f32[3,4], Transpose(c: f32[4,2]))", Declined: "axes of a factor"},
	})
}
