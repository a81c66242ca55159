"""In-place operators and writes through views, against eager PyTorch."""

import contextlib
import json
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

from oracle.assertions import UNCHECKED, assert_exports, assert_refused
from oracle.binary import run
from oracle.marks import slow

# Each takes a [4,6] tensor. Some give a view and some a copy, which only a write can tell apart.
ALIASES = {
    "rearranging": [
        lambda z: z.t(),
        lambda z: z.T,
        lambda z: z.mT[1],
        lambda z: z.view(2, 2, 6).permute(2, 0, 1)[1:3],
        lambda z: z.view(2, 2, 6).movedim(0, -1)[0],
        lambda z: z.swapaxes(0, 1)[2],
        lambda z: z.unflatten(1, (2, 3))[:, 1],
        lambda z: z[None].squeeze(0)[-1],
        lambda z: torch.atleast_3d(z)[1],
        lambda z: z.detach()[2],
        lambda z: z[1].expand(1, 6),
        lambda z: torch.broadcast_tensors(z[0] * 1, z)[1][2],
    ],
    "parts": [
        lambda z: z[1:, ::2],
        lambda z: z.narrow(1, -3, 2),
        lambda z: z.diagonal(1),
        lambda z: z.unbind(1)[4],
        lambda z: z.chunk(4, 1)[2],
        lambda z: z.split(4, -1)[1],
        lambda z: z.split([1, 2, 1])[1],
        lambda z: z.tensor_split(4, 1)[3],
        lambda z: z.tensor_split([1, -2], 1)[1],
        lambda z: z.hsplit(3)[1],
        lambda z: z.unfold(1, 2, 3),
        lambda z: z.as_strided((2, 2), (7, 2), 1),
    ],
    "views or copies": [
        lambda z: z.reshape(-1)[3:9],
        lambda z: z.t().reshape(-1),
        lambda z: z[:, :4].reshape(4, 2, 2),
        lambda z: z[:, :4].reshape(2, 8),
        lambda z: z[:, ::2].flatten(),
        lambda z: z[:, ::2].ravel(),
        lambda z: z.t().contiguous(),
        lambda z: z.contiguous(),
        lambda z: z.to(torch.float32),
        lambda z: z.to(torch.float32, copy=True),
        lambda z: z.double(),
        lambda z: z.type_as(z),
        lambda z: F.dropout(z, 0.5, training=False),
        lambda z: torch.einsum("ij->ji", z)[1],
        lambda z: torch.einsum("ii->i", z[:, :4]),
        lambda z: torch.einsum("ij->i", z),
    ],
}


@pytest.mark.parametrize("family", ALIASES)
def test_writes_pass_between_a_tensor_and_its_views(family):
    def program(x):
        results = []
        for alias in ALIASES[family]:
            z = x * 2
            view = alias(z)
            view.add_(10)
            results.append(z + 0)
            z.mul_(3)
            results.append(view + 0)
        return results

    assert_exports(program, [randn(4, 6)])


def test_writes_through_views_of_dynamic_sizes():
    def program(x):
        z = x * 2
        first = z[0]
        z[1:, -2:] += 1
        z.narrow(0, -2, 1).mul_(3)
        z.tensor_split(2)[1].sub_(5)
        z.t().diagonal().zero_()
        z.flatten()[::3].neg_()
        z[x > 1] = 9
        return z, first

    both = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    assert_exports(
        program, [randn(6, 8)], dynamic_shapes=both, other_inputs=[[randn(7, 9)], [randn(5, 11)]], flags=UNCHECKED
    )


def test_in_place_and_out_keep_the_type_of_the_target():
    def program(x, n):
        counts, flags, wide = n.clone(), n > 1, torch.empty(4, 6, dtype=torch.float64)
        counts += n.long()
        counts.clamp_(max=5).pow_(2)
        flags &= n < 3
        torch.add(x, x, alpha=2, out=wide)
        values, indices = torch.empty(4), torch.empty(4, dtype=torch.int64)
        torch.max(x, 1, out=(values, indices))
        z = torch.zeros(5, 6)
        torch.mul(x, 3, out=z[1:])
        return counts, flags, wide, values, indices, z, (x * 1).gt_(0), torch.ones(7, 3).fill_diagonal_(4, wrap=True)

    assert_exports(program, [randn(4, 6), torch.arange(5, dtype=torch.int32)])


def test_operators_that_change_only_sizes_are_views():
    def program(x):
        z = x * 2
        row = z[1]
        z.t_().unsqueeze_(0).add_(1)
        return z, row

    assert_exports(program, [randn(4, 6)])


@pytest.mark.parametrize("decompose", [False, True])
def test_written_inputs_are_extra_outputs(decompose):
    def program(cache, x, count):
        count += 1
        cache[:, 1:3] = x
        return cache.sum(1)

    def inputs(batch):
        return [randn(batch, 5), randn(batch, 2), torch.tensor(3)]

    rows = {0: Dim.DYNAMIC}
    models = assert_exports(
        program, inputs(3), dynamic_shapes=(rows, rows, None), other_inputs=[inputs(1), inputs(6)], decompose=decompose
    )
    assert [o.name for o in models[18].graph.output] == ["output", "cache_updated", "count_updated"]


def test_a_fresh_constant_may_be_written():
    assert_exports(lambda x: torch.tensor([1.0, 2.0]).add_(x), [randn(2)])


def test_writes_inside_regions_and_branches():
    def branch(x):
        z = x * 2
        z[0] = 1.0
        return z

    def program(x):
        z = x + 1
        with torch.no_grad():
            z[1].mul_(2)
            y = z - 1
        return y, z, torch.cond(x.sum() > 0, branch, lambda x: x * 3, (z,))

    assert_exports(program, [torch.ones(3, 2)], other_inputs=[[-torch.ones(3, 2)]])


@pytest.mark.parametrize("decompose", [False, True])
def test_a_written_buffer_is_refused(decompose):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(3))

        def forward(self, x):
            self.seen[0] += 1
            return x + self.seen

    assert_refused(Counter(), [randn(3)], match=r"(?s)writes to seen.*try: .*eval", decompose=decompose)


@pytest.mark.parametrize("alias", [lambda z: z.expand(2, 6), lambda z: z.unfold(0, 3, 1)])
def test_a_write_through_overlapping_elements_is_refused(alias):
    def program(x):
        view = alias(x * 2)
        view[0].add_(1)
        return view + 0

    assert_refused(program, [randn(6)], match="cannot follow a write")


@pytest.fixture(scope="module")
def undeclared():
    """Tells whether an operator has a lowering rule and no view rule, so that a write through it would be lost."""
    rules = json.loads(run("ops", "--json").stdout)["rules"]
    views = {rule["operator"] for rule in rules if rule["kind"] == "view"}
    lowered = {rule["operator"] for rule in rules if rule["kind"] not in ("view", "shape")}
    assert "aten::slice" in views

    def check(schema):
        names = {schema.name, f"{schema.name}.{schema.overload_name or 'default'}"}
        # lift_fresh takes a constant that each run makes anew.
        return bool(names & lowered) and not names & views and schema.name != "aten::lift_fresh"

    return check


def test_every_schema_that_marks_a_view_has_a_view_rule(undeclared):
    marked = [s for s in torch._C._jit_get_all_schemas() if s.arguments and str(s.arguments[0].type) == "Tensor"]
    marked = [s for s in marked if any(r.alias_info and not r.alias_info.is_write for r in s.returns)]
    assert len(marked) > 50
    assert not " ".join(s.name for s in marked if undeclared(s))


@pytest.mark.conformance
def test_every_operator_seen_to_alias_has_a_view_rule(undeclared):
    from torch.testing._internal.common_methods_invocations import op_db

    def storages(values):
        tensors = [t for t in torch.utils._pytree.tree_leaves(values) if torch.is_tensor(t)]
        return {t.untyped_storage().data_ptr() for t in tensors if t.layout == torch.strided and t.numel()}

    aliasing = set()

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            results = op(*args, **(kwargs or {}))
            if not op._schema.is_mutable and storages(results) & storages((args, kwargs)):
                aliasing.add(op)
            return results

    for info in op_db:
        if torch.float32 not in info.supported_dtypes("cpu"):
            continue
        for sample in list(info.sample_inputs("cpu", torch.float32))[:50]:
            # In inference mode composite operators arrive whole, as they do in a captured program.
            with torch.inference_mode(), Watch(), contextlib.suppress(Exception):
                info(sample.input, *sample.args, **sample.kwargs)
    assert torch.ops.aten.dropout.default in aliasing
    assert not " ".join(str(op) for op in aliasing if undeclared(op._schema))


def random_step(rng, tensors):
    """Takes a view or a copy of one of the tensors, writes to one, or reads one."""
    t = rng.choice(tensors)
    if t.dim() == 0:
        return tensors.append(t[None])
    axis, other = rng.randrange(t.dim()), rng.randrange(t.dim())
    size = t.shape[axis]
    start = rng.randrange(size)
    steps = [
        lambda: tensors.append(t.transpose(axis, other)),
        lambda: tensors.append(t.select(axis, start - size)),
        lambda: tensors.append(t.narrow(axis, start, size - start)),
        lambda: tensors.append(t[..., ::2]),
        lambda: tensors.append(t.unsqueeze(axis) if t.dim() < 4 else t.squeeze()),
        lambda: tensors.append(t.reshape(size, -1)),
        lambda: tensors.append(t.flatten(min(axis, other), max(axis, other))),
        lambda: tensors.append(t.contiguous()),
        lambda: tensors.append(t.diagonal(0, axis, other) if axis != other else t.detach()),
        lambda: tensors.extend(t.chunk(2, axis)),
        lambda: tensors.extend(t.unbind(axis)[:2]),
        lambda: tensors.append(t * 2),
        lambda: tensors.append(t.add_(start + 1)),
        lambda: t.neg_(),
        lambda: t.sub_(rng.choice(tensors).amax()),
        lambda: t.select(axis, start).fill_(size),
        lambda: t.copy_(t.flip(axis)),
        lambda: t.masked_fill_(t > 20, 7),
    ]
    return rng.choice(steps)()


@pytest.mark.parametrize("seed", [*range(6), *map(slow, range(6, 150))])
def test_random_programs(seed):
    def program(x, y):
        rng = random.Random(seed)
        tensors = [x * 1, y]
        for _ in range(50):
            random_step(rng, tensors)
        return rng.sample(tensors, len(tensors) // 2)

    assert_exports(program, [torch.arange(24.0).view(2, 3, 4), torch.arange(12.0).view(3, 4)])


@pytest.mark.parametrize("cuts", [3, [2, 4], [4, 2], [2, -2]])
def test_a_part_sees_the_writes_that_reach_it(cuts):
    def program(x):
        y = x.clone()
        parts = y.tensor_split(cuts, 1)
        rows = parts[0].unbind(0)
        parts[2].add_(1)
        rows[1].mul_(2)
        seen = parts[2] * 1
        y[:, 1:].neg_()
        rows[0].add_(rows[1])
        parts[2].sub_(parts[0].sum())
        return y, seen, *parts, *rows

    assert_exports(program, [randn(3, 6)])


@pytest.mark.parametrize(
    "cut",
    [
        lambda y: y.chunk(3, 1),
        lambda y: y.tensor_split(3, 1),
        lambda y: y.split([2, y.shape[1] - 5, 3], 1),
        lambda y: y.tensor_split([4, -4], 1),
    ],
    ids=["chunks", "sections", "sizes", "indices"],
)
def test_parts_of_a_dynamic_axis_see_the_writes_that_reach_them(cut):
    def program(x):
        y = x.clone()
        first, middle, last = cut(y)
        first.add_(1)
        last.mul_(first.amax())
        y.neg_()
        middle.sub_(last.amax())
        last.add_(2)
        return first, middle, last, y

    columns = ({1: Dim.DYNAMIC},)
    assert_exports(
        program, [randn(2, 12)], dynamic_shapes=columns, other_inputs=[[randn(2, 14)], [randn(2, 11)]], flags=UNCHECKED
    )


def test_writes_to_many_parts_of_a_dynamic_axis():
    def program(x):
        y = x.clone()
        for i, part in enumerate(y.tensor_split(130)):
            part.add_(i)
        return y

    rows = ({0: Dim.DYNAMIC},)
    assert_exports(
        program, [randn(400)], dynamic_shapes=rows, other_inputs=[[randn(523)]], opsets=(13, 18), flags=UNCHECKED
    )


def test_writes_to_each_of_many_parts_give_a_model_of_linear_size():
    count = 40

    def program(x):
        y = x.clone()
        parts = y.split(2, 1)
        for i in range(1, count):
            parts[i].add_(parts[i - 1])
        return y

    rows, other = ({0: Dim.DYNAMIC},), [[torch.randn(1, 2 * count)]]
    models = assert_exports(
        program, [torch.randn(3, 2 * count)], dynamic_shapes=rows, other_inputs=other, opsets=(9, 18)
    )
    assert all(len(model.graph.value_info) < 8 * count for model in models.values())


@pytest.mark.parametrize("count", [1, 2])
def test_the_strides_of_an_input_are_known_however_many_there_are(count):
    def program(*inputs):
        y = inputs[0].clone()
        y.contiguous(memory_format=torch.channels_last).add_(1)
        return y + inputs[-1]

    batch = (({0: Dim.DYNAMIC},) * count,)
    given, other = ([randn(size, 3, 4, 5) for _ in range(count)] for size in (2, 1))
    assert_exports(program, given, dynamic_shapes=batch, other_inputs=[other], opsets=(18,))
