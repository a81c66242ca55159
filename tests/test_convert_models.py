"""`opdock convert` on whole models that other tools wrote, against runs of the originals."""

import pytest

from oracle.compare import compare_layout
from oracle.conversion import convert, fit, nodes_of, sizes_of
from oracle.foreign import NAMES, feeds_of, foreign_model
from oracle.marks import slow_except
from oracle.models.catalog import FURTHER
from oracle.models.comparison import MODEL_TOLERANCE
from oracle.published import IN_PACKAGES, ON_THE_HUB, published_model
from oracle.runtime import Session, WouldNotRun

SMALL = ("vit", "bert", "gpt2", "t5", "whisper", "wav2vec2", "mobilenet_v3_small")
QUICK = {name for name in NAMES if name.split("-")[0] in SMALL} | set(IN_PACKAGES)


def check(source, feeds, folder):
    converted = convert(source, folder / "open.onnx")
    converted.assert_same(feeds, MODEL_TOLERANCE)
    assert len(converted.ops()) <= len(list(nodes_of(converted.original.graph)))
    fixed = convert(source, folder / "fixed.onnx", sizes_of(source, feeds[0]))
    fixed.assert_same(feeds[:1], MODEL_TOLERANCE)
    return fixed


@pytest.mark.parametrize("name", slow_except(QUICK, NAMES))
def test_the_catalog(name, tmp_path):
    source = foreign_model(name)
    assert "Shape" not in check(source, feeds_of(source), tmp_path).ops()


def runs(source, inputs):
    try:
        return bool(Session(source).run_nested(inputs))
    except WouldNotRun:
        return False


@pytest.mark.conformance
@pytest.mark.parametrize("exporter", ["traced", "dynamo"])
@pytest.mark.parametrize("model", FURTHER)
def test_further_architectures(model, exporter, daemon, tmp_path):
    try:
        source = foreign_model(f"{model}-{exporter}")
    except (RuntimeError, TypeError) as error:  # the exporters' own, and a traced size passed for a bool
        pytest.skip(f"PyTorch cannot export it: {str(error).splitlines()[0]}")
    # The older exporter freezes some sizes.
    feeds = [inputs for inputs in feeds_of(source) if runs(source, inputs)]
    if not feeds:
        pytest.skip("ONNX Runtime cannot run what PyTorch wrote")
    check(source, feeds, tmp_path)
    for opset in (11, 13, 21):
        fit(source, tmp_path / "out.onnx", daemon, opset=opset).assert_same(feeds, MODEL_TOLERANCE)


@pytest.mark.parametrize("name", slow_except(QUICK, [*IN_PACKAGES, *ON_THE_HUB]))
def test_published_files(name, daemon, tmp_path):
    source, feeds = published_model(name)
    if name == "kokoro":  # see below
        fit(source, tmp_path / "out.onnx", daemon, forbid=["Gelu"]).assert_same(feeds, MODEL_TOLERANCE)
    else:
        check(source, feeds, tmp_path)


@pytest.mark.parametrize("name", slow_except(QUICK, [*NAMES, *IN_PACKAGES, *ON_THE_HUB]))
def test_other_opsets(name, daemon, tmp_path):
    source, feeds = (path := foreign_model(name), feeds_of(path)) if name in NAMES else published_model(name)
    for opset in (11, 13, 21):
        converted = fit(source, tmp_path / "out.onnx", daemon, opset=opset, forbid=["Gelu"] if name == "kokoro" else [])
        if name == "kokoro" and opset < 17:
            # Expanded operators round in another order, and it sums a pitch into a phase of hundreds of radians.
            compare_layout(Session(converted.path).run(feeds[0]), Session(source).run(feeds[0]))
        else:
            converted.assert_same(feeds, MODEL_TOLERANCE)
