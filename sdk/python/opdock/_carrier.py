"""Carries through a trace the custom calls that the tracer would refuse, or whose sizes it would fix.

It takes no nested lists, as `torch.onnx.ops` has, and keeps only the example's value of a size. So such a call goes
through an operator of ours, which is given the tensors and the sizes in one list and the other arguments as JSON.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock._operators import overload, schema_of
from opdock._private import pytree

NAME = "opdock::carrier"


def carried(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Makes a call through the carrier, or returns NotImplemented if it needs none or cannot take it."""
    schema = schema_of(function)
    if not schema or schema.name.startswith(("aten::", "quantized::")) or schema.is_mutable:
        return NotImplemented
    arguments = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    numbers = pytree.tree_leaves([arguments.get(x.name) for x in schema.arguments if not _takes_tensors(x)])
    needed = schema.name.startswith("onnx_symbolic::") or any(isinstance(x, torch.Tensor) for x in numbers)
    returns = [str(result.type) for result in schema.returns]
    if not needed or (set(returns) != {"Tensor"} and returns != ["List[Tensor]"]):
        return NotImplemented
    tensors: list[torch.Tensor] = []

    def spelled(x: torch.Tensor | torch.dtype) -> dict[str, Any]:
        if not isinstance(x, torch.Tensor):
            return {"dtype": str(x).removeprefix("torch.")}
        tensors.append(x)
        return {"tensor": len(tensors) - 1}

    call = json.dumps([f"{schema.name}.{schema.overload_name}", arguments], default=spelled)
    results = torch.ops.opdock.carrier(tensors, call)
    return results[0] if returns == ["Tensor"] else results if len(returns) == 1 else tuple(results)


def unpacked(tensors: Sequence[Any], call: str, as_number: Callable[[Any], Any]) -> tuple[Any, dict[str, Any]]:
    """Returns the operator and the arguments of a carried call."""

    def restored(x: Any, argument: Any) -> Any:
        if not isinstance(x, dict):
            return [restored(item, argument) for item in x] if isinstance(x, list) else x
        if "dtype" in x:
            return getattr(torch, x["dtype"])
        return tensors[x["tensor"]] if _takes_tensors(argument) else as_number(tensors[x["tensor"]])

    name, given = json.loads(call)
    op = overload(name)
    return op, {x.name: restored(given.get(x.name, x.default_value), x) for x in schema_of(op).arguments}


def _takes_tensors(argument: Any) -> bool:
    return "Tensor" in str(argument.type)


def _run(tensors: list[torch.Tensor], call: str) -> list[torch.Tensor]:
    op, arguments = unpacked(tensors, call, torch.Tensor.item)
    return list(pytree.tree_leaves(op(**arguments)))


_library = torch.library.Library("opdock", "FRAGMENT")
_library.define("carrier(Tensor[] tensors, str call) -> Tensor[]")
_library.impl("carrier", _run, "CompositeExplicitAutograd")
