"""Sizes and conditions as Python expressions over the names of dims."""

import ast
import math
import re
from collections.abc import Mapping

Point = Mapping[str, int]

_FUNCTIONS = {"min": min, "max": max, "abs": abs, "round": round, "float": float, "int": int} | {
    f"math_{name}": function for name, function in vars(math).items() if not name.startswith("_")
}
_ARITHMETIC = (ast.Expression, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Name)
_ARITHMETIC_PARTS = (ast.Constant, ast.Load, ast.boolop, ast.operator, ast.unaryop, ast.cmpop)
# A name that is not called, and is no part of a number or of a dotted name.
_NAME = re.compile(r"(?<![\w.])(?!(?:and|or|not|if|else|True|False)\b)[A-Za-z_]\w*\b(?![.(])")


class Formula:
    """An expression that is computed only if it is plain arithmetic."""

    def __init__(self, text: str) -> None:
        self.text, self.names = text, frozenset(_NAME.findall(text))
        # A dim may be called "max", or "in".
        source = (
            _NAME.sub(r"dim_\g<0>", text)
            .replace("torch.sym_float", "float")
            .replace("torch._sym_", "math.")
            .replace("math.", "math_")
        )
        try:
            tree = ast.parse(source, mode="eval")
        except (SyntaxError, RecursionError):
            self._code = None
            return
        plain = all(isinstance(node, _ARITHMETIC + _ARITHMETIC_PARTS) for node in ast.walk(tree))
        self._code = compile(tree, "<formula>", "eval") if plain else None

    def at(self, point: Point) -> float | None:
        """Returns the value, or None if it cannot be computed. A condition that divides by zero is false."""
        if self._code is None or not self.names <= point.keys():
            return None
        values = {f"dim_{name}": point[name] for name in self.names}
        try:
            value: float = eval(self._code, {"__builtins__": _FUNCTIONS}, values)
        except (ArithmeticError, ValueError):
            return False
        except (NameError, TypeError):
            return None
        return value

    def fails(self, point: Point) -> bool:
        """Reports whether a condition is known not to hold."""
        return self.at(point) not in (None, True)

    def spelled(self, names: Mapping[str, str]) -> str:
        """Returns the text with its names replaced."""
        return _NAME.sub(lambda match: names.get(match[0], match[0]), self.text)


def dims_of(described: str) -> list[str]:
    """Returns the dims of a type in a reply, such as "f32[batch,min(n,8)]"."""
    dims, depth = [""], 0
    for character in described.partition("[")[2].rpartition("]")[0]:
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            dims.append("")
        else:
            dims[-1] += character
    return [dim.strip() for dim in dims if dim]
