"""What rules, fixers and back ends are declared with, graphlint's own and a third party's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .backend import Backend
from .errors import Declined
from .ir.mirror import Mirror, Node
from .rewrite.editor import Editor
from .rules import Context, Fault, Phase, fixer, rule
from .rules.costs import costly
from .rules.forms import Form, Rewrite, form

__all__ = [
    "Backend", "Context", "Declined", "Editor", "Fault", "Mirror", "Node", "Phase", "add_operator", "costly",
    "fixer", "form", "offer", "rule", "values",
]  # fmt: skip

# The functions below import what they need themselves, so that plain `check` loads no numpy.


def offer(
    editor: Editor, faults: Sequence[Fault], context: Context,
    forms: Iterable[Form | Rewrite],
) -> None:  # fmt: skip
    """Try every form on the first node of each fault, and keep what Vela prices lowest."""
    from .search.descent import offer_forms

    offer_forms(editor, faults, context, forms)


def values(constant: Any) -> Any:
    """A constant argument of a TOSA operator, as a read-only numpy array."""
    from .tosa import ops

    return ops.array(constant)


def add_operator(
    editor: Editor, kind: str, operands: Sequence[Node], shape: Sequence[int],
    dtype: str | None = None, **arguments: Any,
) -> Node:  # fmt: skip
    """A new TOSA operator, with the specification's names. numpy arrays become constants."""
    from .tosa import ops

    given = {
        k: ops.constant(v) if hasattr(v, "ndim") and v.ndim else v for k, v in arguments.items()
    }
    return ops.operator(editor, kind.upper(), operands, shape, dtype, **given)
