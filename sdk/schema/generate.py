"""Write the tables from the installed onnx, onnxruntime and torch: names, numbers and types only.

onnx.go and torch.go describe the lines.
"""

import importlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime.capi import _pybind_state as runtime

DOMAINS = ("", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")
OPEN_ENDED = 2**31 - 1

NAMESPACES = ("aten", "prims", "quantized", "quantized_decomposed", "torchvision", "onnx", "onnx_symbolic")
# Importing these registers their operators.
LIBRARIES = ("torch._prims", "torch.ao.quantization.fx._decomposed", "torch.onnx.ops", "torchvision")
LEFT_OUT = "backward|::_test_|::get_gradients"
# The dispatcher lacks these, but a graph reads sizes and numbers out of tensors with them.
TENSOR_READERS = {
    f"aten::{name}"
    for name in [
        "Bool.Tensor",
        "Float.Tensor",
        "FloatImplicit",
        "Int.Tensor",
        "IntImplicit",
        "ScalarImplicit",
        "size",
        "sym_size",
        "sym_stride",
    ]
}
# These give each element as it is or converted, though PyTorch does not tag them as pointwise.
COPIES = ("_to_copy", "alias", "contiguous", "detach", "dropout", "to")


def join(separator: str, parts: Iterable[object]) -> str:
    texts = [str(part) for part in parts]
    if any(separator in text or "\n" in text for text in texts):
        raise ValueError(f"cannot separate {texts} with {separator!r}")
    return separator.join(texts)


def type_set(types: Iterable[str], pattern: str) -> int:
    """Return the dtype.Set of the element types that the pattern's group captures."""
    matches = (re.fullmatch(pattern, t) for t in types)
    return sum({1 << onnx.TensorProto.DataType.Value(m[1].upper()) for m in matches if m})


def param(p: Any, type_var: str, homogeneous: bool) -> str:
    flags = {
        "o": p.option.name == "Optional",
        "v": p.option.name == "Variadic",
        "h": p.option.name == "Variadic" and not homogeneous,
        "x": any(re.search("optional|map|sparse", t) for t in p.types),
    }
    sets = (type_set(p.types, pattern) for pattern in (r"tensor\((\w+)\)", r"seq\(tensor\((\w+)\)\)"))
    return join("|", [p.name, type_var, "".join(f for f, on in flags.items() if on), *(f"{s:x}" for s in sets)])


def params(formals: list[Any], runtime_only: bool) -> str:
    if runtime_only:
        return join(";", (param(p, p.typeStr, p.isHomogeneous) for p in formals))
    return join(";", (param(p, p.type_str, p.is_homogeneous) for p in formals))


def attribute(a: Any) -> str:
    fields = [a.name, a.type.name, "r" if a.required else ""]
    default = onnx.AttributeProto.FromString(a._default_value)
    if default.type:
        if default.type != int(a.type):
            raise ValueError(f"the default of {a.name} is not of its type")
        value = onnx.helper.get_attribute_value(default)
        values = value if isinstance(value, list) else [value]
        fields.append(join(",", (v.decode() if isinstance(v, bytes) else v for v in values)))
    return join("|", fields)


def serves(kernel: Any, since: int) -> bool:
    """ONNX Runtime does not stretch an open-ended kernel over versions of the operator that came after it."""
    first, last = kernel.version_range
    return bool(first == since or first < since <= last < OPEN_ENDED)


def kernel_types(kernels: list[Any], type_vars: dict[str, str]) -> str:
    """List what the kernels accept for each type variable that all of them constrain."""
    accepted = []
    for kernel in kernels:
        # A kernel names a constraint after either a type variable or an input or output.
        named = kernel.type_constraints.items()
        accepted.append({name if name in type_vars.values() else type_vars[name]: types for name, types in named})
    fields = []
    for var in sorted(set(type_vars.values())):
        if accepted and all(var in a for a in accepted):
            elements = type_set((t for a in accepted for t in a[var]), r"(?:seq\(|optional\()*tensor\((\w+)\)+")
            if elements:
                fields.append(f"{var}|{elements:x}")
    return join(";", fields)


def onnx_line(s: Any, runtime_only: bool, kernels: list[Any]) -> str:
    head = [s.domain or "ai.onnx", s.name, f"{s.since_version:03}"]
    if s.deprecated:
        return join("\t", [*head, "d"])
    kernels = [k for k in kernels if serves(k, s.since_version)]
    type_vars = {p.name: p.typeStr if runtime_only else p.type_str for p in [*s.inputs, *s.outputs]}
    fields = [
        "r" * runtime_only + "k" * bool(kernels),
        join(",", [s.min_input, s.max_input, s.min_output, s.max_output]),
        params(s.inputs, runtime_only),
        params(s.outputs, runtime_only),
        join(";", (attribute(a) for _, a in sorted(s.attributes.items()))),
        kernel_types(kernels, type_vars),
    ]
    return join("\t", [*head, *fields])


def onnx_lines() -> Iterator[str]:
    kernels = defaultdict(list)
    for k in runtime.get_all_opkernel_def():
        if k.provider == "CPUExecutionProvider":
            kernels[k.domain, k.op_name].append(k)
    first_standard: dict[tuple[str, str], int] = defaultdict(lambda: OPEN_ENDED)
    for s in onnx.defs.get_all_schemas_with_history():
        key = s.domain, s.name
        first_standard[key] = min(first_standard[key], s.since_version)
        if s.domain in DOMAINS:
            yield onnx_line(s, False, kernels[key])
    for s in runtime.get_all_operator_schema():
        key = s.domain, s.name
        if s.domain in DOMAINS and s.since_version < first_standard[key]:
            yield onnx_line(s, True, kernels[key])


def dispatched(s: Any) -> bool:
    try:
        torch._C._dispatch_find_schema_or_throw(s.name, s.overload_name)
    except RuntimeError:
        return False
    return True


def torch_lines() -> Iterator[str]:
    for library in LIBRARIES:
        importlib.import_module(library)
    # Python also registers kernels under TorchScript's names. Those of tensors, such as sym_numel, occur in graphs.
    named = set(torch._C._dispatch_get_all_op_names()) | TENSOR_READERS
    for s in torch._C._jit_get_all_schemas():
        text = str(s)
        name = text.partition("(")[0]
        if name.partition("::")[0] not in NAMESPACES or name not in named or re.search(LEFT_OUT, name):
            continue
        if dispatched(s) or re.match(r"[^(]*\(Tensor[ (]", text):
            yield text


def pointwise_lines() -> Iterator[str]:
    for line in torch_lines():
        full_name = line.partition("(")[0]
        namespace, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        if namespace == "aten" and "!" not in line:
            tags = getattr(getattr(torch.ops.aten, name), overload or "default").tags
            if torch.Tag.pointwise in tags or name in COPIES:
                yield full_name


def write(name: str, source: str, lines: Iterable[str]) -> None:
    # The mark sorts before every name, so the whole file is in order.
    mark = f"// Code generated by generate.py from {source}. DO NOT EDIT."
    Path(__file__).with_name(name).write_text("\n".join([mark, *sorted(set(lines))]) + "\n")


if __name__ == "__main__":
    write("onnx.txt", f"onnx {onnx.__version__} and onnxruntime {onnxruntime.__version__}", onnx_lines())
    for table, lines in (("torch.txt", torch_lines()), ("pointwise.txt", pointwise_lines())):
        write(table, f"torch {torch.__version__.partition('+')[0]}", lines)
