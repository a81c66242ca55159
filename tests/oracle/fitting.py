"""Fits ONNX's node tests to an opset or to a target, and judges what comes of each."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx

from oracle.binary import Invalid
from oracle.compare import Tolerance, Wrong
from oracle.conversion import compare_nested, nodes_of
from oracle.daemon import Daemon
from oracle.node_cases import RunnableCase, decode, frozen
from oracle.runtime import Session, WouldNotRun, validate
from oracle.verify import REFUSED, RIGHT, Verdict

# That of onnx's own runner, with our allowance for sums that cancel.
TOLERANCE = Tolerance(1e-3, 1e-5)
RANDOM = ("bernoulli", "training_dropout")
EVERYDAY_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
# These cannot be fed from NumPy, which does not pack them.
PACKED_TYPES = ("int4", "uint4", "int2", "uint2", "float4_e2m1fn")
# The original does not run in ONNX Runtime either, so nothing can be told.
UNTOLD = "untold"


def is_everyday(case: RunnableCase) -> bool:
    """Tells whether a case is of the default domain, on tensors of float32, int64 and bool."""
    graph = case.model.graph
    standard = all(entry.domain in ("", "ai.onnx") for entry in case.model.opset_import)
    return standard and all(
        value.type.tensor_type.elem_type in EVERYDAY_TYPES for value in (*graph.input, *graph.output)
    )


def with_constant_lists(case: RunnableCase) -> RunnableCase:
    """Makes constants of the short lists after the first input, such as axes, as they are in real models."""

    def chosen(index: int, x: Any) -> bool:
        return x.dtype.name in PACKED_TYPES or index > 0 and x.ndim < 2 and x.size <= 8

    return case._replace(inputs=frozen(case.model, case.inputs, chosen))


def judge_all(
    cases: Iterable[RunnableCase], options_for: Callable[[RunnableCase], dict[str, Any]], folder: Path
) -> Iterator[tuple[str, Verdict]]:
    """Converts each case with the options that it is given, and yields its name and verdict."""
    source, output = folder / "in.onnx", folder / "out.onnx"
    with Daemon() as daemon:
        for case in cases:
            if any(word in case.name for word in RANDOM):
                continue
            onnx.save(case.model, source)
            options = options_for(case)
            if error := daemon.post("convert", source, output, **options):
                yield case.name, Verdict("fault" if "at fault" in error or "bug" in error else REFUSED, error)
                continue
            try:
                yield case.name, _judge(case, source, output, options)
            except (Invalid, Wrong, WouldNotRun) as failure:
                yield case.name, Verdict(type(failure).__name__, str(failure))


def _judge(case: RunnableCase, source: Path, output: Path, options: dict[str, Any]) -> Verdict:
    try:
        model = validate(output, options["opset"])
    except Invalid:
        try:
            onnx.checker.check_model(source, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return Verdict(UNTOLD, "the original is not valid")
        raise
    if left := {node.op_type for node in nodes_of(model.graph)} & set(options.get("forbid", ())):
        raise Invalid(f"the model still has {left}")
    inputs = decode(case.inputs, case.model.graph.input)
    try:
        got = Session(output).run_nested(inputs)
    except WouldNotRun:
        try:
            Session(source).run_nested(inputs)
        except WouldNotRun:
            return Verdict(UNTOLD, "neither model runs")
        raise
    want = decode(case.outputs, case.model.graph.output)
    tolerance = TOLERANCE if all(getattr(x, "itemsize", 4) > 2 for x in want) else None
    try:
        compare_nested(got, want, tolerance)
    except Wrong as wrong:  # Where ONNX Runtime departs from the standard, what it made of the original counts.
        with contextlib.suppress(WouldNotRun, Wrong):
            compare_nested(got, Session(source).run_nested(inputs), tolerance)
            return Verdict(RIGHT, "as ONNX Runtime runs the original")
        raise wrong
    return Verdict(RIGHT, "")
