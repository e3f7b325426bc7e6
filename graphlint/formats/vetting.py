"""Refusing a `.pt2` that would make torch run code of the file's choosing.

torch evaluates sizes and guards, calls what a node names, writes names into Python source, imports
the modules that a call's structure names, and unpickles custom objects.
"""

from __future__ import annotations

import ast
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..errors import GraphlintError
from ..ir.sizes import is_arithmetic
from .archive import FLAT_GRAPH, read_json
from .refusal import naming

_PICKLED_OBJECTS = ("custom_obj_", "opaque_obj_")
_OPERATOR = re.compile(
    r"""torch\.ops\.(?!import_module|load|debugprims|higher_order|aten\.(from_file|save)\b)
        [a-z]\w*\.((?!__)\w+|__i?(and|or|xor|[lr]shift)__)\.(?!__)\w+
    | torch\.ops\.higher_order\.(cond|while_loop|map_impl|(associative_)?scan|out_dtype|with_effects
        |wrap_with_(autocast|set_grad_enabled)|auto_functionalized(_v2)?|invoke_subgraph
        |hints_wrapper|flex_attention)
    | _operator\.(getitem|add|sub|mul|(true|floor)div|mod|pow|neg|pos|abs|[lr]shift|and_|or_|xor
        |not_|eq|ne|[lg][te])
    | (math\.|torch\._?sym_)[a-z]\w*
    | torch\._functorch\.predispatch\.(_(add|remove)_batch_dim|_vmap_\w+|lazy_load_decompositions)""",
    re.VERBOSE,
)
_GUARD_WORDS = {"L", "math", "inf", "min", "max", "abs", "round", "int", "float", "size", "stride",
    "storage_offset", "floor", "ceil", "trunc", "sqrt", "isnan", "torch", "sym_float"}  # fmt: skip
_IMPORT = re.compile(r'__enum__|default_factory_module\\*": \\*"(?!builtins\\*")')


def refuse_unsafe_to_load(path: Path) -> None:
    with naming(path), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if "/data/aotinductor/" in member or Path(member).name.startswith(_PICKLED_OBJECTS):
                raise GraphlintError(f"loading it would run the code in {member}")
            if member == FLAT_GRAPH or ("/models/" in member and member.endswith(".json")):
                for key, text in _texts("", read_json(archive, member)):
                    if not _is_harmless(key)(text):
                        raise GraphlintError(f"loading it would evaluate {text[:80]}")
        # torch checks no checksum.
        if damaged := archive.testzip():
            raise GraphlintError(f"the file is damaged (a wrong checksum for {damaged})")


def _texts(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each string of a document, after the key that it stands under."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(key, item)
    elif isinstance(value, dict):
        for inner, item in value.items():
            if inner == "range_constraints":
                yield from (("expr_str", symbol) for symbol in item)
            yield from _texts(inner, item) if inner != "metadata" else ()


def _is_harmless(key: str) -> Callable[[str], object]:
    checks: dict[str, Callable[[str], object]] = {
        "expr_str": is_arithmetic,
        "guards_code": _is_comparison,
        **dict.fromkeys(("target", "as_operator"), _OPERATOR.fullmatch),
        **dict.fromkeys(("name", "as_name", "forward_arg_names"), re.compile(r"\w*").fullmatch),
        **dict.fromkeys(("in_spec", "out_spec"), _is_plain_structure),
    }
    return checks.get(key, re.compile(r"""[^"'\\\n\r]*""").fullmatch)


def _is_plain_structure(text: str) -> bool:
    """Keys are JSON inside JSON, so a quote or a line end in one has several backslashes."""
    return not _IMPORT.search(text) and not re.search(r"""['()=]|\\\\[^u]""", text)


def _is_comparison(text: str) -> bool:
    try:
        parts = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    words = {getattr(part, "id", None) or getattr(part, "attr", "L") for part in parts}
    return words <= _GUARD_WORDS and not re.search(r'["\\\n\r]', text)
