"""Branches and loops in TorchScript, and Python code that looks at a size that depends on data."""

import onnx
import pytest
import torch
from torch import randn
from torch.jit._script import script

from oracle import binary
from oracle.compare import compare
from oracle.dims import check_dims
from oracle.runtime import Session, validate

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

ROWS = {"x": {0: "n"}}
POSITIVE, NEGATIVE = torch.tensor([[1.0, 2], [3, 4], [5, 6]]), -torch.tensor([[1.0, 2], [3, 4], [5, 6]])
OTHERS = [POSITIVE, NEGATIVE, torch.tensor([[0.5, -9]]), torch.arange(10.0).view(5, 2) - 3]


def assert_matches(path, function, inputs, opset=18):
    validate(path, opset)
    for x in inputs:
        want = [torch.as_tensor(y).numpy() for y in torch.utils._pytree.tree_leaves(function(x.clone()))]
        compare(Session(path).run([x.numpy()]), want)
    assert not check_dims(path, [[x.numpy()] for x in inputs]).wrong


def branches(x):
    if bool(x.sum() > 0):
        y, count = x[:, :1] + 1, x.size(0)
    else:
        y, count = torch.cat([x, x]), 7
    return y * count, y.size(0) + y.size(1) + x


def fails_on_nothing(x):
    chosen = x[x > 0]
    if chosen.numel() == 0:
        return torch.zeros(1)
    return chosen - chosen.max() + torch.tensor([1, x.size(0)]).sum()


def checks(x):
    if bool(x.abs().max() > 100):
        raise ValueError("too large")
    return x * 2


def grows(x):
    rows, total = torch.zeros(0, 2), 0
    chosen = x[x[:, 0] > 0]
    for i in range(chosen.size(0)):
        rows = torch.cat([rows, chosen[: i + 1] * i])
        total += i
    return rows + torch.arange(rows.size(0))[:, None] * total


def shrinks(x):
    y = x.flatten()
    for _ in range(x.size(0)):
        y = y[y > y.mean() - 2]
    return y * y.size(0)


def doubles(x):
    while bool(x.abs().sum() < 100):
        x = x * 2
    return x


def nested(x):
    total = torch.zeros(2)
    for i in range(1, len(x), 2):
        for j in range(2):
            if bool(x[i, j] > 4):
                break
            total = total + x[i] * j + x[i - 1]
    return total


def unrolled(x):
    parts = []
    for i in range(3):
        parts.append(x * i)
    return torch.stack(parts)


@pytest.mark.parametrize("function", [branches, fails_on_nothing, checks, grows, shrinks, doubles, nested, unrolled])
def test_scripted_control_flow(client, tmp_path, function):
    for example, opset in ((POSITIVE, 11), (NEGATIVE, 18)):
        client.export(script(function), (example,), tmp_path / "m.onnx", dynamic_axes=ROWS, opset=opset)
        assert_matches(tmp_path / "m.onnx", function, OTHERS, opset)


def appends(x):
    parts = [x]
    for i in range(x.size(0)):
        parts.append(x * i)
    return torch.stack(parts)


def changes_rank(x):
    return x if bool(x.sum() > 0) else x.flatten()


def passes_on(x):
    y = x + 1
    z = y if bool(x.sum() > 0) else y * 2
    z.add_(1)
    return y


def writes_outside(x):
    y = x + 1
    if bool(x.sum() > 0):
        y.add_(1)
    return y


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (appends, "a list or a dict that changes"),
        (changes_rank, "one type and rank"),
        (passes_on, "may have passed on"),
        (writes_outside, "writes to a tensor that comes from outside"),
    ],
)
def test_what_a_subgraph_cannot_hold_is_refused(client, tmp_path, function, cause):
    with pytest.raises(client.OpdockError, match=rf"(?s){cause}.*test_scripted_control.py|test_scripted.*{cause}"):
        client.export(script(function), (NEGATIVE,), tmp_path / "m.onnx", dynamic_axes=ROWS)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_subgraph(client, tmp_path):
    client.trace(script(doubles), (POSITIVE,), tmp_path / "traced.onnx")
    for change in (lambda body: body.output.pop(), lambda body: body.input[1].ClearField("type")):
        damaged = onnx.load(tmp_path / "traced.onnx")
        (loop,) = [node for node in damaged.graph.node if node.op_type == "Loop"]
        change(loop.attribute[-1].g)
        onnx.save(damaged, tmp_path / "damaged.onnx")
        with pytest.raises(binary.Refused, match="not a valid"):
            binary.export(tmp_path / "damaged.onnx", tmp_path / "m.onnx", 18)


def counts(x):
    chosen = x[x > 0]
    return chosen / len(chosen)


def looks_but_goes_on(x):
    chosen = x[x > 0]
    return chosen * (2 if chosen.numel() > 4 and not torch.jit.is_tracing() and x.dim() == 9 else 3)


def skips_nothing(x):
    chosen = x[x[:, 0] > 0]
    if chosen.size(0) > 0:
        chosen = chosen.reshape(chosen.size(0), -1) * 2
    return chosen


@pytest.mark.parametrize("function", [counts, looks_but_goes_on, skips_nothing])
def test_a_reading_that_makes_no_difference(client, tmp_path, function):
    client.export(function, (POSITIVE,), tmp_path / "m.onnx", dynamic_axes=ROWS, dynamo=False)
    assert_matches(tmp_path / "m.onnx", function, OTHERS)
    assert "len" not in globals()


def both(x):
    many, more = bool(x[x > 0].numel() > 50), bool(x[x > 1].numel() > 50)
    return x * 2 if many and more else x + 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x[x > 0].numel() > 50 else x,
        lambda x: x * 2 if len(x[x > 0]) > 50 else x,
        lambda x: x + x[x > 0].sum() if x[x > 0].numel() > 0 else x + 1,
        lambda x: sum(x[x > 0][i] for i in range(len(x[x > 0]))),
        both,
    ],
)
def test_a_reading_that_makes_one_is_refused(client, tmp_path, function):
    with pytest.raises(client.OpdockError, match=r"(?s)a size that depends on data.*test_scripted_control.py"):
        client.export(function, (POSITIVE,), tmp_path / "m.onnx", dynamo=False)


def test_sizes_that_are_computed_in_floats_stay_fixed(client, tmp_path):
    def function(x):
        side = torch._shape_as_tensor(x).max().float() * 1.5
        return x.new_ones(int(side.floor())) * x[x > 0].sum()

    result = client.export(function, (randn(4, 2),), tmp_path / "m.onnx", dynamo=False, verify=True)
    assert result.outputs == {"output": "f32[6]"}


def edits(x):
    items = [x, x + 1]
    items[0] = x * 5
    items += [x * 2]
    items.extend([x * 3, x * 4])
    items.insert(0, x + 7)
    items.reverse()
    del items[1]
    named = {"a{}".format(0): x, "a{}".format(1): items.pop()}  # noqa: UP032
    named["b"] = x * 9
    return torch.cat(items), named["a{}".format(0)] + named["b"]  # noqa: UP032


def test_lists_and_dicts_may_be_changed(client, tmp_path):
    result = client.export(script(edits), (POSITIVE,), tmp_path / "m.onnx")
    assert_matches(result.path, edits, [NEGATIVE])


def replaces_an_item(x):
    items = [x, x]
    if bool(x.sum() > 0):
        items[0] = x * 2
    return torch.cat(items)


def test_a_branch_may_not_change_an_outer_list(client, tmp_path):
    with pytest.raises(client.OpdockError, match="a list or a dict that changes"):
        client.export(script(replaces_an_item), (POSITIVE,), tmp_path / "m.onnx")
