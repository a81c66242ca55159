"""MoE and QMoE, which the target onnxruntime-cuda takes. They are run on ONNX Runtime's CPU kernels."""

from collections import Counter

import pytest
import torch
from torch.export import Dim

from oracle import binary
from oracle.assertions import assert_exports
from oracle.compare import compare, relative_error
from oracle.models.captures import captured
from oracle.runtime import Session, validate
from oracle.store import load_runs

CUDA = ("--target", "onnxruntime-cuda")


def exported(name, path, *flags):
    binary.export(captured(name), path, 18, flags)
    return Counter(node.op_type for node in validate(path, 18).graph.node), Session(path)


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss", "qwen2_moe"])
def test_each_layer_is_one_node(tmp_path, name):
    ops, session = exported(name, tmp_path / "model.onnx", *CUDA)
    assert ops["MoE"] == 2 and not ops["TopK"]
    for run in load_runs(captured(name)):
        compare(session.run(run.inputs), run.outputs)


def test_the_cpu_target_keeps_the_routed_form(tmp_path):
    ops, session = exported("mixtral", tmp_path / "model.onnx", "--target", "onnxruntime", "--weights", "int8")
    assert not ops["MoE"] and not ops["QMoE"] and ops["MatMulNBits"] > 2 * 2 * 4
    run = min(load_runs(captured("mixtral")), key=lambda run: run.inputs[0].size)
    assert relative_error(session.run(run.inputs)[0], run.outputs[0]) < 0.1


@pytest.mark.parametrize("name", ["gpt_oss", "qwen2_moe"])
def test_whole_models_with_quantized_experts(tmp_path, name):
    ops, session = exported(name, tmp_path / "model.onnx", *CUDA, "--weights", "int8")
    run = load_runs(captured(name))[0]
    assert ops["QMoE"] == 2 and relative_error(session.run(run.inputs)[0], run.outputs[0]) < 0.1


def block(family="Qwen3Moe", inner=32, **options):
    import transformers

    config = getattr(transformers, f"{family}Config")(hidden_size=64, moe_intermediate_size=inner, **options)
    config._experts_implementation = "grouped_mm"
    module = getattr(getattr(transformers.models, config.model_type), f"modeling_{config.model_type}")
    layer = getattr(module, f"{family}SparseMoeBlock")(config).eval()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return layer


@pytest.mark.parametrize(
    ("count", "k", "dtype", "dynamic"),
    [
        (130, 8, torch.float32, True),
        (4, 1, torch.float32, True),
        (2, 2, torch.float32, False),
        (4, 2, torch.float16, True),
    ],
)
def test_sizes_and_types(count, k, dtype, dynamic):
    layer = block(num_experts=count, num_experts_per_tok=k, norm_topk_prob=k == 8).to(dtype)
    first, *others = ((torch.randn(1, length, 64, dtype=dtype),) for length in (5, 1, 9))
    sizes = {"dynamic_shapes": [{1: Dim.DYNAMIC}], "other_inputs": others} if dynamic else {}
    (model,) = assert_exports(layer, first, opsets=(18,), flags=CUDA, **sizes).values()
    assert [node.op_type for node in model.graph.node if node.domain] == ["MoE"]


@pytest.mark.parametrize(("weights", "limit"), [("int8", 0.03), ("int4", 0.25)])
@pytest.mark.parametrize(("inner", "normalized"), [(32, True), (32, False), (24, True)])
def test_quantized_experts(tmp_path, weights, limit, inner, normalized):
    layer, x = (
        block(inner=inner, num_experts=4, num_experts_per_tok=2, norm_topk_prob=normalized),
        torch.randn(1, 9, 64),
    )
    layer.gate.weight.data /= 8  # The best two then have far less than all the shares.
    torch.export.save(torch.export.export(layer, (x,), dynamic_shapes=[{1: Dim.DYNAMIC}]), tmp_path / "model.pt2")
    binary.export(tmp_path / "model.pt2", tmp_path / "model.onnx", 18, [*CUDA, "--weights", weights])
    assert "QMoE" in [node.op_type for node in validate(tmp_path / "model.onnx", 18).graph.node]
    assert relative_error(Session(tmp_path / "model.onnx").run([x.numpy()])[0], layer(x).detach().numpy()) < limit
