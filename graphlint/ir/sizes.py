"""Axis sizes, whole or symbolic, with the little arithmetic that reshapes need."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

MAX_EXPRESSION_LENGTH = 4096
MAX_POWER = 8


@dataclass(frozen=True, slots=True)
class Symbolic:
    """A whole number times symbols. A sum or a quotient counts as one opaque symbol."""

    coefficient: int
    factors: tuple[str, ...]

    def __repr__(self) -> str:
        lead = () if self.coefficient == 1 else (str(self.coefficient),)
        return "*".join(lead + self.factors)


Size = int | Symbolic
Shape = tuple[Size, ...]


def product(sizes: Iterable[Size]) -> Size:
    coefficient = 1
    factors: list[str] = []
    for size in sizes:
        if isinstance(size, int):
            coefficient *= size
        else:
            coefficient *= size.coefficient
            factors += size.factors
    return Symbolic(coefficient, tuple(sorted(factors))) if factors and coefficient else coefficient


def quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor` if that is whole for every value of the symbols."""
    if isinstance(size, int):
        whole = isinstance(divisor, int) and divisor and size % divisor == 0
        return size // divisor if whole and isinstance(divisor, int) else None
    if isinstance(divisor, int):
        divisor = Symbolic(divisor, ())
    left = Counter(size.factors)
    left.subtract(divisor.factors)
    if not divisor.coefficient or size.coefficient % divisor.coefficient or min(left.values()) < 0:
        return None
    return product([Symbolic(size.coefficient // divisor.coefficient, tuple(left.elements()))])


def static(shape: Shape | None) -> tuple[int, ...] | None:
    """The shape as whole numbers, or None if it is unknown or symbolic."""
    whole = tuple(size for size in shape or () if isinstance(size, int))
    return whole if shape is not None and len(whole) == len(shape) else None


@lru_cache(maxsize=4096)
def parse(text: str) -> Size:
    """Read sympy's `srepr` or `str` of a size. The text is parsed, never evaluated."""
    if len(text) <= MAX_EXPRESSION_LENGTH:
        try:
            return _read(ast.parse(text, mode="eval").body)
        except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
            pass
    return _opaque(text)


def _opaque(text: str) -> Symbolic:
    return Symbolic(1, (text,))


_CALLS = {ast.Mult: "Mul", ast.Add: "Add", ast.Pow: "Pow", ast.FloorDiv: "FloorDiv"}


def _read(tree: ast.expr) -> Size:
    match tree:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return _opaque(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return product([-1, _read(operand)])
        case ast.BinOp(left=left, op=ast.Sub(), right=right):
            return _apply("Add", [_read(left), product([-1, _read(right)])])
        case ast.BinOp(left=left, op=op, right=right):
            return _apply(_CALLS.get(type(op), type(op).__name__), [_read(left), _read(right)])
        case ast.Call(func=ast.Name(id=name), args=args):
            return _apply(name, [_read(arg) for arg in args])
    raise ValueError("not a size")


def _apply(function: str, operands: list[Size]) -> Size:
    match function, operands:
        case "Symbol" | "Integer", [first, *_]:
            return first
        case "Mul", _:
            return product(operands)
        case "Pow", [Symbolic(1, (_,)) as base, int(power)] if 0 <= power <= MAX_POWER:
            return product([base] * power)
        case "Add", _:
            return _opaque("(" + " + ".join(sorted(map(repr, operands), reverse=True)) + ")")
    return _opaque(f"{function}({', '.join(map(repr, operands))})")


_ARITHMETIC = (
    ast.Expression, ast.Call, ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare,
    ast.keyword, ast.Tuple, ast.Load, ast.operator, ast.unaryop, ast.cmpop,
)  # fmt: skip


def is_arithmetic(text: str) -> bool:
    """Whether an expression is only numbers, symbols and sympy's capitalised functions."""
    try:
        parts = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    calls = [getattr(part.func, "id", "") for part in parts if isinstance(part, ast.Call)]
    # sympy parses a string argument as one more expression.
    texts = [p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)]
    return (
        all(isinstance(part, _ARITHMETIC) for part in parts)
        and all(name[:1].isupper() or name in ("floor", "ceiling") for name in calls)
        and all(re.fullmatch(r"[\w.+-]+", word) and "__" not in word for word in texts)
    )
