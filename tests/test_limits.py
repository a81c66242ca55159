"""Past a limit a job is refused, and a small program with huge numbers in it stays cheap. Both under hard caps."""

import resource
import subprocess
import zipfile

import onnx
import pytest
import torch
from torch import nn

from oracle.binary import DEMO, opdock
from oracle.capture import Function
from oracle.inference import parse
from oracle.marks import slow_except

HUGE = 2**40


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
    resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20))


def capped(job, source, *flags):
    """Returns the job's refusal, or "" if it wrote a small model. The plugins inherit the caps."""
    output = source.with_name("out.onnx")
    done = subprocess.run(
        [opdock(), job, source, "-o", output, *flags],
        preexec_fn=cap,
        capture_output=True,
        text=True,
        check=False,
        timeout=60,
    )
    assert done.returncode in (0, 1), done.stderr[:2000]
    for sign in ("goroutine ", "internal error", "at fault", "shape rule", "file too large"):
        assert sign not in done.stderr, done.stderr[:2000]
    assert output.exists() == (done.returncode == 0)
    assert done.returncode or output.stat().st_size < 1 << 20
    return done.stderr if done.returncode else ""


def edited(path, old, new):
    with zipfile.ZipFile(DEMO) as demo, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out:
        for name in demo.namelist():
            out.writestr(name, demo.read(name).replace(old.encode(), new.encode(), name.endswith("model.json")))
    return path


@pytest.mark.parametrize(
    ("start", "repeated", "count", "cause"),
    [
        ('"nodes": [', "{},", 1_000_000, "more than 1000000 nodes"),
        ('"nodes": [', '{"inputs":[{"arg":{"as_graph":{"graph":{"nodes":[', 100_000, "nests too deeply"),
        ('"sizes": [', '{"as_int": 1},', 1_000_000, "more than 64 axes"),
        ('"expr_str": "', "Add(Integer(1), ", 1_000_000, "cannot be read"),
    ],
    ids=["nodes", "nesting", "rank", "expression"],
)
def test_a_program_past_a_limit(start, repeated, count, cause, tmp_path):
    assert cause in capped("export", edited(tmp_path / "m.pt2", start, start + repeated * count))


@pytest.mark.parametrize(
    ("entry", "size", "cause"), [("weight_0", 17 << 30, "16 GiB"), ("model.json", 2 << 30, "1 GiB")]
)
def test_an_archive_that_unpacks_past_a_limit(entry, size, cause, tmp_path):
    with zipfile.ZipFile(DEMO) as demo, zipfile.ZipFile(tmp_path / "m.pt2", "w", zipfile.ZIP_DEFLATED) as out:
        for name in demo.namelist():
            out.writestr(name, demo.read(name))
        out.writestr("demo/extra/room", bytes(size // 1000), zipfile.ZIP_STORED)  # so that the claim could be true
        claimed = next(info for info in out.infolist() if info.filename.endswith(entry))
        claimed.file_size, claimed.compress_size = size, size // 1000
    assert cause in capped("export", tmp_path / "m.pt2")


def graph_of(body, shape="B", head=""):
    return parse(f"g (float[{shape}] x) => (float[] y) {head} {{ {body} }}")


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"Holder") + field(5, field(1, b"body") + field(6, graph)))
    return graph


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (lambda: field(1, field(4, b"Relu")) * 2_000_001, "2000000"),
        (lambda: nested_graphs(70), "more than 64 deep"),
        (lambda: nested_graphs(5000), "nest"),
        (lambda: graph_of("y = Relu(x)", "1," * 100_000 + "1").graph.SerializeToString(), "limit of 64"),
    ],
    ids=["nodes", "nesting", "deep nesting", "rank"],
)
def test_a_model_past_a_limit(more, cause, tmp_path):
    empty = onnx.helper.make_model(onnx.GraphProto(), opset_imports=[onnx.helper.make_opsetid("", 18)])
    (tmp_path / "m.onnx").write_bytes(empty.SerializeToString() + field(7, more()))
    assert cause in capped("infer", tmp_path / "m.onnx")


def test_an_expression_that_doubles_becomes_a_name(tmp_path):
    steps = "".join(f"t{i} = Add(s{i}, one)  s{i + 1} = Mul(s{i}, t{i})  " for i in range(200))
    onnx.save(graph_of(f"s0 = Shape(x)  {steps} y = Expand(x, s200)", head="<int64 one = {1}>"), tmp_path / "m.onnx")
    assert not capped("infer", tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape(n)",
        "y = Tile(x, n)",
        "s = Shape(x)  t = Tile(s, n)  y = Cast<to=1>(t)",
        "t = Expand(one, n)  y = Cast<to=1>(t)",
        "t = Range(one, m, one)  y = Cast<to=1>(t)",
        "e = ConstantOfShape(n)  s = SplitToSequence(e)  y = SequenceAt(s, one)",
        f"y = Split<num_outputs={HUGE}>(x)",
        "s = ConstantOfShape<value=int64[1] {1}>(n)  y = Reshape(x, s)",
        "s = ConstantOfShape<value=int64[1] {1}>(n)  y = ConstantOfShape(s)",
        "s = ConstantOfShape<value=int64[1] {1}>(n)  y = Expand(x, s)",
        "s = ConstantOfShape<value=int64[1] {1}>(n)  y = Unsqueeze(x, s)",
    ],
)
def test_huge_numbers_in_a_model(body, tmp_path):
    onnx.save(
        graph_of(body, head=f"<int64[1] n = {{{HUGE}}}, int64 m = {{{HUGE}}}, int64 one = {{1}}>"), tmp_path / "m.onnx"
    )
    capped("infer", tmp_path / "m.onnx")


F = nn.functional
N = 2**28
HUGE_PROGRAMS = {
    "arange": lambda x: torch.arange(HUGE),
    "linspace": lambda x: torch.linspace(0, 1, HUGE),
    "logspace": lambda x: torch.logspace(0, 1, HUGE),
    "full": lambda x: torch.full((HUGE,), 2.0).sin(),
    "sum of full": lambda x: torch.full((HUGE,), 2.0).sum() + x,
    "sum of a constant": lambda x: torch.tensor([1.0, 2.0]).expand(HUGE // 4, 2).sum(0),
    "slice of arange": lambda x: torch.arange(HUGE)[5:9],
    "eye": lambda x: torch.eye(N),
    "tril": lambda x: torch.ones(N, N).tril(),
    "tril_indices": lambda x: torch.tril_indices(N, N),
    "hann_window": lambda x: torch.hann_window(HUGE),
    "repeat": lambda x: x.repeat(1, 1, HUGE),
    "repeat of a constant": lambda x: torch.tensor([1, 2]).repeat(HUGE),
    "repeat_interleave": lambda x: x.repeat_interleave(HUGE, 2),
    "doubling": lambda x: [t := torch.tensor([1.0, 2.0]), *[t := torch.cat([t, -t]) for _ in range(40)]][-1],
    "one_hot": lambda x: F.one_hot(x.long(), HUGE),
    "pad": lambda x: F.pad(x, (HUGE, 0)),
    "circular pad": lambda x: F.pad(x.expand(-1, -1, N), (N // 2, 0), "circular"),
    "flip": lambda x: x.expand(-1, -1, HUGE).flip(2),
    "roll": lambda x: x.expand(-1, -1, HUGE).roll(3, 2),
    "step": lambda x: x.expand(-1, -1, HUGE)[..., ::2],
    "cumsum": lambda x: x.expand(-1, -1, N).cumsum(2),
    "cumprod": lambda x: x.expand(-1, -1, N).cumprod(2),
    "unfold": lambda x: x.expand(-1, -1, N).unfold(2, N // 2, 1),
    "im2col": lambda x: F.unfold(x.expand(1, -1, 2**20, 2**20), 2**10),
    "as_strided": lambda x: x.as_strided((N, N), (0, 0)),
    "diagonal": lambda x: x.expand(-1, N, N).diagonal(0, 1, 2),
    "diag_embed": lambda x: x.expand(-1, -1, N).diag_embed(),
    "nearest": lambda x: F.interpolate(x.expand(-1, -1, 3), size=N),
    "linear": lambda x: F.interpolate(x.expand(-1, -1, 3), size=N, mode="linear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x.expand(1, 1, 3, 3), size=(N, 2), mode="bicubic", antialias=True),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool1d(x.expand(-1, -1, N + 1), N // 3),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool1d(x.expand(-1, -1, N + 1), N // 3),
    "avg_pool": lambda x: F.avg_pool1d(x.expand(-1, -1, N), 3, 2, 1, ceil_mode=True),
    "affine_grid": lambda x: F.affine_grid(x.expand(1, 2, 3), [1, 1, N, N], align_corners=False),
    "matrix_power": lambda x: torch.linalg.matrix_power(x, HUGE),
    "pow": lambda x: x.long() ** HUGE,
    "histc": lambda x: x.histc(N, 0, 1),
    "scatter by slice": lambda x: x.expand(-1, -1, HUGE).slice_scatter(x.expand(-1, -1, HUGE // 2), 2, step=2),
}


QUICK = ["arange", "sum of full", "repeat of a constant", "doubling", "tril"]


@pytest.mark.parametrize("name", slow_except(QUICK, HUGE_PROGRAMS))
def test_huge_numbers_in_a_program(name, tmp_path):
    """A constant past the folding limit stays the nodes that compute it."""
    torch.export.save(torch.export.export(Function(HUGE_PROGRAMS[name]), (torch.ones(1, 1, 1),)), tmp_path / "m.pt2")
    for opset in ("9", "18"):
        (tmp_path / "out.onnx").unlink(missing_ok=True)
        refusal = capped("export", tmp_path / "m.pt2", "--opset", opset)
        assert not (refusal and name in QUICK), refusal
