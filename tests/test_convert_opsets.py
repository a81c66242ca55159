"""ONNX's node tests, taken to other opsets and made to do without their operator. Each is right or refused."""

from collections import Counter

import numpy as np
import pytest

from oracle.conversion import fit
from oracle.fitting import UNTOLD, is_everyday, judge_all, with_constant_lists
from oracle.marks import slow
from oracle.node_cases import runnable_cases
from oracle.verify import REFUSED, RIGHT


def counts(cases, options_for, folder):
    verdicts = dict(judge_all(cases, options_for, folder))
    assert not [f"{name}: {v}" for name, v in verdicts.items() if v.kind not in (RIGHT, REFUSED, UNTOLD)]
    kinds = Counter(verdict.kind for verdict in verdicts.values())
    return kinds[RIGHT], kinds[REFUSED]


@pytest.mark.parametrize(("every", "expected"), [(7, (197, 12)), slow(1, (1361, 78))])
def test_everyday_types_at_opset_11(every, expected, tmp_path):
    assert counts(filter(is_everyday, runnable_cases(every)), lambda _: {"opset": 11}, tmp_path) == expected


@pytest.mark.parametrize(
    ("every", "opset"), [(23, 9), (19, 21), *(slow(1, opset) for opset in (9, 10, 13, 18, 21, 23))]
)
def test_all_types_with_constant_lists(every, opset, tmp_path):
    right, refused = counts(map(with_constant_lists, runnable_cases(every)), lambda _: {"opset": opset}, tmp_path)
    assert right > refused


def without_its_operator(case):
    return {"opset": min(max(case.model.opset_import[0].version, 9), 23), "forbid": [case.model.graph.node[0].op_type]}


@pytest.mark.parametrize(("every", "expected"), [(5, (162, 40)), slow(1, (792, 208))])
def test_each_operator_forbidden(every, expected, tmp_path):
    cases = (case for case in runnable_cases(every) if is_everyday(case) and len(case.model.graph.node) == 1)
    assert counts(map(with_constant_lists, cases), without_its_operator, tmp_path) == expected


IMAGE = "g (float[B,3,H,5] x) => (float[?,?,?,?] y)"
SCALES = "<float[4] s = {{1, 1, {0}, {0}}}>"
POOL = "<kernel_shape = [2, 2], strides = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1>"

# The node tests are all of recent opsets and fixed sizes.
CHANGES_OF_MEANING = [
    (11, IMAGE + "{ y = Softmax <axis = 1> (x) }"),
    (7, IMAGE + "{ y = LogSoftmax (x) }"),
    (13, IMAGE + "{ y = Softmax <axis = 1> (x) }"),
    (12, IMAGE + "{ y = Hardmax <axis = -2> (x) }"),
    (7, IMAGE + '{ y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]> (x) }'),
    (9, IMAGE + SCALES.format(3) + "{ y = Upsample (x, s) }"),
    (10, IMAGE + SCALES.format(1.5) + '{ y = Resize <mode = "linear"> (x, s) }'),
    (13, IMAGE + SCALES.format(2) + '{ y = Resize <mode = "linear"> (x, "", s) }'),
    (19, IMAGE + SCALES.format(2) + '{ y = Resize (x, "", s) }'),
    (22, IMAGE + "{ y = MaxPool " + POOL + " (x) }"),
    (22, IMAGE + "{ y = AveragePool " + POOL + " (x) }"),
    (9, IMAGE + "{ y = Pad <pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 2.0> (x) }"),
    (7, IMAGE + "{ y = Clip <min = -1.0> (x) }"),
    (9, IMAGE + "{ y = Slice <starts = [1], ends = [-1], axes = [2]> (x) }"),
    (11, IMAGE + "{ y = ReduceMean <axes = [-1, 1]> (x) }"),
    (18, IMAGE + "{ a, y = Split <axis = 3, num_outputs = 2> (x) }"),
    (11, IMAGE + "{ a, b, y = Split <axis = -3> (x) }"),
    (13, IMAGE + "<int64[2] i = {-1, 0}> { y = Gather <axis = -2> (x, i) }"),
    (14, IMAGE + "{ t = Transpose (x) s = Shape (t) y = Reshape <allowzero = 1> (x, s) }"),
]


@pytest.mark.parametrize(("own", "graph"), CHANGES_OF_MEANING)
def test_a_change_of_meaning(own, graph, saved, daemon, tmp_path):
    source = saved(graph, opset=own)
    for opset in (9, 10, 11, 12, 13, 18, 22):
        fit(source, tmp_path / "out.onnx", daemon, opset=opset).assert_same_at(*({"B": 2, "H": h} for h in (3, 4, 8)))


def test_a_resize_of_opset_10_rounds_up_where_it_shrinks(saved, daemon, tmp_path):
    source = saved(IMAGE + SCALES.format(0.6) + "{ y = Resize (x, s) }", opset=10)
    fit(source, tmp_path / "out.onnx", daemon, opset=13).assert_same_at({"B": 1, "H": 7})


def test_an_empty_tensor_keeps_its_shape_without_allowzero(saved, daemon, tmp_path):
    source = saved("g (float[A,B] x, int64[2] s) => (float[?,?] y) { y = Reshape <allowzero = 1> (x, s) }", opset=14)
    fit(source, tmp_path / "out.onnx", daemon, opset=11).assert_same([[np.zeros((3, 0), np.float32), np.array([0, 7])]])


@pytest.mark.parametrize(
    ("graph", "options", "inputs"),
    [
        (
            "g (int64[N] x, float[N] w) => (int64[?] y) { y = Pow (x, w) }",
            {"opset": 11},
            [np.array([4097, 3]), np.float32([2, 20])],
        ),
        (
            "g (float[N,M] x) => (float[?,?] y) <int64[4] p = {0, -4, 0, 3}> { y = Pad (x, p) }",
            {"forbid": ["Pad"]},
            [np.ones((2, 3), np.float32)],
        ),
        (
            "g (float[N,M] x) => (float[?,?] y) { y = ReduceMean <axes = [1]> (x) }",
            {"forbid": ["ReduceMean"]},
            [np.ones((2, 0), np.float32)],
        ),
        (
            "g (int8[N,M] x) => (int8[?,?] y, int8[?,?] z) { y = ReduceMax <axes = [1]> (x) z = ReduceMin (x) }",
            {"opset": 11},
            [np.ones((2, 0), np.int8)],
        ),
    ],
)
def test_extreme_inputs(graph, options, inputs, saved, daemon, tmp_path):
    fit(saved(graph, opset=13), tmp_path / "out.onnx", daemon, **options).assert_same([inputs])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = GroupNormalization <num_groups = 2> (x, s, s)", "or has deprecated it"),
        ("y = Slice (x, zero, most, zero, most)", "would overflow"),
    ],
)
def test_what_cannot_be_followed_is_refused(node, message, saved, daemon, tmp_path):
    constants = "<int64[1] zero = {0}, int64[1] most = {9223372036854775807}>"
    source = saved("g (float[N,4,M] x, float[2] s) => (float[?,?,?] y) " + constants + "{" + node + "}", opset=18)
    assert message in daemon.post("convert", source, tmp_path / "out.onnx", opset=9)


def test_subgraphs_change_too(saved, daemon, tmp_path):
    branches = "then_branch = t () => (a) { a = Softmax <axis = 0> (x) }, else_branch = e () => (b) { b = Gelu (x) }"
    source = saved("g (float[B,4] x, bool c) => (float[B,4] y) { y = If <" + branches + "> (c) }", opset=20)
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    converted = fit(source, tmp_path / "out.onnx", daemon, opset=11)
    converted.assert_same([[x, np.array(True)], [x, np.array(False)]])
    assert converted.model.ir_version == 6


def test_one_report_has_all_that_cannot_be_written(saved, daemon, tmp_path):
    nodes = "[cut] a = Det (x) b, c = TopK <largest = 0> (x, k) y = Add (a, b)"
    source = saved("g (float[3,3] x) => (float[3,2] y) <int64[1] k = {2}> { " + nodes + " }", opset=18)
    error = daemon.post("convert", source, tmp_path / "out.onnx", opset=10)
    assert 'cannot write Det at opset 10 (1 node)\n  at node "cut" (Det)' in error
    assert "TopK takes largest only from opset 11" in error
    assert error.count("try: --opset 11") == 2
    assert not (tmp_path / "out.onnx").exists()
