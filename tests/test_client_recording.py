"""With fixed sizes the client records one eager run, unless that would not show what the model does."""

import collections
import ctypes
import dataclasses
import functools
import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn, randn

from oracle import random_programs
from oracle.compare import compare
from oracle.models.builders import build
from oracle.models.catalog import FURTHER, NAMED
from oracle.models.comparison import same_model_outputs
from oracle.runtime import Session, validate
from oracle.store import Run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class SteppedAside(BaseException):
    """The client went on to another way of capturing."""


@pytest.fixture
def record(client, tmp_path, monkeypatch):
    """Exports a model by recording only."""

    def step_aside(*_, **__):
        raise SteppedAside

    def export(model, *args, **options):
        with monkeypatch.context() as patch:
            patch.setattr("opdock._ways.exported", step_aside)
            patch.setattr("opdock._ways.traced", step_aside)
            return client.export(model, args, tmp_path / "recorded.onnx", **options)

    return export


def run(result, *inputs):
    return Session(result.path).run([x.numpy().copy() for x in inputs])


def eager(model, *inputs):
    with torch.no_grad():
        return [x.numpy() for x in torch.utils._pytree.tree_leaves(model(*inputs))]


def names(path):
    graph = onnx.load(path).graph
    weights = [weight for weight in graph.initializer if not weight.name.startswith("constant")]
    return [[part.name for part in parts] for parts in (graph.input, graph.output, graph.node, weights)]


Pair = collections.namedtuple("Pair", ["First", "second"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Held:
    value: torch.Tensor


torch.export.register_dataclass(Held, serialized_type_name="tests.Held")


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.layer, self.activation, self.table = nn.Linear(4, 4), activation, randn(4)
        self.register_buffer("scale", randn(4), persistent=False)

    def forward(self, x):
        return self.activation(self.layer(x) * self.scale + self.table)


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        shared = nn.Tanh()
        self.blocks = nn.ModuleList([Block(shared), Block(shared)])
        self.blocks[1].layer.bias = self.blocks[0].layer.bias

    def forward(self, Image, pair, *more, **extra):
        y = self.blocks[1](self.blocks[0](Image + pair.First)) + torch.tensor([1.0, 2, 3, 4])
        pair.second.add_(more[0].value)
        return y, None, {"a.b": [y * extra["z"]["k-1"], 3]}, Pair(y + 1, 0.5), Held(y.sum())


def test_the_names_are_those_of_a_program(client, record, tmp_path):
    model, kwargs = Named(), {"z": {"k-1": randn(4)}}
    args = randn(2, 4), Pair(randn(4), randn(4)), Held(randn(4))
    recorded = record(model, *args, kwargs=kwargs, verify=True)
    exported = client.export(model, args, tmp_path / "m.onnx", kwargs=kwargs, dynamo=True)
    assert names(recorded.path) == names(exported.path)
    assert (recorded.inputs, recorded.outputs) == (exported.inputs, exported.outputs)


def test_without_dynamo_the_names_are_those_of_a_trace(client, record, tmp_path):
    def function(Image, pair):
        return {"y": [Image + pair.First]}, pair.second * 2

    args = randn(4), Pair(randn(4), randn(4))
    client.trace(function, args, tmp_path / "traced.onnx")
    traced = client.export(tmp_path / "traced.onnx", f=tmp_path / "m.onnx")
    assert names(record(function, *args, dynamo=False).path) == names(traced.path)


def through_a_view(x):
    flags = torch.zeros(2)
    flags[0] = x.sum()
    return x if flags.sum() > 0 else -x


def catches_the_error(x):
    try:
        return x * x.max().item()
    except Exception:
        return x


def written_by_c(x):
    y = torch.zeros(4)
    ctypes.memmove(y.data_ptr(), x.data_ptr(), 16)
    return y


def written_by_numpy(x):
    array = np.zeros(4, "f")
    first = x + torch.from_numpy(array)
    array += 1
    return first


def rebinds(x):
    y = x + 1
    y.data = x * 2
    return y


def packs(x):
    return nn.utils.rnn.pack_padded_sequence(x.view(2, 2), (x[:2] > 100) + 1).data


GENERATOR = random.Random(0)
DEPENDS_ON_THE_RUN = {
    "branch": lambda x: x if x.sum() > 0 else -x,
    "list": lambda x: x * x.tolist()[0],
    "numpy": lambda x: torch.from_numpy(x.numpy() + 1),
    "constructor": lambda x: torch.tensor([x[0], x[1]]),
    "equal": lambda x: x if torch.equal(x, x.abs()) else -x,
    "nonzero": lambda x: x * len(x.nonzero()),
    "mask": lambda x: x * len(x[x > 0]),
    "where": lambda x: x * len(torch.where(x > 0)[0]),
    "one_hot": lambda x: x * nn.functional.one_hot((x > 0).long()).shape[1],
    "split": lambda x: x * len(x.tensor_split((x > 0).sum())[0]),
    "index": lambda x: x[: (x > 0).sum()],
    "random tensor": lambda x: x * torch.rand(()).item(),
    "random number": lambda x: x * GENERATOR.random(),
    "cond": lambda x: torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,)),
} | {f.__name__: f for f in (through_a_view, catches_the_error, written_by_c, written_by_numpy, rebinds, packs)}


@pytest.mark.parametrize("function", DEPENDS_ON_THE_RUN.values(), ids=DEPENDS_ON_THE_RUN)
def test_it_steps_aside(record, function):
    with pytest.raises(SteppedAside):
        record(function, torch.tensor([1.0, -2, 3, 4]))


def test_control_flow_is_exported_after_it_steps_aside(client, tmp_path):
    function = DEPENDS_ON_THE_RUN["cond"]
    result = client.export(function, (torch.ones(4),), tmp_path / "m.onnx")
    assert run(result, -torch.ones(4))[0].tolist() == [-2] * 4


class Changing(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.weight, self.change = nn.Parameter(torch.ones(4)), change
        self.register_buffer("last", torch.ones(4))

    def forward(self, x):
        self.change(self, x)
        return x * self.weight


@pytest.mark.parametrize(
    "change",
    [
        lambda m, x: m.weight.data.mul_(2),
        lambda m, x: m.weight[:2].copy_(x[:2]),
        lambda m, x: torch.add(x, 1, out=m.last),
        lambda m, x: setattr(m.weight, "data", m.weight * 2),
        lambda m, x: setattr(m, "last", x + 1),
    ],
)
def test_it_steps_aside_before_a_weight_changes(record, change):
    model = Changing(change)
    with pytest.raises(SteppedAside):
        record(model, randn(4))
    assert model.weight.tolist() == model.last.tolist() == [1] * 4


def test_constants_may_be_read_and_written(record):
    scale, array = torch.tensor([3.0, 2.0]), np.arange(4, dtype="f")

    def function(x):
        made = torch.tensor([1.0, 2, 3, 4])
        first = x * made
        made[1:3] = x[:2]
        return first + made + torch.from_numpy(array), x * float(scale.sum()) + (scale * 2).tolist()[1]

    x = randn(4)
    compare(run(record(function, randn(4)), x), eager(function, x))


def test_a_cache_is_left_with_real_tensors(record):
    table = functools.cache(lambda n: torch.arange(n) * 2.0)
    x = randn(4)
    compare(run(record(lambda x: x + table(4), randn(4)), x), [(x + table(4)).numpy()])
    assert type(table(4)) is torch.Tensor and table(4).tolist() == [0, 2, 4, 6]


def test_layers_that_pytorch_takes_apart_stay_whole(record):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.encoder = nn.LSTM(4, 4), nn.TransformerEncoderLayer(4, 2, 8)

        def forward(self, x):
            return self.encoder(self.rnn(x)[0])

    model, x = Layers().eval(), randn(3, 2, 4)
    result = record(model, randn(3, 2, 4))
    assert {"LSTM", "LayerNormalization"} <= {node.op_type for node in validate(result.path, 18).graph.node}
    compare(run(result, x), eager(model, x))


def batches(quick, long):
    return [*range(quick), *(pytest.param(batch, marks=pytest.mark.conformance) for batch in range(quick, long))]


@pytest.mark.parametrize("batch", batches(1, 100))
def test_random_programs(client, record, batch):
    right = 0
    for seed in range(10 * batch, 10 * batch + 10):
        program = random_programs.generate(seed)
        others = [randn(shape) for shape in program.example]
        try:
            result = record(program.module, *random_programs.inputs(program.example), opset=(11, 18, 13)[seed % 3])
        except SteppedAside:  # It must be one of those that write to overlapping elements.
            with pytest.raises(client.OpdockError, match="several elements"):
                client.export(program.module, tuple(others), dynamo=True)
        else:
            compare(run(result, *others), eager(program.module, *others))
            right += 1
    assert right


@pytest.mark.conformance
# istft reads the elements of its window, so a recording gives way to torch.export there.
@pytest.mark.parametrize("name", [name for name in NAMED | FURTHER if name != "stft_front_end"])
def test_architectures(client, record, tmp_path, name):
    model = build(name)
    recorded = record(model.module, *model.inputs)
    others = [x.flip(0) * 0.9 if x.is_floating_point() else x.flip(0) for x in model.inputs]
    same_model_outputs(run(recorded, *others), Run([], eager(model.module, *others)))
    exported = client.export(model.module, model.inputs, tmp_path / "m.onnx", dynamo=True)
    # A traced file holds its small weights itself, and the host then keeps one of those that are equal.
    assert names(recorded.path)[:2] == names(exported.path)[:2]
    assert names(recorded.path)[2] == names(exported.path)[2] or name == "rwkv"  # its nodes come in another order
