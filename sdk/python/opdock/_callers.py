"""Reads the source of the code that is being traced, to tell what it does with a number that it takes."""

import ast
import dis
import functools
import linecache
import re
from collections.abc import Iterable
from types import FrameType

# PyTorch takes the batch of a packed sequence as a number here, only to check the hidden state against it.
_ONLY_FOR_TESTS = {"RNNBase.get_expected_hidden_size"}


def validates(frame: FrameType) -> bool:
    """Reports whether a frame is at a test whose other answer would raise an error that the model does not catch."""
    if frame.f_back is None or not (frame.f_lineno in _lines(frame)[0] or frame.f_code.co_qualname in _ONLY_FOR_TESTS):
        return False
    caller: FrameType | None = frame
    while caller and (package := str(caller.f_globals.get("__name__")).partition(".")[0]) != "opdock":
        if package != "torch" and caller.f_lineno in _lines(caller)[1]:
            return False
        caller = caller.f_back
    return True


def writes_a_message(frame: FrameType) -> bool:
    """Reports whether a frame is formatting a string within a check, as `torch._assert` needs even if it passes."""
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return instruction.startswith(("FORMAT_", "CONVERT_VALUE")) and validates(frame)


def calls_a_cache(frame: FrameType) -> bool:
    """Reports whether a frame's line names a function under `functools.cache`, which computes what it does not find."""
    names = re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, frame.f_lineno))
    scopes = [frame.f_globals, frame.f_locals, *map(vars, type(frame.f_locals.get("self")).__mro__)]
    return any(hasattr(type(scope.get(name)), "cache_info") for name in names for scope in scopes)


def _lines(frame: FrameType) -> tuple[set[int], set[int]]:
    return _classified("".join(linecache.getlines(frame.f_code.co_filename)))


@functools.lru_cache(maxsize=32)
def _classified(source: str) -> tuple[set[int], set[int]]:
    """Returns the lines of the checks, such as `assert` and `if ...: raise`, and those where an error may be caught."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return set(), set()
    tests: list[ast.expr] = []
    caught: list[ast.stmt] = []
    for node in nodes:
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _always_raises(node.body)):
            tests.append(node.test)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and _is_check(node.value):
            tests.append(node.value)
        elif isinstance(node, ast.Try | ast.TryStar | ast.With) and _may_catch(node):
            caught += node.body
    return _span(tests), _span(caught)


def _is_check(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and ast.unparse(call.func) in ("torch._assert", "torch._check")


def _may_catch(node: ast.Try | ast.TryStar | ast.With) -> bool:
    if isinstance(node, ast.With):
        return any("suppress" in ast.unparse(item.context_expr) for item in node.items)
    return _may_leave(node.finalbody) or not all(_always_raises(handler.body) for handler in node.handlers)


def _always_raises(body: list[ast.stmt]) -> bool:
    return isinstance(body[-1], ast.Raise) and not _may_leave(body)


def _may_leave(body: list[ast.stmt]) -> bool:
    exits = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
    return any(isinstance(node, exits) for statement in body for node in ast.walk(statement))


def _span(nodes: Iterable[ast.expr | ast.stmt]) -> set[int]:
    return {line for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}
