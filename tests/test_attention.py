"""Attention is fused however it is spelled, and gives the same results, in padded rows and on an empty cache too."""

from collections import Counter

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from oracle.assertions import assert_exports, op_types
from oracle.conversion import fit

CONTRIB = ("--contrib",)
LOWEST = torch.finfo().min
HEADS, WIDTH = 4, 16
HIDDEN = HEADS * WIDTH
GQA, MHA = "GroupQueryAttention", "MultiHeadAttention"


def attribute(model, op, name):
    node = next(node for node in model.graph.node if node.op_type == op)
    return next((onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name), None)


def halves(x, angles):
    both, (u, v) = torch.cat([angles, angles], -1), x.chunk(2, -1)
    return x * both.cos() + torch.cat([-v, u], -1) * both.sin()


def two_sums(x, angles):
    u, v, cos, sin = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :], angles.cos(), angles.sin()
    return torch.cat([u * cos - v * sin, u * sin + v * cos], -1)


def neighbours(x, angles):
    (u, v), cos, sin = x.unflatten(-1, (-1, 2)).unbind(-1), angles.cos(), angles.sin()
    return torch.stack([u * cos - v * sin, v * cos + u * sin], -1).flatten(-2)


def partly(x, angles):
    return torch.cat([halves(x[..., :8], angles[..., :4]), x[..., 8:]], -1)


def unequal_halves(x, angles):
    both, (u, v) = torch.cat([angles, 2 * angles], -1), x.chunk(2, -1)
    return x * both.cos() + torch.cat([-v, u], -1) * both.sin()


def repeated(x):
    batch, heads, length, width = x.shape
    return x[:, :, None].expand(batch, heads, HEADS // heads, length, width).reshape(batch, HEADS, length, width)


def by_function(q, k, v, seen):
    return F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)


def by_adding(q, k, v, seen):
    return (q @ repeated(k).mT / 3 + torch.where(seen, 0.0, LOWEST)).softmax(-1) @ repeated(v)


def by_filling(q, k, v, seen):
    k, v = (x.repeat_interleave(HEADS // x.shape[1], 1) for x in (k, v))
    weights = ((q * 0.2) @ k.mT).masked_fill(~seen, -torch.inf).softmax(-1)
    return torch.where(weights.isnan(), 0.0, weights) @ v


def by_a_large_number(q, k, v, seen):
    return (q @ repeated(k).mT / 4).masked_fill(~seen, -1e30).softmax(-1) @ repeated(v)


def capped(q, k, v, seen):
    return ((q @ repeated(k).mT / 4).tanh() * 2 + torch.where(seen, 0.0, LOWEST)).softmax(-1) @ repeated(v)


def with_sinks(q, k, v, seen):
    sinks = torch.arange(float(HEADS)).reshape(1, HEADS, 1, 1).expand(q.shape[0], -1, q.shape[2], -1)
    scores = torch.cat([q @ repeated(k).mT / 4 + torch.where(seen, 0.0, LOWEST), sinks], -1)
    return (scores - scores.amax(-1, keepdim=True)).softmax(-1)[..., :-1] @ repeated(v)


def in_rank_3(q, k, v, seen):
    scores = q.flatten(0, 1).bmm(repeated(k).flatten(0, 1).mT).unflatten(0, (-1, HEADS))
    weights = (scores + torch.where(seen, 0.0, LOWEST)).flatten(0, 1).softmax(-1)
    return weights.bmm(repeated(v).flatten(0, 1)).unflatten(0, (-1, HEADS))


def by_tiling(q, k, v, seen):
    return by_function(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1), seen)


class Layer(nn.Module):
    """A decoder's attention. `ahead` is how many later keys a query sees."""

    def __init__(self, attend, rotate=halves, shared=2, window=0, ahead=0, own_positions=False, cached=True):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(HIDDEN, heads * WIDTH) for heads in (HEADS, shared, shared))
        self.attend, self.rotate, self.shared, self.window, self.ahead = attend, rotate, shared, window, ahead
        self.own_positions, self.cached = own_positions, cached

    def forward(self, x, mask, *past):
        q, k, v = (linear(x).unflatten(2, (-1, WIDTH)).transpose(1, 2) for linear in (self.q, self.k, self.v))
        first = past[0].shape[2] if past else 0
        queries, keys = torch.arange(x.shape[1]) + first, torch.arange(first + x.shape[1])
        positions = mask.cumsum(1)[:, queries] if self.own_positions else queries[None]
        angles = positions[:, None, :, None] * torch.linspace(0.1, 1, WIDTH // 2)
        q, k = self.rotate(q, angles), self.rotate(k, angles)
        if past:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        seen = (keys <= queries[:, None] + self.ahead) & mask.bool().index_select(1, keys)[:, None, None]
        if self.window:
            seen = seen & (keys > queries[:, None] - self.window)
        y = self.attend(q, k, v, seen).transpose(1, 2).flatten(2)
        return (y, k, v) if past else y

    def inputs(self, batch, new, past):
        """The first row is padded on the left, and the last on the right."""
        past *= self.cached
        mask = torch.ones(batch, past + new, dtype=torch.int64)
        mask[:1, : (past + new + 1) // 2] = mask[1:][-1:, -1:] = 0
        cache = [torch.randn(batch, self.shared, past, WIDTH) for _ in range(2 * self.cached)]
        return torch.randn(batch, new, HIDDEN), mask, *cache

    def runs(self):
        return [self.inputs(*sizes) for sizes in [(2, 3, 5), (3, 6, 0), (2, 1, 4), (1, 1, 0), (1, 5, 2), (2, 7, 2)]]

    def export(self, dtype=torch.float32, **options):
        first, *others = ([x.to(dtype) if x.is_floating_point() else x for x in run] for run in self.runs())
        rows, cache = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 2: Dim.DYNAMIC}
        shapes = (rows, rows, (cache, cache)) if self.cached else (rows, rows)
        return assert_exports(self.to(dtype), first, dynamic_shapes=shapes, other_inputs=others, **options)


@pytest.mark.parametrize(
    "attend, options",
    [
        (by_function, dict(window=3)),
        (by_function, dict(own_positions=True, rotate=neighbours, shared=1)),
        (by_adding, dict(rotate=two_sums)),
        (by_adding, dict(cached=False, own_positions=True)),
        (by_filling, dict(rotate=partly)),
        (by_filling, dict(cached=False, window=2)),
        (capped, dict(window=3)),
        (in_rank_3, {}),
    ],
)
def test_shared_heads(attend, options):
    layer = Layer(attend, **options)
    fused, folded, standard = layer.export(opsets=(18,), flags=CONTRIB)[18], *layer.export(opsets=(13, 23)).values()
    for model, op in ((fused, GQA), (standard, "Attention")):
        node = next(node for node in model.graph.node if node.op_type == op)
        assert not layer.cached or node.output[1:] == [output.name for output in model.graph.output[1:]]
        assert "Neg" not in op_types(model) and "Tanh" not in op_types(model)
    inside = layer.rotate is not partly and (layer.cached or not layer.own_positions)
    assert bool(attribute(fused, GQA, "do_rotary")) == inside
    assert op_types(standard).count("RotaryEmbedding") == 2
    dims = {value.name: value.type.tensor_type.shape.dim for value in folded.graph.value_info}
    products = [dims[node.output[0]] for node in folded.graph.node if node.op_type == "MatMul"]
    assert [each[1].dim_value for each in products[-2:]] == [layer.shared] * 2


def test_window_cap_and_packing_reach_the_node():
    model = Layer(capped, window=3).export(opsets=(18,), flags=CONTRIB)[18]
    assert (attribute(model, GQA, "local_window_size"), attribute(model, GQA, "softcap")) == (3, 2)
    assert next(node for node in model.graph.node if node.op_type == GQA).input[1:3] == ["", ""]


@pytest.mark.parametrize(
    "layer, op",
    [
        (lambda: Layer(with_sinks), GQA),
        (lambda: Layer(by_a_large_number), GQA),
        (lambda: Layer(by_function, rotate=unequal_halves), GQA),
        (lambda: Layer(by_function, shared=HEADS, own_positions=True), MHA),
        (lambda: Layer(by_adding, shared=HEADS, rotate=partly, cached=False), MHA),
        (lambda: Layer(by_tiling), MHA),
        (lambda: Layer(by_function, ahead=1), None),
    ],
)
def test_which_operator_is_taken(layer, op):
    model = layer().export(opsets=(18,), flags=CONTRIB)[18]
    assert {GQA, MHA} & set(op_types(model)) == {op} - {None}
    layer().export(opsets=(23,))


def test_float16():
    model = Layer(by_function, rotate=lambda x, _: x).export(torch.float16, opsets=(18,), flags=CONTRIB)[18]
    assert next(node for node in model.graph.node if node.op_type == GQA).input[3] == model.graph.input[2].name


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.own, self.cross = Layer(None, shared=HEADS), nn.MultiheadAttention(HIDDEN, HEADS)

    def forward(self, x, mask, memory):
        q, k, v = (f(x).unflatten(2, (-1, WIDTH)).transpose(1, 2) for f in (self.own.q, self.own.k, self.own.v))
        y = F.scaled_dot_product_attention(q, k, v, mask.bool()[:, None, None]).transpose(1, 2).flatten(2)
        memory = memory.transpose(0, 1)
        return y, self.cross(y.transpose(0, 1), memory, memory, need_weights=False)[0]


def test_an_encoder_and_a_cross_attention():
    def inputs(batch, length, other):
        mask = torch.rand(batch, length).round().long()
        mask[:1] = 0
        return torch.randn(batch, length, HIDDEN), mask, torch.randn(batch, other, HIDDEN)

    options = dict(
        dynamic_shapes=[{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * 3, other_inputs=[inputs(1, 1, 3), inputs(3, 9, 1)]
    )
    models = assert_exports(Encoder().eval(), inputs(2, 5, 4), opsets=(11, 23), flags=CONTRIB, **options)
    assert Counter(node.op_type for node in models[11].graph.node if node.domain) == {"Attention": 1, MHA: 1}
    assert op_types(models[23]).count("Attention") == 2 and not any(node.domain for node in models[23].graph.node)


def test_what_no_operator_computes_stays():
    def forms(q, k, keep):
        scores = [q @ (k + shift).mT for shift in range(6)]
        weights = scores[0].softmax(-1)
        return (
            (weights @ k, weights),
            scores[1].softmax(-2) @ k,
            scores[2].masked_fill(keep, -3.0).softmax(-1) @ k,
            (scores[3] + keep).tanh().softmax(-1) @ k,
            (scores[4] * -1).softmax(-1) @ k,
            scores[5].softmax(-1).masked_fill(keep, 0) @ k,
            (q[:, :, :1] @ k.mT + keep).softmax(-1) @ k,
            (q @ k[:, :, :1].mT).masked_fill(keep, LOWEST).softmax(-1) @ k,
        )

    inputs = torch.randn(2, 2, 3, 8), torch.randn(2, 2, 3, 8), torch.rand(3, 3) > 0.5
    for model in assert_exports(forms, inputs, opsets=(18, 23), flags=CONTRIB).values():
        assert op_types(model).count("Softmax") == 8


def test_a_selection_that_finds_nothing():
    def attend(x, keep):
        found = x.index_select(2, keep.nonzero()[:, 0])
        return (found @ x.mT).softmax(-1) @ x

    x = torch.randn(2, 2, 3, 8)
    assert_exports(attend, (x, torch.tensor([1, 0, 1])), other_inputs=[(x, torch.tensor([0, 0, 0]))], opsets=(23,))


def test_a_slice_of_a_stored_mask():
    stored = torch.ones(8, 8).tril()

    def attend(x):
        q, k, v = x.unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return (q @ k.mT).masked_fill(stored[: x.shape[1], : x.shape[1]] == 0, -torch.inf).softmax(-1) @ v

    options = dict(dynamic_shapes=[{1: Dim.DYNAMIC}], other_inputs=[[torch.randn(2, n, 48)] for n in (1, 7)])
    for model in assert_exports(attend, [torch.randn(2, 3, 48)], opsets=(18, 23), flags=CONTRIB, **options).values():
        assert "Softmax" not in op_types(model)


@pytest.mark.parametrize("second_half", [1, 2])
def test_stored_tables_turn_pairs_only_if_their_halves_are_equal(second_half):
    angles = torch.rand(40, WIDTH // 2)
    both = torch.cat([angles, second_half * angles], 1)
    cos, sin = both.cos(), both.sin()

    def rotate(x, _):
        u, v = x.chunk(2, -1)
        return x * cos[: x.shape[2]] + torch.cat([-v, u], -1) * sin[: x.shape[2]]

    layer = Layer(by_function, rotate=rotate, cached=False)
    for model in assert_exports(layer, layer.inputs(2, 9, 0), opsets=(18, 23), flags=CONTRIB).values():
        assert ("Neg" in op_types(model)) == (second_half != 1)


def test_integer_weights_get_a_product_of_their_own(client, tmp_path):
    inputs = torch.randn(2, 5, HIDDEN), torch.ones(2, 5), torch.randn(2, 4, HIDDEN)
    client.export(
        Encoder().eval(), inputs, tmp_path / "m.onnx", contrib=True, weights="int8", verify=True, tolerance=0.05
    )
    ops = op_types(onnx.load(tmp_path / "m.onnx"))
    assert ops.count(MHA) == 2 and "MatMul" not in ops


def test_a_row_of_the_lowest_number_is_the_mean():
    def attend(q, added):
        return F.scaled_dot_product_attention(q, q, q, added)

    added = torch.tensor([[LOWEST] * 3, [-torch.inf] * 3, [0, LOWEST, 1]])
    assert_exports(attend, (torch.randn(2, 2, 3, 8), added), opsets=(18, 23), flags=CONTRIB)


@pytest.mark.parametrize("rotate", [halves, two_sums, neighbours, partly])
def test_a_rotary_embedding_alone(rotate):
    def forms(x, angles):
        return rotate(x, angles), rotate(x.transpose(1, 2), angles[:, None])

    first, other = ((torch.randn(batch, 3, n, WIDTH), torch.randn(n, WIDTH // 2)) for batch, n in ((2, 5), (1, 1)))
    shapes = [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]
    ops = op_types(assert_exports(forms, first, dynamic_shapes=shapes, other_inputs=[other], opsets=(23,))[23])
    assert ops.count("RotaryEmbedding") == 2 and not {"Sub", "Neg"} & set(ops)


@pytest.mark.parametrize("dynamo", [True, False])
def test_the_files_of_other_exporters(dynamo, tmp_path, daemon):
    def attend(q, k, v, seen):
        return F.scaled_dot_product_attention(q, repeated(k), repeated(v), seen)

    layer, source = Layer(attend).eval(), tmp_path / "theirs.onnx"
    axes = {"x": {0: "B", 1: "S"}, "mask": {0: "B", 1: "T"}, "k": {0: "B", 2: "P"}, "v": {0: "B", 2: "P"}}
    x, mask, *cache = ({axis: Dim.DYNAMIC for axis in each} for each in axes.values())
    shapes = dict(dynamic_shapes=(x, mask, tuple(cache)), external_data=False) if dynamo else dict(dynamic_axes=axes)
    torch.onnx.export(layer, layer.runs()[0], source, input_names=list(axes), dynamo=dynamo, opset_version=18, **shapes)
    feeds = [[tensor.numpy() for tensor in run] for run in layer.runs()]
    for name, options, op in (("fused", dict(target="onnxruntime"), GQA), ("standard", dict(opset=23), "Attention")):
        converted = fit(source, tmp_path / f"{name}.onnx", daemon, **options)
        converted.assert_same(feeds)
        assert op in converted.ops() and "Neg" not in converted.ops()


@pytest.mark.parametrize(
    "layer", [lambda: Layer(with_sinks, own_positions=True), lambda: Layer(by_adding, cached=False)]
)
def test_what_was_fused_expands_again(layer, tmp_path, daemon):
    layer = layer()
    onnx.save(layer.export(opsets=(18,), flags=CONTRIB)[18], tmp_path / "fused.onnx")
    converted = fit(tmp_path / "fused.onnx", tmp_path / "standard.onnx", daemon, opset=17)
    converted.assert_same([tensor.numpy() for tensor in run] for run in layer.runs())
    assert GQA not in converted.ops()


def doubled(op, name):
    """Returns nodes from `name`0 to `name`40, between which the paths double at each node."""
    return " ".join(f"{name}{i + 1} = {op}({name}{i}, {name}{i})" for i in range(40))


@pytest.mark.parametrize("options", [dict(target="onnxruntime"), dict(opset=23), {}])
@pytest.mark.parametrize(
    "nodes",
    [
        f"m0 = Less(x, one) {doubled('And', 'm')} t = Where(m40, s, low)",
        f"c = Less(x, one) m0 = Where(c, zero, low) {doubled('Add', 'm')} t = Add(s, m40)",
        f"m0 = Cast<to = 7>(x) {doubled('Sub', 'm')} c = GreaterOrEqual(m40, m39) t = Where(c, s, low)",
        f"m0 = ReduceSum(s, last) {doubled('Sub', 'm')} t = Sub(s, m40)",
        f"m0 = ReduceMax(s, last) {doubled('Sub', 'm')} t = Sub(s, m40)",
    ],
    ids=["conditions", "biases", "indices", "row_sum", "row_maximum"],
)
def test_a_value_with_many_paths_to_it(nodes, options, saved, daemon, tmp_path):
    source = saved(
        f"""g (float[1,4,3,8] q, float[1,2,8,3] k, float[1,2,3,8] v, float[3] x) => (float[1,4,3,8] y)
        <float zero = {{0}}, float one = {{1}}, float low = {{-1e38}}, int64[1] last = {{3}},
        int64[4] heads = {{0, 0, 1, 1}}> {{
            keys = Gather<axis = 1>(k, heads) values = Gather<axis = 1>(v, heads)
            s = MatMul(q, keys) {nodes} p = Softmax(t) y = MatMul(p, values) }}""",
        opset=18,
    )
    feeds = [torch.randn(1, 4, 3, 8), torch.randn(1, 2, 8, 3), torch.randn(1, 2, 3, 8), torch.tensor([0.0, 2, 0])]
    fit(source, tmp_path / "out.onnx", daemon, **options).assert_same([[x.numpy() for x in feeds]])


def test_angles_with_many_paths_to_them():
    def rotate(x, angles):
        both, (u, v) = torch.cat([angles, angles], -1), x.chunk(2, -1)
        for _ in range(40):
            both = (both * both).cos()
        return x * both.cos() + torch.cat([-v, u], -1) * both.sin()

    models = assert_exports(rotate, [torch.randn(1, 2, 3, 8), torch.rand(3, 4)], opsets=(23,))
    assert "RotaryEmbedding" in op_types(models[23])
