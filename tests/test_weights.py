"""`--weights`, and tied weights."""

import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

from oracle import binary
from oracle.compare import relative_error
from oracle.models.captures import captured
from oracle.runtime import Session, WouldNotRun, validate
from oracle.store import load_runs

RNG = np.random.default_rng(0)
# The relative error of a normal weight. A block's maximum as its scale gives int4 0.086, or 0.095 for blocks of 64.
ERRORS = {"int4": 0.080, "int8": 0.009, "float16": 0.0003}
FORMS = [(weights, target) for weights in ERRORS for target in ("", "onnxruntime")]


def normal(*dims, dtype=np.float32):
    return RNG.standard_normal(dims).astype(dtype)


def model(text, opset=21, **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    parsed.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return parsed


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def large(path):
    """Lists the element types of the stored tensors of more than 8 kB."""
    return [t.data_type for t in onnx.load(path).graph.initializer if len(t.raw_data) > 8192]


@pytest.fixture
def stored(saved, daemon, tmp_path):
    def convert(source, **options):
        assert not daemon.post("convert", saved(source), tmp_path / "out.onnx", **options)
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        return tmp_path / "out.onnx"

    return convert


@pytest.mark.parametrize(("weights", "target"), FORMS)
@pytest.mark.parametrize(("inner", "outer"), [(128, 96), (77, 33)])
def test_each_reader_gets_its_weight_back(stored, weights, target, inner, outer):
    w = {"a": normal(inner, outer), "b": normal(outer, inner), "c": normal(inner, outer), "t": normal(outer, inner)}
    bias, cube = normal(outer), normal(5, 16, inner)
    text = f"""(float[N,{inner}] x, int64[R] i, int64 j)
    => (float[?,?] p, float[?,?] q, float[?,?] r, float[?,?] s, float[?,?] u) {{
        p = MatMul(x, a)
        q = Gemm<transB=1, alpha=2.0, beta=0.5>(x, b, bias)
        r = Gemm<transA=1>(x, c)
        s = Gather(t, i)
        u = Gather(cube, j)
    }}"""
    path = stored(model(text, bias=bias, cube=cube, **w), weights=weights, target=target)
    got = Session(path).run([np.eye(inner, dtype=np.float32), np.arange(-outer, 0), np.array(3)])
    got[1] = (got[1] - bias / 2) / 2
    for each, want in zip(got, [w["a"], w["b"].T, w["c"], w["t"], cube[3]], strict=True):
        assert 0 < relative_error(each, want) < ERRORS[weights]
    assert TensorProto.FLOAT not in large(path)
    if weights != "float16":
        wanted = {"MatMulNBits", "GatherBlockQuantized"} if target else {"DequantizeLinear"}
        assert set(ops(path)) & {"MatMulNBits", "GatherBlockQuantized", "DequantizeLinear"} == wanted
    with pytest.raises(WouldNotRun):
        Session(path).run([np.eye(inner, dtype=np.float32), np.array([outer]), np.array(3)])


@pytest.mark.parametrize(("weights", "target"), FORMS)
def test_layers_other_than_products(stored, saved, weights, target):
    text = """(float[1,16,6,6] x, float[3,1,32] s) => (float[?,?,?,?] y, float[?,?,?,?] h, float[?,?,?] z) {
        c = Conv(x, w)
        y = ConvTranspose(c, v)
        h = RNN<hidden_size=32>(s, i, r)
        z = MatMul(s, batch)
    }"""
    constants = {"w": normal(32, 16, 3, 3), "v": normal(32, 16, 3, 3), "batch": normal(3, 32, 40)}
    source = model(text, i=normal(1, 32, 32) / 8, r=normal(1, 32, 32) / 8, **constants)
    path, inputs = stored(source, weights=weights, target=target), [normal(1, 16, 6, 6), normal(3, 1, 32)]
    for got, want in zip(Session(path).run(inputs), Session(saved(source)).run(inputs), strict=True):
        assert 0 < relative_error(got, want) < 2 * min(ERRORS[weights], ERRORS["int8"])
    assert TensorProto.FLOAT not in large(path)


@pytest.mark.parametrize("target", ["", "onnxruntime"])
@pytest.mark.parametrize(("dtype", "size"), [("float16", 1), ("float64", 1), ("float32", 1e-20), ("float32", 1e25)])
def test_types_and_ranges(stored, target, dtype, size):
    w = normal(64, 32, dtype=dtype) * np.array(size, dtype)
    w[:32, 0], w[:, 1] = 0, size
    name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    source = model(f"({name}[N,64] x) => ({name}[N,32] y) {{ y = MatMul(x, w) }}", w=w)
    (got,) = Session(stored(source, weights="int4", target=target)).run([np.eye(64, dtype=dtype)])
    assert relative_error(got, w) < ERRORS["int4"] and not got[:32, 0].any()


def test_the_search_spares_the_channels_that_a_norm_enlarges(stored):
    gains, w = np.where(np.arange(128) % 16, 0.1, 4).astype(np.float32), normal(128, 64)
    text = "(float[N,128] x) => (float[N,64] y) { s = Mul(x, g)\n y = MatMul(s, w) }"
    (got,) = Session(stored(model(text, g=gains, w=w), weights="int4")).run([np.eye(128, dtype=np.float32)])
    assert relative_error(got, gains[:, None] * w) < 0.6 * ERRORS["int4"]


def test_small_weights_survive_beside_large_ones(stored):
    sizes = np.where(np.arange(128) % 8, 1, 0.2).astype(np.float32)
    w = normal(1664, 128) * sizes
    text = """(float[N,128] x, int64[R] i) => (float[N,1664] y, float[R,128] e) {
        y = Gemm<transB=1>(x, w)
        e = Gather(w, i)
    }"""
    path = stored(model(text, w=w), weights="int4", target="onnxruntime")
    product, rows = Session(path).run([np.eye(128, dtype=np.float32), np.arange(1664)])
    assert large(path).count(onnx.TensorProto.UINT8) == 1
    for got in (product.T, rows):
        assert relative_error(got[:, ::8], w[:, ::8]) < 0.15 and relative_error(got, w) < 0.1


def test_small_weights_survive_in_one_part_of_a_packed_matrix(stored):
    w = normal(320, 960)
    w[::8, 768:] /= 5
    text = "(float[N,320] x) => (float[N,960] y) { y = MatMul(x, w) }"
    (got,) = Session(stored(model(text, w=w), weights="int4", target="onnxruntime")).run(
        [np.eye(320, dtype=np.float32)]
    )
    assert relative_error(got[::8, 768:], w[::8, 768:]) < 0.2


TIED = "(int64[B,S] i) => (float[B,S,512] y) { e = Gather(w, i)\n h = Tanh(e)\n %s }"


@pytest.mark.parametrize(("weights", "target"), [("", ""), *FORMS])
@pytest.mark.parametrize("head", ["t = Transpose(w)\n y = MatMul(h, t)", "y = MatMul(h, copy)"])
def test_tied_weights_are_stored_once(stored, daemon, weights, target, head):
    w, i = normal(512, 96), RNG.integers(0, 512, (2, 3))
    path = stored(model(TIED % head, w=w, copy=w.T.copy()), weights=weights, target=target)
    for _ in range(2):
        assert len(large(path)) == 1 and "Transpose" not in ops(path)
        assert relative_error(Session(path).run([i])[0], np.tanh(w[i]) @ w.T) < 2 * ERRORS.get(weights, 1e-6)
        assert Session(path).run([i[:0]])[0].shape == (0, 3, 512)
        assert not daemon.post("convert", path, path)


@pytest.mark.parametrize(("weights", "target"), [("", ""), *FORMS[:4]])
def test_weights_that_are_stored_as_bfloat16(stored, weights, target):
    w, i = normal(512, 96, dtype=ml_dtypes.bfloat16), RNG.integers(0, 512, (2, 3))
    text = TIED.replace("h = Tanh(e)", "f = Cast<to=1>(e)\n h = Tanh(f)") % "c = Cast<to=1>(copy)\n y = MatMul(h, c)"
    path, wide = stored(model(text, w=w, copy=w.T.copy()), weights=weights, target=target), w.astype(np.float32)
    assert len(large(path)) == 1 and (TensorProto.BFLOAT16 in large(path)) == (not weights)
    assert relative_error(Session(path).run([i])[0], np.tanh(wide[i]) @ wide.T) < 2 * ERRORS.get(weights, 1e-6)


@pytest.mark.parametrize("target", ["", "onnxruntime"])
def test_a_matrix_that_is_joined_from_several(stored, target):
    a, b = normal(64, 96), normal(40, 96)
    text = """(float[N,96] x) => (float[N,104] y) {
        p = Transpose(a)
        q = Transpose(b)
        w = Concat<axis=1>(p, q)
        y = MatMul(x, w)
    }"""
    (got,) = Session(stored(model(text, a=a, b=b), weights="int4", target=target)).run([np.eye(96, dtype=np.float32)])
    assert 0 < relative_error(got, np.concatenate([a, b]).T) < ERRORS["int4"]


def test_weights_that_differ_in_one_element_are_not_tied(stored):
    w = normal(512, 96)
    copy = w.T.copy()
    copy[50, 300] += 1
    assert len(large(stored(model(TIED % "y = MatMul(h, copy)", w=w, copy=copy)))) == 2


@pytest.mark.parametrize(("weights", "target"), [("", ""), *FORMS])
def test_an_export(tmp_path, weights, target):
    program, path = captured("gpt2"), tmp_path / "model.onnx"
    done = binary.run("export", program, "-o", path, f"--weights={weights}", f"--target={target}", "--json")
    reply, run = json.loads(done.stdout), load_runs(program)[0]
    tables = [t for t in validate(path, reply["opset"]).graph.initializer if "wte" in t.name or "lm_head" in t.name]
    assert reply["opset"] == (21 if (weights, target) == ("int4", "") else 18)
    assert sum(len(t.raw_data) >= 4096 for t in tables) == 1
    assert relative_error(Session(path).run(run.inputs)[0], run.outputs[0]) < 4 * ERRORS.get(weights, 1e-6)
    if weights:
        worst = [loss["error"] for loss in reply["weights"]["worst"]]
        assert reply["weights"]["tensors"] == {weights: 10}
        assert worst == sorted(worst, reverse=True)
        assert ERRORS[weights] / 2 < worst[0] < 1.15 * ERRORS[weights]  # Some blocks are of 64.


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_a_weight_that_branches_read(stored, weights):
    text = """(bool c, float[64,64] x) => (float[64,32] y) {
        y = If<then_branch = t () => (float[64,32] a) { a = MatMul(x, w) },
               else_branch = e () => (float[64,32] b) { n = Neg(x)  b = MatMul(n, w) }>(c)
    }"""
    w = normal(64, 32)
    # It is the optimiser that needs a DequantizeLinear to be in the graph of its weight.
    session = onnxruntime.InferenceSession(stored(model(text, w=w), weights=weights))
    for sign in (1, -1):
        got = session.run(None, {"c": np.array(sign > 0), "x": np.eye(64, dtype=np.float32)})[0]
        assert 0 < relative_error(got, sign * w) < ERRORS[weights]


PRODUCT = "(float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }"


@pytest.mark.parametrize(
    ("flags", "opset", "odd", "cause"),
    [
        ("--weights=int4", 18, 0, "four bits from opset 21"),
        ("--weights=int8", 12, 0, "each channel from opset 13"),
        ("--weights=int8 --forbid=DequantizeLinear", 18, 0, "DequantizeLinear, which the target lacks"),
        ("--weights=int3", 18, 0, "one of float16, int4, int8"),
        ("--weights=int4", 21, np.nan, "the weight w as integers"),
        ("--weights=float16", 18, 1e5, "the weight w as float16"),
    ],
)
def test_refusals(saved, tmp_path, flags, opset, odd, cause):
    w = normal(64, 32)
    w[3, 4] = odd
    source = saved(model(PRODUCT, opset, w=w))
    assert cause in binary.run("convert", source, "-o", tmp_path / "out.onnx", *flags.split(), status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


def test_a_model_without_large_weights_gets_a_warning(saved, tmp_path):
    source = saved(model("(float[N,64] x) => (float[N,2] y) { y = MatMul(x, w) }", w=normal(64, 2)))
    assert "no weight was stored" in binary.run("convert", source, "-o", source, "--weights=int8").stderr


def test_a_matrix_of_many_chunks_gives_the_same_bytes_however_it_lies(stored):
    w = normal(1100, 2300)
    written = []
    for flag, matrix in ((0, w), (1, w.T.copy())):
        text = f"(float[N,1100] x) => (float[N,2300] y) {{ y = Gemm<transB={flag}>(x, w) }}"
        path = stored(model(text, w=matrix), weights="int4", target="onnxruntime")
        written.append([t.raw_data for t in onnx.load(path).graph.initializer])
    assert written[0] == written[1]
    path = stored(model(text.replace("transB=1", "transB=0"), w=w), weights="int4")
    assert relative_error(Session(path).run([np.eye(1100, dtype=np.float32)[-40:]])[0], w[-40:]) < ERRORS["int4"]


def test_python_reports_and_verifies(client, tmp_path):
    source = model(PRODUCT, w=normal(64, 32))
    result = client.convert(source, tmp_path / "out.onnx", weights="int4", verify=True)
    (got,) = Session(result.path).run([np.eye(64, dtype=np.float32)])
    assert result.weight_errors == {
        "w": pytest.approx(relative_error(got, numpy_helper.to_array(source.graph.initializer[0])), 1e-3)
    }
    with pytest.raises(client.VerificationError):
        client.convert(source, tmp_path / "out.onnx", weights="int4", verify=True, tolerance=1e-3)


def test_python_exports(client, tmp_path):
    import torch

    layer, x = torch.nn.Linear(64, 32).eval(), torch.randn(2, 3, 64)
    result = client.export(layer, (x,), tmp_path / "out.onnx", weights="int4", contrib=True, verify=True)
    assert list(result.weight_errors) == ["weight"] and "MatMulNBits" in ops(result.path)
