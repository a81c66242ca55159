"""No rule goes untested."""

import re

import onnx
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from infer_contrib.cases import (
    ML,
)
from infer_contrib.test_aten import FALLBACKS
from infer_contrib.test_attention import ATTENTION, DECODING
from infer_contrib.test_classical import CLASSICAL, FROM_MAPS, TO_MAPS
from infer_contrib.test_layers import BLOCKED, LAYERS, QUANTIZED
from infer_contrib.test_specified import SPECIFIED
from oracle import binary


def test_every_rule_has_the_proof_that_the_operator_table_states():
    table = binary.run("ops", "--markdown").stdout
    proofs = dict(re.findall(r"^\| `(\S+)` \| contrib \| (.+) \|$", table, re.MULTILINE))
    rules = set(proofs)
    kernels = {qualified(k.domain, k.op_name) for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider"}
    runs = ATTENTION + DECODING + LAYERS + QUANTIZED + BLOCKED + CLASSICAL + FROM_MAPS + TO_MAPS
    ran = {qualified(case.domain, case.op) for case in runs}
    specified = {qualified(case.domain, case.op) for case in SPECIFIED + FALLBACKS}
    assert rules & kernels == ran == {op for op in rules if proofs[op] == "real runs"}
    assert rules - kernels <= specified
    assert {qualified(ML, s.name) for s in onnx.defs.get_all_schemas_with_history() if s.domain == ML} <= rules


def qualified(domain, op):
    return f"{domain}::{op}" if domain else op
