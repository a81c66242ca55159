"""A target's highest rank, element types and attribute values, held to ONNX Runtime's results."""

import random

import numpy as np
import onnx
import pytest
import torch

from oracle import binary
from oracle.capture import Function
from oracle.chips import models
from oracle.compare import compare
from oracle.conversion import fit
from oracle.fitting import UNTOLD, is_everyday, judge_all, with_constant_lists
from oracle.models.captures import captured
from oracle.models.comparison import same_model_outputs
from oracle.node_cases import runnable_cases
from oracle.runtime import Session, validate
from oracle.store import load_runs
from oracle.verify import REFUSED, RIGHT

NARROW = 'forbidden_types = ["int64", "float64"]\n'
WIDE = (onnx.TensorProto.INT64, onnx.TensorProto.DOUBLE)


@pytest.fixture
def target(tmp_path):
    def write(text):
        (tmp_path / "chip.toml").write_text(text)
        return str(tmp_path / "chip.toml")

    return write


def inner_tensors(path):
    """Returns the rank and the type of each result that is no output, and the operators that give and read it."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    ends = {}
    for node in graph.node:
        for name in (*node.output, *node.input):
            ends.setdefault(name, []).append(node.op_type)
    tensors = [(value.type.tensor_type, ends[value.name]) for value in graph.value_info]
    weights = [(len(t.dims), t.data_type, ["Constant", *ends[t.name]]) for t in graph.initializer]
    return [(len(tensor.shape.dim), tensor.elem_type, ops) for tensor, ops in tensors] + weights


def assert_narrow(path):
    insist = {"Reshape", "Expand", "Tile", "Unsqueeze", "Squeeze", "Split", "Pad", "Resize", "ScatterND", "GatherND"}
    for _, kind, (source, *readers) in inner_tensors(path):
        needed = all(op in insist or op.startswith("Reduce") for op in readers)
        assert kind not in WIDE or needed or source.startswith("Arg"), (source, readers)


@pytest.mark.parametrize("rank", [3, 4])
def test_random_nodes_of_many_axes(rank, saved, daemon, target, tmp_path):
    rng = random.Random(rank)
    for _ in range(60):
        dims = [rng.choice([1, 2, 2, 3]) for _ in range(rng.randint(5, 7))]
        other = [rng.choice([1, d]) for d in dims][rng.randint(0, 2) :]
        axes = sorted(rng.sample(range(len(dims)), rng.randint(1, 4)))
        axis, count = axes[0], len(axes)
        vectors = dict(
            dims=dims,
            other=other,
            wider=[rng.choice([2, 3]) if d == 1 else d for d in dims],
            matrix=[*[rng.choice([1, d]) for d in dims[:-2]], dims[-1], 1],
            axes=axes,
            starts=[rng.choice([0, -1]) for _ in axes],
            ends=[9] * count,
            pads=[rng.choice([0, 0, 1]) for _ in dims * 2],
            repeats=[rng.choice([1, 1, 2]) for _ in dims],
            picks=[0, -1],
            flat=[-1],
            one=[1],
        )
        constants = [f"int64[{len(v)}] {k} = {{{str(v)[1:-1]}}}" for k, v in vectors.items()]
        constants += [f"int64 axis = {{{axis}}}", f"float[{dims[-1]}] weight = {{{str([2] * dims[-1])[1:-1]}}}"]
        node = rng.choice(
            [
                f"r = Transpose<perm = {rng.sample(range(len(dims)), len(dims))}>(a)",
                f"r = Transpose<perm = {rng.sample(range(len(dims)), len(dims))}>(a)",
                "r = Sub(a, b)",
                "c = Less(b, a) r = Where(c, b, a)",
                "r = Expand(a, wider)",
                "r = MatMul(a, m)",
                "r = Slice(a, starts, ends, axes)",
                'r = Pad<mode = "edge">(a, pads)',
                "r = Tile(a, repeats)",
                f"r = Gather<axis = {axis}>(a, picks)",
                f"r = Concat<axis = {axis}>(a, a)",
                f"r = Softmax<axis = {axis}>(a)",
                "r = CumSum(a, axis)",
                "r = LayerNormalization(a, weight)",
                f"v, i = TopK<axis = {axis}>(a, one) r = GatherElements<axis = {axis}>(a, i)",
                f"i = ArgMax<axis = {axis}, keepdims = 0>(a) r = Cast<to = 1>(i)",
                f"r = Reduce{rng.choice(['Mean', 'L2', 'Max', 'SumSquare'])}<keepdims = {rng.randint(0, 1)}>(a, axes)",
            ]
        )
        sizes = [int(np.prod(vectors[name])) for name in ("dims", "other", "matrix")]
        text = f"""g (float[{sizes[0]}] x, float[{sizes[1]}] z, float[{sizes[2]}] w) => (float[N] y)
            <{", ".join(constants)}> {{
            a = Reshape(x, dims) b = Reshape(z, other) m = Reshape(w, matrix) {node} y = Reshape(r, flat) }}"""
        converted = fit(saved(text, opset=18), tmp_path / "out.onnx", daemon, target=target(f"max_rank = {rank}"))
        assert all(own <= rank for own, *_ in inner_tensors(converted.path)), text
        converted.assert_same([[np.random.default_rng(0).standard_normal(n, np.float32) for n in sizes]])


@pytest.mark.parametrize(
    "name",
    ["swin", "shufflenet_v2", "llama", *(pytest.param(n, marks=pytest.mark.conformance) for n in ("raft", "t5"))],
)
def test_a_model_at_rank_4_without_wide_types(name, daemon, target, tmp_path):
    program, output = models.program(name), tmp_path / "model.onnx"
    assert not daemon.post("export", program, output, target=target(NARROW + "max_rank = 4"))
    assert max(rank for rank, *_ in inner_tensors(output)) == 4
    assert_narrow(output)
    run = load_runs(program)[0]
    same_model_outputs(Session(output).run(run.inputs), run)


@pytest.mark.parametrize(
    "name", ["bert", *(pytest.param(n, marks=pytest.mark.conformance) for n in ("swin_t", "qwen3"))]
)
def test_a_dynamic_model_under_the_same_limits(name, daemon, target, tmp_path):
    program, output = captured(name), tmp_path / "model.onnx"
    assert not daemon.post("export", program, output, target=target(NARROW + "max_rank = 4"))
    assert max(len(value.type.tensor_type.shape.dim) for value in validate(output, 18).graph.value_info) == 4
    for run in load_runs(program):
        same_model_outputs(Session(output).run(run.inputs), run)


@pytest.mark.parametrize("every", [9, pytest.param(1, marks=pytest.mark.conformance)])
def test_node_tests_under_all_limits(every, target, tmp_path):
    limits = """max_rank = 3
        [limits]
        AveragePool = { pads = [0], ceil_mode = [0], auto_pad = ["NOTSET"] }
        MaxPool = { dilations = [1], auto_pad = ["NOTSET"] }
        Conv = { auto_pad = ["NOTSET"] }
        Resize = { mode = [] }"""
    for text in (NARROW + limits, limits.replace("max_rank = 3", "")):
        options = dict(opset=18, target=target(text))
        cases = (with_constant_lists(case) for case in runnable_cases(every) if is_everyday(case))
        verdicts = dict(judge_all(cases, lambda _, options=options: options, tmp_path))
        assert {name: v for name, v in verdicts.items() if v.kind not in (RIGHT, REFUSED, UNTOLD)} == {}
        assert sum(v.kind == RIGHT for v in verdicts.values()) > 0.7 * len(verdicts)


def test_wide_arithmetic_is_narrowed_and_reported(client, target, tmp_path):
    def function(x, ids):
        return (x.double() * 3).cumsum(1).float(), ((x.long() + ids) // 2).clamp(min=-(2**40))[:, 1:], x.argmax(1) + 1

    arguments = (torch.randn(2, 5) * 9, torch.randint(9, (2, 5)))
    torch.export.save(torch.export.export(Function(function), arguments), tmp_path / "m.pt2")
    notes = binary.run("export", "m.pt2", "-o", "m.onnx", "--target", target(NARROW), cwd=tmp_path).stderr
    assert "fit in int32" in notes and "float32's precision" in notes
    assert_narrow(tmp_path / "m.onnx")
    got = Session(tmp_path / "m.onnx").run([x.numpy() for x in arguments])
    compare(got, [y.numpy() for y in function(*arguments)])


@pytest.mark.parametrize(
    ("text", "graph", "message"),
    [
        (NARROW, "(int64[2] x) => (int64[2] y) <int64 c = {4294967296}> { a = Add(x, c) y = Neg(a) }", "on i64"),
        (
            NARROW,
            "(double[2] x) => (double[2] y) <double c = {-1e300}> { a = Add(x, c) y = Softmax(a) }",
            "on f64",
        ),
        (
            NARROW,
            "(double[2] x) => (double[2] y) <double c = {1e-100}> { a = Add(x, c) y = Div(x, a) }",
            "on f64",
        ),
        (
            "max_rank = 4",
            "(int32[2,2,2,2,2] x) => (int32[1,2,1,2,1] y) <int64[3] k = {0, 2, 4}> { a = Neg(x) y = ReduceL2(a, k) }",
            "cannot replace ReduceL2 of rank 5",
        ),
        (
            '[limits.Conv]\nauto_pad = ["NOTSET"]',
            """(float[1,1,8] x, float[1,1,1] w) => (float[1,1,2] y) {
                y = Conv<auto_pad = "SAME_UPPER", strides = [4]>(x, w) }""",
            "runtimes differ on where the first window then starts",
        ),
        (
            "[limits.ReduceProd]\naxes = [1]",
            "(float[2,3] x) => (float[1,3] y) <int64[1] k = {0}> { y = ReduceProd(x, k) }",
            "cannot replace ReduceProd with axes=0",
        ),
        (
            "max_rank = 4",
            "(float[1,1,2,2,2] x) => (float[1,1,1,1,1] y) { a = Conv(x, x) y = Conv(a, a) }",
            "cannot replace Conv of rank 5, which the target lacks",
        ),
        (
            "[limits.Conv]\nstrides = [1, 2]",
            "(float[1,1,4,4] x) => (float[1,1,1,1] y) { y = Conv<strides = [1, 3]>(x, x) }",
            "cannot replace Conv with strides=3, which the target lacks",
        ),
    ],
)
def test_what_cannot_be_fitted_is_named(text, graph, message, saved, daemon, target, tmp_path):
    assert message in daemon.post("convert", saved("g " + graph, opset=18), tmp_path / "out.onnx", target=target(text))


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("float", "t = Transpose<perm = [4, 1, 3, 0, 2]>(a) r = Softmax<axis = 2>(t)"),
        ("float", "r = Trilu(a)"),
        ("float", 'r = Einsum<equation = "abcde,abcfe->abcdf">(a, a)'),
        ("float", "t = MatMul(a, pair) u = Unsqueeze(t, flat) r = MatMul(triple, u)"),
        ("float16", "t = ReduceMean(a, axes) r = Sub(a, t)"),
        ("int64", "t = Mul(a, a) u = Abs(t) r = ReduceSum(u, axes)"),
    ],
)
def test_ranks_types_operators_and_opset_are_fitted_together(kind, nodes, opset, saved, daemon, target, tmp_path):
    source = saved(
        f"""g ({kind}[B,L,12] x) => ({kind}[N] y) <int64[5] dims = {{0, 0, 2, 3, 2}}, int64[1] flat = {{-1}},
            int64[2] axes = {{1, 3}}, float[2] pair = {{1, 2}}, float[3] triple = {{1, 2, 3}}> {{
            a = Reshape(x, dims) {nodes} y = Reshape(r, flat) }}""",
        opset=21,
    )
    options = dict(target=target(NARROW + "max_rank = 3"), opset=opset, forbid=["Abs"])
    converted = fit(source, tmp_path / "out.onnx", daemon, **options)
    assert max(rank for rank, *_ in inner_tensors(converted.path)) == 3
    converted.assert_same_at({"B": 2, "L": 5})


@pytest.mark.parametrize(
    "graph",
    [
        """(float[B,L] x) => (float[P,Q] y) <int64[1] open = {9223372036854775807}, int64[2] starts = {0, 1}> {
            batch = Shape<end = 1>(x) ends = Concat<axis = 0>(batch, open) y = Slice(x, starts, ends) }""",
        "(float[2,3] x) => (int64[2] y) { y = Shape(x) }",
        "(int64[2] x) => (int64[3] y) <int64[1] first = {7}> { y = Concat<axis = 0>(first, x) }",
        "(int64[1,2] x) => (float[1,3] y) <int64[1,1] c = {7}> { a = Concat<axis = 1>(c, x) y = Cast<to = 1>(a) }",
    ],
)
def test_integers_that_are_partly_known_are_narrowed(graph, saved, daemon, target, tmp_path):
    converted = fit(saved("g " + graph, opset=18), tmp_path / "out.onnx", daemon, target=target(NARROW))
    assert all(kind not in WIDE for rank, kind, _ in inner_tensors(converted.path) if rank > 1)
    converted.assert_same_at({"B": 2, "L": 5})


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_scale_moves_the_samples_of_an_axis_that_keeps_its_size(mode, saved, daemon, target, tmp_path):
    source = saved(
        f"""g (float[B,1,4,5] x) => (float[B,1,4,3] y) <float[2] scales = {{0.7, 1.2}}> {{
            y = Resize<mode = "{mode}", axes = [3, 2]>(x, , scales) }}""",
        opset=18,
    )
    converted = fit(source, tmp_path / "out.onnx", daemon, target=target("[settings.opset9]\nwhole_sizes = true"))
    assert "Resize" not in converted.ops()
    converted.assert_same_at({"B": 2})


def test_a_line_becomes_an_image(saved, daemon, target, tmp_path):
    source = saved(
        """g (float[B,2,L] x, float[2,2,3] w) => (float[B,2,M] y) {
            a = Conv<pads = [2, 1], dilations = [2]>(x, w) b = ConvTranspose<strides = [2], output_padding = [1]>(a, w)
            y = MaxPool<kernel_shape = [2]>(b) }""",
        opset=18,
    )
    limits = "".join(f"[limits.{op}]\nrank = [4]\n" for op in ("Conv", "ConvTranspose", "MaxPool"))
    converted = fit(source, tmp_path / "out.onnx", daemon, target=target(limits))
    assert {rank for rank, _, ops in inner_tensors(converted.path) if ops[0] in ("Conv", "MaxPool")} == {4}
    converted.assert_same_at({"B": 2, "L": 7})


@pytest.mark.parametrize(("kind", "huge"), [("int64", 2**40), ("double", 1e300)])
@pytest.mark.parametrize(
    ("node", "idle"), [("Max(a, c)", -1), ("Min(a, c)", 1), ("Clip(a, c)", -1), ('Clip(a, "", c)', 1)]
)
def test_a_bound_may_exceed_the_type_only_on_its_idle_side(kind, huge, node, idle, saved, daemon, target, tmp_path):
    def source(bound):
        nodes = f"a = Neg(x) m = {node} y = Neg(m)"
        return saved(f"g ({kind}[2] x) => ({kind}[2] y) <{kind} c = {{{bound}}}> {{ {nodes} }}", opset=18)

    fit(source(idle * huge), tmp_path / "out.onnx", daemon, target=target(NARROW)).assert_same_at({})
    assert "cannot replace" in daemon.post("convert", source(-idle * huge), tmp_path / "no.onnx", target=target(NARROW))
