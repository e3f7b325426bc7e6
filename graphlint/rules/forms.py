"""Forms: other ways to compute one TOSA operator, among which every goal chooses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from ..ir.mirror import Mirror, Node
from ..rewrite.editor import Editor

#: Gives None, or raises Declined, where it does not apply.
Rewrite = Callable[[Mirror, Node], Editor | None]


@dataclass(frozen=True)
class Form:
    module: str
    name: str
    #: One for each choice of the form's parameters.
    rewrites: Sequence[Rewrite]
    plugin: str | None = None


def form(*ops: str, **choices: Iterable[Any]) -> Callable[[Callable[..., Editor | None]], Form]:
    """Declare a form of these operators, or of any. Each keyword lists the values of a parameter."""

    def declare(write: Callable[..., Editor | None]) -> Form:
        def rewrite(chosen: dict[str, Any], mirror: Mirror, node: Node) -> Editor | None:
            return write(mirror, node, **chosen) if not ops or node.op in ops else None

        rewrites = [partial(rewrite, dict(zip(choices, one))) for one in product(*choices.values())]
        return Form(write.__module__, f"{write.__module__}.{write.__name__}", rewrites)

    return declare


def rewrites_of(forms: Iterable[Form | Rewrite]) -> list[Rewrite]:
    return [one for form in forms for one in (form.rewrites if isinstance(form, Form) else [form])]
