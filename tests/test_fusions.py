"""Norms and GELUs become one operator however they are spelled, and nothing else does."""

import math
from collections import Counter

import numpy as np
import onnx
import pytest

from oracle.conversion import fit
from oracle.foreign import feeds_of, foreign_model

NUMBERS = dict(
    zero=0, half=0.5, minus_half=-0.5, one=1, two=2, three=3, eight=8, eighth=0.125, eps=1e-3, cubic=0.044715
)
NUMBERS |= dict(root=math.sqrt(2), inverse_root=0.707107, slope=0.7978845608, both=0.0356774081, quick=1.702)
_RNG = np.random.default_rng(0)
CONSTANTS = {name: np.array(value, np.float32) for name, value in NUMBERS.items()} | {
    name: _RNG.standard_normal(dims, np.float32)
    for name, dims in dict(w=8, b=8, w3=(1, 1, 8), plane=(4, 8), column=(4, 1)).items()
}
CONSTANTS["whole"] = np.arange(8, dtype=np.float32)


class Graph:
    """Builds nodes from an expression such as Div(x, Sqrt(mean(Mul(x, x))))."""

    def __init__(self, opset):
        self.opset, self.nodes, self.constants = opset, [], dict(CONSTANTS)

    def __getitem__(self, name):
        if name in ("mean", "total"):
            return lambda x, *axes, **attrs: self._reduce(name, x, axes or (-1,), attrs)
        return (lambda *inputs, **attrs: self._add(name, inputs, attrs)) if name[0].isupper() else name

    def _reduce(self, name, x, axes, attrs):
        if name == "mean" and self.opset < 18:
            return self._add("ReduceMean", [x], attrs | {"axes": axes})
        self.constants[str(axes)] = np.array(axes)
        return self._add("ReduceMean" if name == "mean" else "ReduceSum", (x, str(axes)), attrs)

    def _add(self, op, inputs, attrs):
        self.nodes.append(onnx.helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attrs))
        return self.nodes[-1].output[0]


@pytest.fixture
def fused(saved, daemon, tmp_path):
    def convert(text, opset=23, element=onnx.TensorProto.FLOAT, **options):
        """Returns the operators that are left of an expression of x and y, which must give the same results."""
        graph = Graph(opset)
        results = eval(f"[{text}]", {}, graph)
        inputs, outputs = (
            [onnx.helper.make_tensor_value_info(name, element, ["B", 4, 8]) for name in names]
            for names in ("xy", results)
        )
        constants = [onnx.numpy_helper.from_array(value, name) for name, value in graph.constants.items()]
        body = onnx.helper.make_graph(graph.nodes, "g", inputs, outputs, constants)
        model = onnx.helper.make_model(body, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", opset)])
        result = fit(saved(model), tmp_path / "out.onnx", daemon, **options)
        result.assert_same_at({"B": 3}, {"B": 1}, {"B": 0})
        return " ".join(result.ops())

    return convert


CENTERED = "Sub(x, mean(x))"
DEVIATION = f"Sqrt(Add(mean(Pow({CENTERED}, two)), eps))"
LAYER = f"Div({CENTERED}, {DEVIATION})"
RMS = "Div(x, Sqrt(Add(mean(Pow(x, two)), eps)))"
ERF = "Mul(Mul(x, Add(Erf(Div(x, root)), one)), half)"
TANH = "Mul(Mul(half, x), Add(one, Tanh(Mul(slope, Add(x, Mul(cubic, Pow(x, three)))))))"


@pytest.mark.parametrize(
    "text",
    [
        LAYER,
        f"Add(Mul({LAYER}, w), b)",
        f"Add(b, Mul(w3, {LAYER}))",
        f"Add({LAYER}, b)",
        f"Add(Div(Mul(w, {CENTERED}), {DEVIATION}), b)",
        f"Mul({CENTERED}, Reciprocal({DEVIATION}))",
        f"Mul(Pow(Add(eps, mean(Mul({CENTERED}, {CENTERED}), 2)), minus_half), {CENTERED})",
        f"Div({CENTERED}, Sqrt(Add(Max(Sub(mean(Mul(x, x)), Pow(mean(x), two)), zero), eps)))",
        LAYER.replace("mean(x)", "Div(total(x), eight)"),
        "Add(Mul(x, K), Sub(b, Mul(mean(x), K)))".replace("K", f"Mul(Reciprocal({DEVIATION}), w)"),
        "Mul(Div(Sub(x, mean(x, 2, 1)), Sqrt(Add(mean(Pow(Sub(x, mean(x, 2, 1)), two), -2, -1), eps))), plane)",
    ],
)
def test_layer_norms(fused, text):
    assert fused(text, 18) == "LayerNormalization"


@pytest.mark.parametrize(
    "text",
    [
        RMS,
        f"Mul(w, {RMS})",
        "Mul(Mul(x, Div(one, Sqrt(Add(mean(Mul(x, x)), eps)))), Add(one, w))",
        "Mul(Mul(x, Pow(Add(Mul(total(Mul(x, x)), eighth), eps), minus_half)), w)",
    ],
)
def test_rms_norms(fused, text):
    assert fused(text) == "RMSNormalization"
    assert fused(text, 18, target="onnxruntime").startswith("Pow ReduceMean Add Sqrt Div")


@pytest.mark.parametrize(
    "text",
    [
        ERF,
        TANH,
        "Mul(x, Mul(half, Add(one, Erf(Mul(inverse_root, x)))))",
        "Mul(Add(Mul(Erf(Div(x, root)), half), half), x)",
        "Mul(Div(x, two), Add(one, Erf(Div(x, root))))",
        "Mul(Mul(x, half), Add(one, Tanh(Mul(Mul(x, slope), Add(one, Mul(Mul(cubic, x), x))))))",
        "Div(Mul(x, Add(one, Tanh(Mul(x, Add(slope, Mul(both, Mul(x, x))))))), two)",
    ],
)
def test_gelus(fused, text):
    assert fused(text, 20) == "Gelu"
    assert fused(text, 18, target="onnxruntime") == ("FastGelu" if "Tanh" in text else "Gelu")


@pytest.mark.parametrize(
    "text",
    [
        RMS.replace("two))", "two), 1)"),
        RMS.replace("Div(x", "Div(y"),
        RMS.replace("mean(Pow(x, two))", "Div(total(Pow(x, two)), three)"),
        f"Div(x, {DEVIATION})",
        f"Div({CENTERED}, Sqrt(Add(mean(Pow(x, two)), eps)))",
        f"Div({CENTERED}, Add(Sqrt(mean(Pow({CENTERED}, two))), eps))",
        ERF.replace("half", "two"),
        ERF.replace("root", "two"),
        ERF.replace("Div(x, root)", "Div(root, x)"),
        TANH.replace("three", "two"),
        TANH.replace("Pow(x", "Pow(y"),
    ],
)
def test_what_only_looks_alike_stays(fused, text):
    ops = fused(text, target="onnxruntime-cuda")
    assert "Normalization" not in ops and "Gelu" not in ops


def test_only_what_fits_becomes_a_weight_or_a_bias(fused):
    assert fused(f"Add(Mul({LAYER}, column), y)") == "LayerNormalization Mul Add"
    assert fused(f"Mul(Add({LAYER}, b), w)") == "LayerNormalization Mul"
    assert fused(f"Mul(Mul({RMS}, b), w)") == "RMSNormalization Mul"
    assert fused(f"Mul({RMS}, w), {RMS}").startswith("RMSNormalization Mul")


def test_float16_needs_no_casts(fused):
    def halved(text):
        return f"Cast({text.replace('x', 'Cast(x, to=1)')}, to=10)"

    half = onnx.TensorProto.FLOAT16
    assert fused(f"Mul(Cast(w, to=10), {halved(RMS)})", element=half) == "RMSNormalization"
    for text in (f"Mul(Cast(w, to=10), {halved(RMS)})", halved(f"Mul(whole, {RMS})")):
        assert (
            fused(text.replace("x", "Add(x, y)"), 18, half, target="onnxruntime") == "SkipSimplifiedLayerNormalization"
        )
    assert fused(halved(ERF), element=half) == fused(halved(ERF), 18, half, target="onnxruntime") == "Gelu"
    assert fused(halved(f"Mul({LAYER}, w)"), element=half) == "Cast LayerNormalization Cast"


@pytest.mark.parametrize("opset", [18, 23])
def test_norms_of_a_sum(fused, opset):
    rms, layer = (
        f"{text}, Neg(x)".replace("x", "Add(x, y)") for text in (f"Mul({RMS}, w)", f"Add(Mul({LAYER}, w), b)")
    )
    assert fused(rms, opset, target="onnxruntime") == "SkipSimplifiedLayerNormalization Neg"
    assert fused(layer, opset, target="onnxruntime") == "Sum LayerNormalization Neg"
    assert fused(layer, opset, target="onnxruntime-cuda") == "SkipLayerNormalization Neg"
    assert fused(layer, opset) == "Add LayerNormalization Neg"
    assert "Skip" not in fused(layer.replace("y", "b"), opset, target="onnxruntime-cuda")


def test_a_sum_stays_apart_from_a_spelled_norm(fused):
    text = LAYER.replace("x", "Add(x, y)")
    assert fused(text, 13, target="onnxruntime").startswith("Sum ReduceMean Sub")


def test_quick_gelu(fused):
    assert fused("Mul(x, Sigmoid(Mul(quick, x)))", target="onnxruntime") == "QuickGelu"


def test_a_fusion_keeps_to_the_target(fused):
    assert "Erf" in fused(ERF, forbid=["Gelu"])
    assert "Sqrt" in fused(LAYER, forbid=["LayerNormalization", "RMSNormalization"])


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("llama-traced", {"RMSNormalization": 65}), ("gpt2-traced", {"Gelu": 2}), ("bert-dynamo", {"Gelu": 2})],
)
def test_other_exporters_files(daemon, tmp_path, name, wanted):
    source = foreign_model(name)
    result = fit(source, tmp_path / "out.onnx", daemon, opset=23)
    result.assert_same(feeds_of(source))
    assert wanted.items() <= Counter(result.ops()).items()
