"""Reads the source of the code that is being traced, to tell what it does with a number that it takes."""

import ast
import dis
import functools
import linecache
import re
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

# PyTorch takes the batch of a packed sequence as a number here, only to check the hidden state against it.
_ONLY_FOR_TESTS = {"RNNBase.get_expected_hidden_size"}
_WRITE_TEXT = {"str", "repr", "format"}
_READ_TEXT = {"int", "float", "eval", "getattr", "hasattr", "get"}


class _Lines(NamedTuple):
    # Those of checks, such as `assert` and `if ...: raise`, and of `print`.
    checks: set[int]
    # Those of `return` statements.
    returns: set[int]
    # Those where an error may be caught.
    caught: set[int]
    # Those where a formatted string is parsed, compared or looked up.
    text_uses: set[int]


def validates(frame: FrameType) -> bool:
    """Reports whether what a frame computes is only printed, or decides an error that the model does not catch."""
    if not _is_checked(frame):
        return False
    caller: FrameType | None = frame
    while caller and (package := str(caller.f_globals.get("__name__")).partition(".")[0]) != "opdock":
        if package != "torch" and caller.f_lineno in _lines(caller).caught:
            return False
        caller = caller.f_back
    return True


def _is_checked(frame: FrameType) -> bool:
    """Reports whether a frame is at a check, or is one of PyTorch's that returns its value to one."""
    if frame.f_back is None:
        return False
    lines = _lines(frame)
    if frame.f_lineno in lines.checks or frame.f_code.co_qualname in _ONLY_FOR_TESTS:
        return True
    is_pytorchs = str(frame.f_globals.get("__name__")).startswith("torch.")
    return is_pytorchs and frame.f_lineno in lines.returns and _is_checked(frame.f_back)


def writes_a_message(frame: FrameType) -> bool:
    """Reports whether a frame is formatting a string within a check, as `torch._assert` needs even if it passes."""
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return instruction.startswith(("FORMAT_", "CONVERT_VALUE")) and validates(frame)


def computes_with_text(frame: FrameType) -> bool:
    """Reports whether a frame's line formats a string for more than a message, as `layers[f"{n}"]` does."""
    return frame.f_lineno in _lines(frame).text_uses


def calls_a_cache(frame: FrameType) -> bool:
    """Reports whether a frame's line names a function under `functools.cache`, which computes what it does not find."""
    names = re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, frame.f_lineno))
    scopes = [frame.f_globals, frame.f_locals, *map(vars, type(frame.f_locals.get("self")).__mro__)]
    return any(hasattr(type(scope.get(name)), "cache_info") for name in names for scope in scopes)


def _lines(frame: FrameType) -> _Lines:
    return _classified("".join(linecache.getlines(frame.f_code.co_filename)))


@functools.lru_cache(maxsize=32)
def _classified(source: str) -> _Lines:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return _Lines(set(), set(), set(), set())
    tests: list[ast.expr] = []
    caught: list[ast.stmt] = []
    lines = source.encode().split(b"\n")
    for node in nodes:
        if isinstance(node, ast.Assert | ast.Expr) and _shares_a_line(node, lines):
            continue
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _always_raises(node.body)):
            tests.append(node.test)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and _is_check(node.value):
            tests.append(node.value)
        elif isinstance(node, ast.Try | ast.TryStar | ast.With) and _may_catch(node):
            caught += node.body
    tests = [test for test in tests if not any(map(_writes, ast.walk(test)))]
    uses = [node for node in nodes if isinstance(node, ast.Subscript | ast.Compare) or _calls(node, _READ_TEXT)]
    texts = [x for use in uses for x in ast.walk(use) if isinstance(x, ast.JoinedStr) or _calls(x, _WRITE_TEXT)]
    returns = [node for node in nodes if isinstance(node, ast.Return)]
    return _Lines(_span(tests), _span(returns), _span(caught), _span(texts))


def _writes(node: ast.AST) -> bool:
    """Reports whether a node is `:=`, or names an in-place method such as `div_`."""
    return isinstance(node, ast.NamedExpr) or (isinstance(node, ast.Attribute) and bool(re.search("[^_]_$", node.attr)))


def _shares_a_line(statement: Any, lines: list[bytes]) -> bool:
    before = lines[statement.lineno - 1][: statement.col_offset]
    after = lines[statement.end_lineno - 1][statement.end_col_offset :]
    return bool(before.strip()) or after.lstrip().startswith(b";")


def _calls(node: ast.AST, names: set[str]) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", None)) in names


def _is_check(call: ast.Call) -> bool:
    return ast.unparse(call.func) in ("torch._assert", "torch._check", "print")


def _may_catch(node: ast.Try | ast.TryStar | ast.With) -> bool:
    if isinstance(node, ast.With):
        return any("suppress" in ast.unparse(item.context_expr) for item in node.items)
    return _may_leave(node.finalbody) or not all(_always_raises(handler.body) for handler in node.handlers)


def _always_raises(body: list[ast.stmt]) -> bool:
    return isinstance(body[-1], ast.Raise) and not _may_leave(body)


def _may_leave(body: list[ast.stmt]) -> bool:
    exits = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
    return any(isinstance(node, exits) for statement in body for node in ast.walk(statement))


def _span(nodes: Iterable[Any]) -> set[int]:
    return {line for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}
