"""Runs an exported model against PyTorch, and finds where they part."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from opdock import _private
from opdock._capture import Captured, Graph
from opdock._diagnostics import Diagnostic, VerificationError
from opdock._difference import allowed, difference, pairs
from opdock._example import Example
from opdock._formula import Formula, dims_of
from opdock._runtime import open_session
from opdock._snapshot import Snapshot
from opdock._survey import FrozenError, outcome, outside_guards

Reply = Mapping[str, Any]

# For one node of a quantized model whose result is floats, which do not tell their step.
_ONE_STEP_OF_FLOATS = 5e-2


def check_reply(reply: Reply, graph: Graph, example: Example) -> None:
    """Raises if the guards that the host's rules added exclude the example, or leave a dynamic axis one size."""
    if broken := _broken_guards(reply, graph.feeds(example)):
        raise outside_guards([f"the graph holds only where {guard}" for guard in broken])
    for position, axis in filter(example.must_be_dynamic, example.dynamic):
        dim = dims_of(reply["inputs"][graph.fed.index(position)]["type"])[axis or 0]
        fixing = [g for g in reply.get("guards", ()) if re.fullmatch(rf"{re.escape(dim)} (== \d+|<= 1)", g)]
        if fixing or dim.isdigit():
            raise FrozenError(example.frozen((position, axis), [f"the graph holds only where {g}" for g in fixing]))


def _broken_guards(reply: Reply, feeds: list[torch.Tensor]) -> list[str]:
    point: dict[str, int] = {}
    for port, tensor in zip(reply["inputs"], feeds, strict=False):
        point |= dict(zip(dims_of(port["type"]), tensor.shape, strict=False))
        if tensor.dim() == 0 and tensor.dtype == torch.int64:
            point.setdefault(port["name"], int(tensor))
    return [guard for guard in reply.get("guards", ()) if Formula(guard).fails(point)]


def check(
    captured: Captured,
    example: Example,
    state: Snapshot,
    reply: Reply,
    tolerance: float | None,
    probe: Callable[[], Reply],
) -> None:
    """Raises unless the model of `reply` gives PyTorch's results, on the example and at other sizes.

    `probe` exports it with every result as an output.
    """
    graph = captured.graph
    session, probe = functools.cache(open_session), functools.cache(probe)

    def compare(each: Example, wanted: list[Any]) -> None:
        summary = f"{reply['output']} does not give PyTorch's results"
        summary += "" if each is example else f" where {each.describe()}"
        with state, torch.no_grad():
            _check(graph, each, wanted[: -len(each.tensors) or None], reply, tolerance, probe, session, summary)

    others = (other for other in _others(captured, example, state) if _takes(reply, graph.feeds(other[0])))
    # The example may have another size than the one that `dims` fixed.
    first = None if _takes(reply, graph.feeds(example)) else next(others, None)
    each, wanted = first or (example, outcome(_eager, example, state))
    if isinstance(wanted, Exception):
        raise wanted
    compare(each, wanted)
    if "state" in reply and not isinstance(example.model, torch.export.ExportedProgram):
        with state, torch.no_grad():
            _check_next_call(graph, each, reply, tolerance, session(reply["output"]))
    for other in others:
        compare(*other)


def _others(captured: Captured, example: Example, state: Snapshot) -> Iterator[tuple[Example, list[Any]]]:
    """Yields the example at other sizes, with PyTorch's results. ONNX Runtime does not take every empty tensor."""
    space = captured.graph.space
    last: list[tuple[Example, list[Any]]] = []

    def runs(point: Mapping[str, int]) -> bool:
        for each in example.variants(space.sizes_at(point)):
            if not isinstance(results := outcome(_eager, each, state), Exception):
                last[:] = [(each, results)]
                return True
        return False

    if captured.points is None:
        points = space.probes(runs, lambda _: False)
    else:
        wanted = [p for p in captured.points if p != space.point_of(example) and 0 not in space.small(p).values()]
        points = filter(runs, wanted)
    for _ in points:
        yield last[0]


def _takes(reply: Reply, feeds: list[torch.Tensor]) -> bool:
    """Reports whether inputs have the dims that the model declares, and meet its guards."""
    sizes: dict[str, int] = {}
    for port, tensor in zip(reply["inputs"], feeds, strict=False):
        for dim, size in zip(dims_of(port["type"]), tensor.shape, strict=False):
            if size != (int(dim) if dim.isdigit() else sizes.setdefault(dim, size)):
                return False
    return not _broken_guards(reply, feeds)


def _check(
    graph: Graph,
    example: Example,
    wanted: list[Any],
    reply: Reply,
    tolerance: float | None,
    probe: Callable[[], Reply],
    session: Callable[[str], Any],
    summary: str,
) -> None:
    feeds = graph.feeds(example) + _initial_state(reply)
    got = _run(session(reply["output"]), feeds, summary)
    fixed = _fixed_dims(reply)
    problems = _problems(got, wanted, tolerance, fixed)
    if not problems:
        return
    # A sum that falls on the other side of a rounding tie moves a whole step, and later layers magnify that.
    # So a quantized model is right if each node is, given the inputs that it had in ONNX Runtime.
    by_steps = graph.quantized and tolerance is None
    results = _run(session(probe()["output"]), feeds, summary)
    diverged = _first_to_diverge(graph, example, probe().get("probes", []), results, tolerance, by_steps)
    if diverged is None:
        if by_steps and not _problems(got, [results[name] for name in got], None, fixed):
            return
        cause = "no node diverges: the captured graph is not what the model does, or joining nodes changed a result"
        raise VerificationError(Diagnostic(summary, [*problems, cause]))
    node, problem = diverged
    place = [f"{word} {node[key]}" for word, key in (("in", "module"), ("at", "source")) if key in node]
    first = ", ".join([f"the first node to diverge is {node['value']} ({node['operator']})", *place])
    error = VerificationError(Diagnostic(summary, [*problems, first, problem], operator=node["operator"]))
    error.node, error.operator = node["value"], node["operator"]
    error.module, error.source = node.get("module"), node.get("source")
    raise error


def _initial_state(reply: Reply) -> list[torch.Tensor]:
    if "state" not in reply:
        return []
    with np.load(reply["state_file"]) as arrays:
        return [torch.from_numpy(arrays[port["input"]]) for port in reply["state"]]


def _check_next_call(graph: Graph, example: Example, reply: Reply, tolerance: float | None, session: Any) -> None:
    """Raises unless a second run, on the state that the first gives, has the results of the model's second call."""
    summary, feeds = f"{reply['output']} does not give PyTorch's results in a second call", graph.feeds(example)
    first = _run(session, feeds + _initial_state(reply), summary)
    try:
        example.copy().call()
        wanted = example.copy().call()
    except Exception:  # A cache may be full.
        return
    got = _run(session, feeds + [first[port["output"]] for port in reply["state"]], summary)
    if problems := _problems(got, wanted, tolerance, _fixed_dims(reply)):
        raise VerificationError(Diagnostic(summary, problems))


def _fixed_dims(reply: Reply) -> dict[str, list[bool]]:
    return {port["name"]: [dim.isdigit() for dim in dims_of(port["type"])] for port in reply["outputs"]}


def _problems(
    got: Mapping[str, torch.Tensor], wanted: list[Any], tolerance: float | None, fixed: Mapping[str, list[bool]]
) -> list[str]:
    if len(got) < len(wanted):
        return [f"it has {len(got)} outputs where PyTorch gives {len(wanted)}"]
    problems = []
    for (name, output), want in zip(got.items(), wanted, strict=False):
        want = want.cpu() if isinstance(want, torch.Tensor) else torch.tensor(want, dtype=output.dtype)
        want = want.int_repr() if want.is_quantized else pairs(want)
        if problem := difference(_squeezed(output, want, fixed[name]), want, allowed(want, tolerance)):
            problems.append(f"output {name}: {problem}")
    return problems


def _squeezed(got: torch.Tensor, want: torch.Tensor, fixed: list[bool]) -> torch.Tensor:
    """A dynamic axis of size 1 may stay where PyTorch squeezes it."""
    spare = sum(size == 1 and not is_fixed for size, is_fixed in zip(got.shape, fixed, strict=False))
    alike = 0 < got.dim() - want.dim() <= spare and got.squeeze().shape == want.squeeze().shape
    return got.reshape(want.shape) if alike else got


def _first_to_diverge(
    graph: Graph,
    example: Example,
    probes: list[Reply],
    results: Mapping[str, torch.Tensor],
    tolerance: float | None,
    by_steps: bool,
) -> tuple[Reply, str] | None:
    positions = {probe["value"]: position for position, probe in enumerate(probes)}
    found: list[tuple[Reply, str]] = []

    def compare(name: str, tensor: torch.Tensor) -> None:
        if found or name not in positions:
            return
        position = positions.pop(name)
        got, want = results[probes[position]["output"]], (tensor.dequantize() if tensor.is_quantized else tensor).cpu()
        got = torch.view_as_complex(got) if want.is_complex() else got
        got = _squeezed(got, want, [False] * got.dim())
        if problem := difference(got, want, _one_step(tensor) if by_steps else allowed(want, tolerance)):
            # That node only rounds what the one before it computes.
            while probes[position]["operator"] == "quantized::requantize":
                position -= 1
            found.append((probes[position], problem))
        elif by_steps and difference(got, want, 0):
            if _has_one_scale(tensor):
                got = torch.quantize_per_tensor(got, tensor.q_scale(), tensor.q_zero_point(), tensor.dtype)
            tensor.copy_(got)

    graph.replay(example, compare)
    return found[0] if found else None


def _eager(example: Example) -> list[Any]:
    """Returns the results, and then the inputs that the model wrote to."""
    versions = [_private.get(x, "version") for x in example.tensors]
    results = example.call()
    given = zip(example.tensors, versions, strict=True)
    return results + [x for x, version in given if _private.get(x, "version") != version]


def _run(session: Any, tensors: list[torch.Tensor], summary: str) -> dict[str, torch.Tensor]:
    try:
        feeds = {port.name: pairs(x).cpu().numpy() for port, x in zip(session.get_inputs(), tensors, strict=True)}
        outputs = zip(session.get_outputs(), session.run(None, feeds), strict=True)
        return {port.name: torch.from_numpy(array) for port, array in outputs}
    except Exception as error:
        raise VerificationError(Diagnostic(summary, ["ONNX Runtime cannot run it", *str(error).splitlines()])) from None


def _has_one_scale(tensor: torch.Tensor) -> bool:
    return tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine


def _one_step(tensor: torch.Tensor) -> float:
    if _has_one_scale(tensor):
        return 1.01 * tensor.q_scale()
    if tensor.dtype in (torch.uint8, torch.int8, torch.int16):
        return 1
    return allowed(tensor.dequantize() if tensor.is_quantized else tensor, _ONE_STEP_OF_FLOATS)
