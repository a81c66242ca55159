"""The private modules, classes, functions and attributes of PyTorch that the client uses. Any release may remove one.

Each is looked up on first use, so one that is gone fails only the way of capturing that needs it, and by name.
"""

import pkgutil
from typing import Any

import torch

from opdock._diagnostics import Diagnostic, OpdockError

_PATHS = {
    "pytree": "torch.utils._pytree",
    "onnx_flags": "torch.onnx._internal.exporter._flags",
    "onnx_types": "torch.onnx.ops:_TORCH_DTYPE_TO_ONNX_DTYPE",
    "quantized_from_integers": "torch:_make_per_tensor_quantized_tensor",
    "Operator": "torch._ops:OpOverloadPacket",
    "Overload": "torch._ops:OpOverload",
    "CustomOperator": "torch._library.custom_ops:CustomOpDef",
    # For recording.
    "DispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "below_autograd": "torch._C:_AutoDispatchBelowADInplaceOrView",
    "wrapper": "torch:Tensor._make_wrapper_subclass",
    "no_torch_function": "torch._C:_disabled_torch_function_impl",
    "forbid_data_pointer": "torch._C:_set_throw_on_mutable_data_ptr",
    "storage_id": "torch._C:_storage_id",
    "call_of_module": "torch.nn:Module._call_impl",
    # For torch.export.
    "as_if_exporting": "torch._export.utils:_compiling_state_context",
    "export_tracing": "torch.export._trace",
    "make_fx_of_export": "torch.export._trace:make_fx",
    "size_settings": "torch.fx.experimental._config",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    "serialize": "torch._export.serde.serialize",
    "ArchiveWriter": "torch._C:PyTorchFileWriter",
    "without_dispatch_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "without_function_modes": "torch._C:DisableTorchFunction",
    # For tracing.
    "trace": "torch.jit._trace:trace",
    "TracerWarning": "torch.jit._trace:TracerWarning",
    "RecursiveScriptModule": "torch.jit._script:RecursiveScriptModule",
    "wrap_cpp_module": "torch.jit._recursive:wrap_cpp_module",
    "traced_value": "torch._C:_get_value_trace",
    "remove_dead_nodes": "torch._C:_jit_pass_dce",
    "takes_numbers_as_tensors": "torch._C:_should_allow_numbers_as_tensors",
    "core": "torch._C",
}
_ATTRIBUTES = {
    "schema": "_schema",
    "overload": "_opoverload",
    "version": "_version",
    "number_functions": "_SYM_OPS",
    "expression": "_expr",
    "is_exporting": "_is_onnx_exporting",
    "is_tracing": "_is_tracing",
    # Of a module.
    "modules": "_modules",
    "parameters": "_parameters",
    "buffers": "_buffers",
    "unsaved_buffers": "_non_persistent_buffers_set",
    # Of a program.
    "weights": "_state_dict",
    "constants": "_constants",
    "example": "_example_inputs",
    # Of a TorchScript module or object.
    "compiled": "_c",
    "type": "_type",
}


def __getattr__(name: str) -> Any:
    if name not in _PATHS:
        raise AttributeError(name)
    try:
        found = pkgutil.resolve_name(_PATHS[name])
    except (ImportError, AttributeError):
        raise _gone(_PATHS[name].replace(":", ".")) from None
    globals()[name] = found
    return found


def name_in(owner: Any, attribute: str) -> str:
    """Returns PyTorch's name for a private attribute of an object."""
    if not hasattr(owner, name := _ATTRIBUTES[attribute]):
        raise _gone(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
    return name


def get(owner: Any, attribute: str) -> Any:
    """Returns a private attribute of an object."""
    return getattr(owner, name_in(owner, attribute))


def _gone(name: str) -> OpdockError:
    summary = f"opdock needs {name}, which PyTorch {torch.__version__} does not have"
    return OpdockError(Diagnostic(summary, fix="a newer opdock, or an older PyTorch"))
