"""The shape rules of the contrib plugin: against real runs where ONNX Runtime has a CPU kernel, else against specs."""

import re
import subprocess
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession, OrtValue
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from oracle.binary import opdock
from oracle.dims import check_dims
from oracle.inference import dims_in, run

MS, ML, ATEN = "com.microsoft", "ai.onnx.ml", "org.pytorch.aten"
# The second gives the smallest batch and an empty cache.
SIZES = [dict(B=2, S=3, L=5, P=4, T=7, H=9, W=12), dict(B=1, S=6, L=2, P=0, T=6, H=14, W=7)]


@dataclass
class Fed:
    """A graph input. A dim is a number or a name in SIZES. Each element is `fill`, evaluated on the sizes."""

    dtype: type
    dims: tuple
    fill: str = "1"

    def array(self, sizes):
        return np.full([sizes.get(d, d) for d in self.dims], eval(self.fill, {}, sizes), self.dtype)


@dataclass
class Length:
    """An int32 scalar that the model computes from the dims of an input, as exported decoders do."""

    dim: str


def fed(dtype):
    return lambda *dims, fill="1": Fed(dtype, dims, fill)


f32, f16, u8, i16, i32, i64, flags = map(fed, (np.float32, np.float16, np.uint8, np.int16, np.int32, np.int64, bool))


def texts(*dims):
    return Fed(object, dims, "'a'")


def ones(*dims, dtype=np.float32):
    return np.ones(dims, dtype)


def bytes_(*dims):
    return ones(*dims, dtype=np.uint8)


SCALE, ZERO = ones(), bytes_()
Q = (SCALE, ZERO)


class Case:
    """One node. `outputs` has a character for each: x is exact, ? depends on data, - is omitted."""

    def __init__(self, op, *inputs, outputs="x", domain=MS, version=1, want=(), sizes=SIZES, **attributes):
        self.op, self.inputs, self.domain, self.version, self.attributes = op, inputs, domain, version, attributes
        self.outputs, self.want, self.sizes = "x" * len(want) or outputs, want, sizes
        self.fed = {}

    def infer(self, folder, declared=None):
        nodes, constants, names = [], [], []
        for i, given in enumerate(self.inputs):
            name = "" if given is None else f"in{i}"
            names.append(name)
            if isinstance(given, Length):
                self.fed[f"{name}_of"] = f32(given.dim)
                nodes.append(helper.make_node("Size", [f"{name}_of"], [f"{name}_size"]))
                nodes.append(helper.make_node("Cast", [f"{name}_size"], [name], to=TensorProto.INT32))
            elif isinstance(given, Fed | onnx.TypeProto):
                self.fed[name] = given
            elif given is not None:
                constants.append(numpy_helper.from_array(np.asarray(given), name))
        outputs = ["" if kind == "-" else f"out{i}" for i, kind in enumerate(self.outputs)]
        nodes.append(helper.make_node(self.op, names, outputs, domain=self.domain, **self.attributes))
        inputs = [helper.make_value_info(name, type_of(given)) for name, given in self.fed.items()]
        graph = helper.make_graph(
            nodes, "g", inputs, [onnx.ValueInfoProto(name=o, type=declared) for o in outputs if o], constants
        )
        imports = [helper.make_opsetid(*pair) for pair in ({"": 21} | {self.domain: self.version}).items()]
        path = folder / "model.onnx"
        onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=10), path)
        run(path, "-o", path, "--strict")
        return path


def type_of(given):
    if isinstance(given, onnx.TypeProto):
        return given
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(given.dtype)), given.dims)


def ml(op, *inputs, **attributes):
    return Case(op, *inputs, domain=ML, **attributes)


X, IMAGE, ROWS = f32("B", "S", 16), f32("B", 4, "H", "W"), f32("B", 2)
BYTES, NCHW, NHWC = u8("B", "S", 16), u8("B", 4, "H", "W"), u8("B", "H", "W", 4)
IDS, NONE = i32("B", "S"), (None,)
WINDOW = dict(kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1])
STEP = [dict(B=2, S=1, L=5, P=4, T=5, M=8), dict(B=1, S=1, L=2, P=2, T=3, M=6)]
PROMPT_THEN_STEP = [dict(B=2, S=3, P=0, T=3, M=8), dict(B=2, S=1, P=4, T=5, M=6), dict(B=1, S=2, P=3, T=5, M=5)]
SHARED = dict(past_present_share_buffer=1, sizes=STEP)
CACHE, BUFFER = (f32("B", 2, "P", 8),) * 2, (f32("B", 2, "M", 8),) * 2
KV, BY_HEAD = (f32("B", "L", 16), f32("B", "L", 6)), (f32("B", 2, "L", 8),) * 2


def grouped(*inputs, total=None, more=(), **attributes):
    attributes = dict(outputs="xxx", num_heads=4, kv_num_heads=2, sizes=PROMPT_THEN_STEP) | attributes
    return Case(
        "GroupQueryAttention",
        *inputs,
        i32("B", fill="T-1"),
        Length("T") if total is None else total,
        *more,
        **attributes,
    )


QKV, PACKED = (f32("B", "S", 32), X, X), (f32("B", "S", 64), None, None)
ATTENTION = [
    Case("Attention", X, ones(16, 24), ones(24), num_heads=2, outputs="xx"),
    Case("Attention", X, ones(16, 22), ones(22), IDS, num_heads=2, qkv_hidden_sizes=[8, 8, 6]),
    Case("Attention", X, ones(16, 48), ones(48), None, f32(2, "B", 2, "P", 8), num_heads=2, outputs="xx"),
    Case("QAttention", BYTES, bytes_(16, 24), ones(24), SCALE, SCALE, num_heads=2),
    Case(
        "QAttention",
        BYTES,
        bytes_(16, 48),
        ones(48),
        SCALE,
        SCALE,
        None,
        ZERO,
        ZERO,
        f32(2, "B", 2, "P", 8),
        num_heads=2,
        outputs="xx",
    ),
    Case("MultiHeadAttention", X, *BY_HEAD, num_heads=2, outputs="xxx"),
    grouped(*QKV, *CACHE),
    grouped(*QKV, *BUFFER),
    grouped(*PACKED, *CACHE),
    *(
        grouped(
            *QKV,
            *[Fed(dtype, ("B", 2, "M", bits))] * 2,
            more=[*NONE * 5, ones(1), ones(1)],
            k_quant_type="PER_TENSOR",
            v_quant_type="PER_TENSOR",
            kv_cache_bit_width=bits,
        )
        for dtype, bits in ((np.uint8, 4), (np.int8, 8))
    ),
    grouped(*PACKED, *BUFFER, qk_output=1, outputs="xxxx"),
    grouped(*QKV, *CACHE, total=i32(fill="T"), outputs="x??"),
    grouped(*QKV, None, None, sizes=[dict(B=2, S=3, T=3), dict(B=1, S=5, T=5)]),
    grouped(*QKV, *(f32("B", 2, 4, 8),) * 2, sliding_window_cache=1, local_window_size=4),
    Case("RotaryEmbedding", X, i64("B", "S"), ones(8, 4), ones(8, 4)),
    Case("RotaryEmbedding", f32("B", 2, "S", 8), i64("B", "S"), ones(8, 4), ones(8, 4)),
    Case("MRotaryEmbedding", X, i64(3, "B", "S"), ones(8, 4), ones(8, 4), mrope_section=[2, 1, 1], num_heads=2),
]

TOKENS = [dict(B=2, S=3, N=6), dict(B=1, S=5, N=5)]
EXPERTS = dict(k=1, activation_type="swiglu", swiglu_fusion=1, sizes=TOKENS)
LAYERS = [
    *(Case(op, X) for op in ("Gelu", "FastGelu", "QuickGelu", "Trilu")),
    *(Case(op, X, domain="", version=21) for op in ("MemcpyFromHost", "MemcpyToHost")),
    Case("Scale", X, domain="", version=9, scale=2.0),
    *(Case(op, X, domain="", version=9, alpha=1.0, beta=1.0) for op in ("Affine", "ParametricSoftplus", "ScaledTanh")),
    Case("ImageScaler", IMAGE, domain="", version=9, bias=[0.0] * 4, scale=1.0),
    Case("BiasGelu", X, ones(16)),
    Case("GatedAdd", X, X, f32("B", "S", 1)),
    Case("GatedRMSNorm", X, ones(8), X),
    Case("SimplifiedLayerNormalization", X, ones(16), domain="", version=21, outputs="xx"),
    Case(
        "SimplifiedLayerNormalization",
        f16("B", 3, 4),
        ones(3, 4, dtype=np.float16),
        domain="",
        version=21,
        axis=1,
        outputs="xx",
    ),
    Case("SkipLayerNormalization", X, f32(1, "S", 16), ones(16), ones(16), outputs="xxxx"),
    Case("SkipSimplifiedLayerNormalization", f32("B", 16), f32("B", 16), ones(16), outputs="x--x"),
    Case("EmbedLayerNormalization", IDS, IDS, *(ones(9, 4),) * 3, ones(4), ones(4), IDS, outputs="xxx"),
    Case(
        "QEmbedLayerNormalization",
        IDS,
        IDS,
        *(bytes_(9, 4),) * 3,
        bytes_(4),
        bytes_(4),
        IDS,
        *(SCALE,) * 5,
        *(ZERO,) * 5,
        outputs="xx",
    ),
    *(Case("MoE", x, f32("N", 2), ones(2, 32, 16), None, ones(2, 16, 16), **EXPERTS) for x in (X, f32("N", 16))),
    Case("QMoE", X, f32("N", 2), bytes_(2, 32, 8), ones(2, 32), None, bytes_(2, 16, 8), ones(2, 16), **EXPERTS),
    Case("FusedConv", IMAGE, ones(6, 2, 3, 2), group=2, activation="Relu", **WINDOW),
    Case("FusedGemm", f32(4, "B"), ones(5, 4), transA=1, transB=1, activation="Relu"),
    Case("FusedMatMul", f32("B", 4, "S"), f32("L", 4), transA=1, transB=1),
    Case("FusedMatMul", f32("S", "B", 3, 4), f32("L", "B", 3, 4), transBatchA=1, transBatchB=1, transB=1),
    Case("FusedMatMul", f32(4, "B", "S"), f32("B", 4, "L"), transBatchA=1, transA=1),
    Case("FusedMatMul", f32(4), f32("B", 4, "L"), transA=1),
    Case("TransposeMatMul", X, f32("L", 16), transB=1),
    Case("MaxpoolWithMask", IMAGE, i32("B", 4, "H", "W"), **WINDOW),
    Case("GridSample", IMAGE, f32("B", "S", "L", 2)),
    Case("Inverse", f32("B", 1, 1)),
    Case("CDist", f32("B", 3), f32("L", 3), metric="euclidean"),
    Case("UnfoldTensor", IMAGE, dim=-2, size=3, step=2),
    Case("DynamicTimeWarping", f32("S", "L"), outputs="?"),
]

QUANTIZED = [
    Case("QuantizeLinear", X, SCALE),
    Case("QuantizeLinear", X, SCALE, np.int16(0)),
    Case("DequantizeLinear", BYTES, *Q),
    *(Case(op, u8("B", 1, 4), *Q, u8("S", 1), *Q, *Q) for op in ("QLinearAdd", "QLinearMul")),
    *(Case(op, BYTES, *Q, *Q) for op in ("QLinearLeakyRelu", "QLinearSigmoid")),
    Case("QLinearSoftmax", BYTES, *Q, *Q, opset=13),
    Case("QLinearWhere", flags("B", 1, 1), u8("S", 1), *Q, u8("L"), *Q, *Q),
    Case("QLinearConcat", *Q, BYTES, *Q, u8("B", "L", 16), *Q, axis=-2),
    *(
        case
        for x, last in ((NCHW, 0), (NHWC, 1))
        for case in (
            Case("QLinearConv", x, *Q, bytes_(6, 4, 3, 2), *Q, *Q, channels_last=last, **WINDOW),
            Case("QLinearAveragePool", x, *Q, *Q, channels_last=last, ceil_mode=last, **WINDOW),
            Case("QLinearGlobalAveragePool", x, *Q, *Q, channels_last=last),
        )
    ),
    Case("NhwcMaxPool", NHWC, **WINDOW),
    Case("NhwcMaxPool", NHWC, ceil_mode=1, dilations=[2, 1], **WINDOW),
    Case("NhwcMaxPool", NHWC, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    Case("QGemm", u8("B", 4), *Q, bytes_(5, 4), *Q, transB=1),
    Case("QGemm", u8(4, "B"), *Q, bytes_(4, 5), *Q, None, *Q, transA=1),
    Case("DynamicQuantizeMatMul", X, bytes_(16, 5), *Q),
    Case(
        "DynamicQuantizeLSTM",
        X,
        bytes_(2, 16, 12),
        bytes_(2, 3, 12),
        *NONE * 5,
        *(ones(2), bytes_(2)) * 2,
        hidden_size=3,
        direction="bidirectional",
        outputs="xxx",
    ),
    Case("MatMulIntegerToFloat", BYTES, bytes_(16, 5), SCALE, SCALE),
    Case("MatMulInteger16", i16("B", "S", 4), i16(4, "L")),
    *(Case("MatMulNBits", x, bytes_(5, 1, 8), ones(5, 1), K=16, N=5, bits=4, block_size=16) for x in (X, f32(16))),
    Case("MatMulBnb4", X, bytes_(32), ones(4), K=16, N=4, block_size=16, quant_type=1),
    Case("MatMulBnb4", X, bytes_(32), ones(4), K=4, N=16, block_size=16, quant_type=1, transB=0),
    *(
        Case("GatherBlockQuantized", bytes_(5, 4 * bits), i64("B", "S"), ones(5, 2), bits=bits, block_size=16)
        for bits in (2, 4, 8)
    ),
    Case(
        "GatherBlockQuantized",
        ones(32, 5, dtype=helper.tensor_dtype_to_np_dtype(TensorProto.INT4)),
        i64("B", "S"),
        ones(2, 5),
        gather_axis=1,
        quantize_axis=0,
        block_size=16,
    ),
]


def blocked(op, *inputs, **attributes):
    return Case(op, *inputs, domain="com.microsoft.nchwc", **attributes)


BLOCKS = f32("B", 16, "H", "W")
BLOCKED = [
    blocked("ReorderInput", f32("B", "H", "W", 32), channels_last=1),
    blocked("ReorderInput", IMAGE, outputs="?"),
    *(blocked("ReorderOutput", BLOCKS, channels=13, channels_last=last) for last in (0, 1)),
    blocked("Conv", BLOCKS, ones(32, 16, 3, 2), **WINDOW),
    *(blocked(op, BLOCKS, ceil_mode=ceil, **WINDOW) for op in ("AveragePool", "MaxPool") for ceil in (0, 1)),
    *(blocked(op, BLOCKS) for op in ("GlobalAveragePool", "GlobalMaxPool")),
    blocked("Upsample", BLOCKS, scales=[1, 1, 2, 3]),
]


def stump(leaves):
    nodes = dict(treeids=[0] * 3, nodeids=[0, 1, 2], featureids=[0] * 3, values=[0.5] * 3)
    nodes |= dict(modes=["BRANCH_LEQ", "LEAF", "LEAF"], truenodeids=[1, 0, 0], falsenodeids=[2, 0, 0])
    weights = dict(treeids=[0, 0], nodeids=[1, 2], ids=[0, 0], weights=[0.2, 0.8])
    return {f"nodes_{k}": v for k, v in nodes.items()} | {f"{leaves}_{k}": v for k, v in weights.items()}


def svm(classes, **more):
    pairs = classes * (classes - 1) // 2
    vectors = dict(vectors_per_class=[1] * classes, support_vectors=[1.0] * 2 * classes, rho=[0.0] * pairs)
    vectors |= dict(coefficients=[1.0] * classes * (classes - 1), kernel_params=[1.0, 0.0, 3.0], kernel_type="RBF")
    return ml("SVMClassifier", ROWS, classlabels_ints=range(classes), outputs="xx", **vectors, **more)


tensor = numpy_helper.from_array
CLASSICAL = [
    *(ml("ArrayFeatureExtractor", x, i64("L", 2)) for x in (X, f32("S"))),
    ml("Binarizer", X),
    ml("Imputer", ROWS, imputed_value_floats=[0.0]),
    ml("Normalizer", i64("B", 2), norm="L1"),
    ml("Scaler", i64("B", 2), offset=[0.0], scale=[1.0]),
    *(ml("CategoryMapper", x, cats_int64s=[1], cats_strings=["a"]) for x in (i64("B"), texts("B", "S"))),
    ml("LabelEncoder", texts("B"), classes_strings=["a"]),
    ml("LabelEncoder", i64("B"), version=2, keys_int64s=[1], values_floats=[1.0]),
    ml("LabelEncoder", f32("B"), version=2, keys_floats=[1.0], values_strings=["a"]),
    ml(
        "LabelEncoder",
        texts("B"),
        version=4,
        keys_strings=["a"],
        values_tensor=tensor(np.int16([1])),
        default_tensor=tensor(np.int16([0])),
    ),
    ml("FeatureVectorizer", ROWS, f32("B", 3), inputdimensions=[2, 4]),
    ml("FeatureVectorizer", f32("S"), inputdimensions=[4]),
    ml("OneHotEncoder", i64("B", "S"), cats_int64s=[0, 1, 2]),
    ml(
        "LinearClassifier",
        ROWS,
        coefficients=[1.0] * 6,
        intercepts=[0.0] * 3,
        classlabels_strings=list("abc"),
        outputs="xx",
    ),
    *(
        ml("LinearClassifier", x, coefficients=[1.0] * 2, intercepts=[0.0], classlabels_ints=[0, 1], outputs="xx")
        for x in (ROWS, f32(2))
    ),
    ml("LinearRegressor", ROWS, coefficients=[1.0] * 6, intercepts=[0.0] * 3, targets=3),
    svm(2),
    svm(4),
    svm(4, prob_a=[1.0] * 6, prob_b=[0.0] * 6),
    ml(
        "SVMClassifier",
        ROWS,
        coefficients=[1.0] * 8,
        rho=[0.0] * 4,
        kernel_params=[0.0] * 3,
        classlabels_strings=list("abcd"),
        outputs="xx",
    ),
    ml("SVMRegressor", ROWS, coefficients=[1.0] * 2, rho=[0.0], kernel_params=[0.0] * 3),
    ml("TreeEnsembleClassifier", ROWS, classlabels_int64s=[0, 1], outputs="xx", **stump("class")),
    ml("TreeEnsembleClassifier", ROWS, version=3, classlabels_strings=list("abc"), outputs="xx", **stump("class")),
    ml("TreeEnsembleRegressor", Fed(np.float64, ("B", 2)), version=3, n_targets=2, **stump("target")),
    ml(
        "TreeEnsemble",
        ROWS,
        version=5,
        n_targets=2,
        tree_roots=[0],
        nodes_featureids=[0],
        nodes_modes=tensor(np.uint8([0])),
        nodes_splits=tensor(ones(1)),
        nodes_truenodeids=[0],
        nodes_trueleafs=[1],
        nodes_falsenodeids=[1],
        nodes_falseleafs=[1],
        leaf_targetids=[0, 1],
        leaf_weights=tensor(ones(2)),
    ),
]

RUN = ATTENTION + LAYERS + QUANTIZED + BLOCKED + CLASSICAL


def op_of(case):
    return case.attributes.get("operator", case.op)


@pytest.mark.parametrize("case", RUN, ids=op_of)
def test_dims_hold_in_a_real_run(case, tmp_path):
    path = case.infer(tmp_path)
    report = check_dims(path, [[given.array(sizes) for given in case.fed.values()] for sizes in case.sizes])
    assert not report.wrong
    assert report.inexact == [f"out{i}" for i, kind in enumerate(case.outputs) if kind == "?"]
    assert all(f"out{i}" in report.exact for i, kind in enumerate(case.outputs) if kind == "x")


# These need what a decoder does: the type of the scores declared, and each shared buffer bound as input and output.
DECODING = [
    Case("MultiHeadAttention", X, *KV, num_heads=2, outputs="xxxx"),
    Case("MultiHeadAttention", X, *BY_HEAD, num_heads=2, outputs="x--x"),
    Case("MultiHeadAttention", X, X, X, *NONE * 3, *CACHE, num_heads=2, outputs="xxxx"),
    Case("MultiHeadAttention", X, X, X, *NONE * 3, *BUFFER, Length("P"), num_heads=2, outputs="xxxx", sizes=STEP),
    Case(
        "MultiHeadAttention",
        X,
        X,
        X,
        *NONE * 3,
        *BUFFER,
        Length("P"),
        i32("B", 1, "M", fill="0"),
        num_heads=2,
        outputs="xxxx",
        sizes=STEP,
    ),
    Case(
        "DecoderMaskedMultiHeadAttention",
        X,
        X,
        X,
        None,
        None,
        *BUFFER,
        Length("P"),
        num_heads=2,
        output_qk=1,
        outputs="xxxx",
        **SHARED,
    ),
    Case("DecoderMaskedMultiHeadAttention", X, *BY_HEAD, num_heads=2, output_qk=1, outputs="x--x", sizes=STEP),
    *(
        Case(
            "SparseAttention",
            *qkv,
            *BUFFER,
            np.int32([[0, 1]]),
            np.int32([[0]]),
            Length("T"),
            i32("B", fill="T"),
            num_heads=4,
            kv_num_heads=2,
            sparse_block_size=16,
            outputs="xxx",
            sizes=[dict(B=2, S=3, T=3, M=16), dict(B=1, S=5, T=5, M=12)],
        )
        for qkv in (QKV, PACKED)
    ),
    grouped(*QKV, *BUFFER),
]


@pytest.mark.parametrize("case", DECODING, ids=op_of)
def test_dims_hold_with_bound_buffers(case, tmp_path):
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    model = onnx.load(case.infer(tmp_path, floats))
    written = {value.name: dims_in(model.graph, value.name) for value in model.graph.output}
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.CopyFrom(floats)
    session = InferenceSession(model.SerializeToString())
    buffers = [name for name, given in case.fed.items() if given in BUFFER]
    shared = dict(zip(("out1", "out2"), buffers, strict=False))
    for sizes in case.sizes:
        binding = session.io_binding()
        values = {name: OrtValue.ortvalue_from_numpy(given.array(sizes)) for name, given in case.fed.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for name in written:
            if name in shared:
                binding.bind_ortvalue_output(name, values[shared[name]])
            else:
                binding.bind_output(name)
        session.run_with_iobinding(binding)
        want = [[eval(str(dim), {}, sizes) for dim in dims] for dims in written.values()]
        assert [value.shape() for value in binding.get_outputs()] == want


SCORES = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
FROM_MAPS = [
    ml("CastMap", SCORES, cast_to="TO_INT64", map_form="SPARSE", max_map=6),
    ml("CastMap", SCORES, cast_to="TO_STRING", outputs="?"),
    ml("DictVectorizer", SCORES, int64_vocabulary=[0, 1, 2, 3]),
]
TO_MAPS = [ml("ZipMap", ROWS, classlabels_int64s=[3, 4]), ml("ZipMap", ROWS, classlabels_strings=["a", "b"])]


@pytest.mark.parametrize("case", FROM_MAPS, ids=op_of)
def test_tensors_from_maps_hold_in_a_real_run(case, tmp_path):
    path = case.infer(tmp_path)
    graph = onnx.load(path).graph
    rows, columns = dims_in(graph, "out0")
    for scores in ({1: 0.5}, {0: 0.1, 2: 0.2, 3: 0.7}):
        (got,) = InferenceSession(path).run(None, {"in0": scores})
        assert graph.output[0].type.tensor_type.elem_type == helper.np_dtype_to_tensor_dtype(got.dtype)
        assert rows == got.shape[0]
        assert isinstance(columns, str) if case.outputs == "?" else columns == got.shape[1]


@pytest.mark.parametrize("case", TO_MAPS, ids=op_of)
def test_maps_hold_in_a_real_run(case, tmp_path):
    path = case.infer(tmp_path)
    written = onnx.load(path).graph.output[0].type.sequence_type.elem_type.map_type
    assert written.value_type.tensor_type.elem_type == TensorProto.FLOAT
    for sizes in SIZES:
        (got,) = InferenceSession(path).run(None, {"in0": ROWS.array(sizes)})
        assert {type(key) for row in got for key in row} == {
            {TensorProto.INT64: int, TensorProto.STRING: str}[written.key_type]
        }


FLAT, OFFSETS, STARTS = f32("N", 16), i32("B", "S"), i32("C")
PAGES = (f16("K", 256, 2, 8),) * 2
SIGNED = Fed(np.int8, ("B", "S", 16))
LIKE_X = "float[B,S,16]"
SPECIFIED = [
    # First, forms that need another kernel than the CPU's.
    Case(
        "Attention",
        X,
        ones(16, 48),
        ones(48),
        None,
        f32(2, "B", 2, "M", 8),
        None,
        i32(1),
        num_heads=2,
        past_present_share_buffer=1,
        want=[LIKE_X, "float[2,B,2,M,8]"],
    ),
    Case("MultiHeadAttention", f32("B", "S", 2, 3, 8), num_heads=2, want=[LIKE_X, *["float[B,2,S,8]"] * 2]),
    Case("MultiHeadAttention", X, f32("B", "L", 2, 2, 8), num_heads=2, want=[LIKE_X, *["float[B,2,L,8]"] * 2]),
    Case(
        "DecoderMaskedMultiHeadAttention",
        f32("B", 1, 48),
        *NONE * 4,
        *BUFFER,
        i32(1),
        num_heads=2,
        past_present_share_buffer=1,
        want=["float[B,1,16]", *["float[B,2,M,8]"] * 2],
    ),
    Case(
        "DecoderMaskedSelfAttention",
        f32("B", 1, 16),
        ones(16, 48),
        ones(48),
        None,
        f32(2, "B", 2, "M", 8),
        None,
        i32(1),
        num_heads=2,
        past_present_share_buffer=1,
        want=["float[B,1,16]", "float[2,B,2,M,8]"],
    ),
    Case(
        "LongformerAttention",
        X,
        *(ones(16, 48), ones(48), f32("B", "S")),
        ones(16, 48),
        ones(48),
        IDS,
        num_heads=2,
        window=2,
        want=[LIKE_X],
    ),
    Case(
        "PackedAttention",
        FLAT,
        ones(16, 22),
        ones(22),
        OFFSETS,
        STARTS,
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 6],
        want=["float[N,6]"],
    ),
    Case("PackedMultiHeadAttention", FLAT, FLAT, f32("N", 6), None, OFFSETS, STARTS, num_heads=2, want=["float[N,6]"]),
    Case("PackedMultiHeadAttention", f32("N", 2, 3, 8), *NONE * 3, OFFSETS, STARTS, num_heads=2, want=["float[N,16]"]),
    *(
        Case(
            "PagedAttention",
            *qkv,
            *PAGES,
            STARTS,
            i32("B"),
            i32("B", "L"),
            num_heads=4,
            kv_num_heads=2,
            want=["float16[N,32]", *["float16[K,256,2,8]"] * 2],
        )
        for qkv in ((f16("N", 32), f16("N", 16), f16("N", 16)), (f16("N", 64), None, None))
    ),
    Case(
        "PagedAttention",
        f16("N", 32),
        f16("N", 8),
        None,
        f16("K", 256, 1, 8),
        None,
        STARTS,
        i32("B"),
        i32("B", "L"),
        num_heads=4,
        kv_num_heads=1,
        kv_cache_layout="LATENT",
        v_head_size=6,
        want=["float16[N,24]", "float16[K,256,1,8]"],
    ),
    Case("RemovePadding", X, i32("B"), want=["float[?,16]", "int32[B,S]", "int32[B+1]", "int32[1]"]),
    Case("RestorePadding", FLAT, OFFSETS, want=[LIKE_X]),
    Case("RelativePositionBias", ones(32, 4), 7, 7, max_distance=8, want=["float[1,4,7,7]"]),
    *(
        Case(
            "GatedRelativePositionBias",
            x,
            ones(16),
            f32(1, 2, "S", "S"),
            ones(8, 4),
            ones(4),
            ones(1, 2, 1, 1),
            offsets,
            num_heads=2,
            want=["float[B,2,S,S]"],
        )
        for x, offsets in ((X, None), (FLAT, OFFSETS))
    ),
    Case("GroupNorm", X, ones(16), ones(16), groups=2, activation=0, want=[LIKE_X]),
    Case(
        "SkipGroupNorm",
        f16("B", "H", "W", 4),
        ones(4),
        ones(4),
        f16("B", 4),
        groups=2,
        activation=0,
        want=["float16[B,H,W,4]"] * 2,
    ),
    Case("BiasAdd", X, ones(16), X, want=[LIKE_X]),
    Case("BiasDropout", X, ones(16), want=[LIKE_X, "bool[B,S,16]"]),
    Case("BiasSoftmax", X, f32("B", 1, 16), is_inner_broadcast=1, want=[LIKE_X]),
    Case("BiasSplitGelu", X, ones(16), want=["float[B,S,8]"]),
    Case("GemmFastGelu", X, ones(16, 5), want=["float[B,S,5]"]),
    Case("GemmFloat8", FLAT, ones(5, 16), transB=1, dtype=TensorProto.FLOAT16, want=["float16[N,5]"]),
    Case("FusedMatMulActivation", X, ones(5, 16), transB=1, activation="Relu", want=["float[B,S,5]"]),
    Case(
        "MatMulNBitsMlp",
        X,
        X,
        ones(16),
        *(bytes_(5, 1, 8), ones(5, 1), None) * 2,
        K=16,
        N=5,
        want=["float[B,S,5]", LIKE_X],
    ),
    Case(
        "MatMulNBitsQkv",
        X,
        X,
        ones(16),
        *(bytes_(4, 1, 8), ones(4, 1), None) * 3,
        K=16,
        Nq=8,
        Nkv=4,
        want=["float[B,S,8]", "float[B,S,4]", "float[B,S,4]", LIKE_X],
    ),
    Case("NhwcConv", f32("B", 9, 12, 4), ones(6, 3, 2, 4), strides=[2, 1], want=["float[B,4,11,6]"]),
    *(
        Case("NhwcConv", f32("B", 9, 12, 4), weights, kernel_shape=[3, 2], want=["float[B,7,11,6]"])
        for weights in (ones(6, 3, 2, 4), ones(6, 4, 3, 2))
    ),
    Case("NhwcFusedConv", f32("B", 9, 12, 4), ones(6, 4, 3, 2), want=["float[B,7,11,6]"]),
    Case("QLinearReduceMean", BYTES, *Q, *Q, axes=[1], keepdims=0, want=["uint8[B,16]"]),
    Case("QOrderedGelu", SIGNED, SCALE, SCALE, want=["int8[B,S,16]"]),
    Case("QOrderedLayerNormalization", SIGNED, SCALE, ones(16), ones(16), SCALE, want=["int8[B,S,16]"]),
    Case("QOrderedMatMul", SIGNED, SCALE, ones(16, 4, dtype=np.int8), SCALE, SCALE, want=["int8[B,S,4]"]),
    Case(
        "QOrderedAttention",
        SIGNED,
        *[SCALE] * 4,
        *[ones(16, 16, dtype=np.int8)] * 3,
        num_heads=2,
        want=["int8[B,S,16]"],
    ),
    Case("AllReduce", X, want=[LIKE_X]),
    Case("NegativeLogLikelihoodLossInternal", X, i64("B", 16), reduction="none", want=["float[B,16]"]),
    Case(
        "SoftmaxCrossEntropyLossInternal",
        f16("B", 5),
        i64("B"),
        output_type=TensorProto.FLOAT,
        want=["float[]", "float[B,5]"],
    ),
    Case(
        "PythonOp",
        X,
        output_tensor_types=[TensorProto.FLOAT, TensorProto.BOOL],
        output_tensor_ranks=[2, 0],
        want=["int64[]", "float[?,?]", "bool[]"],
    ),
]


@pytest.mark.parametrize("case", SPECIFIED, ids=op_of)
def test_dims_are_those_of_the_spec(case, tmp_path):
    graph = onnx.load(case.infer(tmp_path)).graph
    named = {d for given in case.fed.values() for d in given.dims}

    def describe(value):
        dims = (str(d).replace(" ", "") for d in dims_in(graph, value.name))
        dims = ("?" if d.isidentifier() and d not in named else d for d in dims)
        return f"{TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()}[{','.join(dims)}]"

    assert [describe(value) for value in graph.output] == case.want


def aten(operator, *arguments, overload="default", outputs="x"):
    name = "" if overload == "default" else overload
    return Case("ATen", *arguments, domain=ATEN, operator=operator, overload_name=name, outputs=outputs)


FALLBACKS = [
    aten("embedding", ones(5, 4), i64("B", "S"), -1, False, False),
    aten("bitwise_or", i32("B", 1), i32("S"), overload="Tensor"),
    *(aten("diagonal", IMAGE, offset, -1, 2) for offset in (0, 3, -4)),
    aten("max", X),
    aten("max", X, f32("S", 1), overload="other"),
    aten("min", X, -2, True, overload="dim", outputs="xx"),
    aten("max", X, 0, overload="dim", outputs="xx"),
    aten("argmax", X, 1, False),
    *(aten("argmax", X, None, keep) for keep in (False, True)),
    aten("multinomial", f32("B", 5), 3, True),
    aten("unfold", IMAGE, 2, 3, 2),
    aten("numpy_T", f32("B", "S")),
    aten("native_group_norm", f32(2, 4, 3), ones(4), ones(4), 2, 4, 3, 2, 1e-5, outputs="xxx"),
    aten("max_pool2d_with_indices", IMAGE, [3, 2], [2, 3], [1, 1], [2, 1], True, outputs="xx"),
    aten("max_pool2d_with_indices", f32(4, "H", "W"), [2], outputs="xx"),
    *(aten("avg_pool2d", IMAGE, [3, 3], [2, 2], [1, 0], ceil, True) for ceil in (False, True)),
    aten("_adaptive_avg_pool2d", IMAGE, [3, 5]),
    aten("upsample_nearest1d", f32("B", 2, "W"), None, [1.5], overload="vec"),
    aten("upsample_nearest2d", IMAGE, [5, 6], None, overload="vec"),
    aten("upsample_nearest2d", IMAGE, None, [1.7, 2.0], overload="vec", outputs="?"),
    aten("upsample_nearest3d", f32("B", 2, 10, "H", "W"), None, [1.7, 2.0, 0.5], overload="vec"),
    aten("upsample_bicubic2d", IMAGE, None, False, [2.0, 3.0], overload="vec"),
]


@pytest.mark.parametrize("case", FALLBACKS, ids=op_of)
def test_aten_fallbacks_agree_with_pytorch(case, tmp_path):
    import torch

    graph = onnx.load(case.infer(tmp_path)).graph
    operator = getattr(getattr(torch.ops.aten, op_of(case)), case.attributes["overload_name"] or "default")
    for sizes in SIZES:
        arrays = [given.array(sizes) if isinstance(given, Fed) else given for given in case.inputs]
        results = operator(*(torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arrays))
        results = results if isinstance(results, tuple) else (results,)
        for value, result, kind in zip(graph.output, results, case.outputs, strict=True):
            assert value.type.tensor_type.elem_type == helper.np_dtype_to_tensor_dtype(result.numpy().dtype)
            for dim, size in zip(dims_in(graph, value.name), result.shape, strict=True):
                data_dependent = kind == "?" and str(dim).isidentifier() and dim not in sizes
                assert data_dependent or eval(str(dim), {}, sizes) == size


def test_every_rule_has_the_proof_that_the_operator_table_states():
    table = subprocess.run([opdock(), "ops", "--markdown"], capture_output=True, check=True, text=True).stdout
    proofs = dict(re.findall(r"^\| `(\S+)` \| contrib \| (.+) \|$", table, re.MULTILINE))
    rules = set(proofs)
    kernels = {qualified(k.domain, k.op_name) for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider"}
    ran = {qualified(case.domain, case.op) for case in RUN + DECODING + FROM_MAPS + TO_MAPS}
    specified = {qualified(case.domain, case.op) for case in SPECIFIED + FALLBACKS}
    assert rules & kernels == ran == {op for op in rules if proofs[op] == "real runs"}
    assert rules - kernels <= specified
    assert {qualified(ML, s.name) for s in onnx.defs.get_all_schemas_with_history() if s.domain == ML} <= rules


def qualified(domain, op):
    return f"{domain}::{op}" if domain else op
