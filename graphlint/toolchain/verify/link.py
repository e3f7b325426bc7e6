"""A link of the verdict: how a step's result is compared with its input."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from ...errors import Declined, GraphlintError, first_line
from ...findings import Link as Outcome
from ...ir.mirror import Mirror
from ...rules.failures import Mismatch
from .programs import Differs

Result = TypeVar("Result")


@dataclass
class Link(Generic[Result]):
    """`name` is that of the program that the step makes from `earlier`."""

    name: str
    stage: str
    earlier: Mirror
    #: Raises Differs, or Declined where a limit keeps it from telling. A bool says if it is proved.
    require_alike: Callable[[Result], object]
    #: Runs the step's passes on a copy of its input, so that the one at fault can be found.
    run_passes: Callable[[], Result] | None = None
    #: Gives links that may show the same mismatch and have such passes, the smallest first.
    narrowed: Callable[[Mismatch], list[Link[Any]]] | None = None


def compare(
    link: Link[Result], result: Result, with_example: bool = False
) -> tuple[Outcome, Mismatch | None]:
    """The one place where a limit becomes "unknown". Any other exception is graphlint's own."""
    try:
        try:
            proved = link.require_alike(result)
        except Differs as differs:
            example = differs.counterexample() if with_example else None
            mismatch = replace(differs.mismatch, counterexample=example)
            return Outcome("differs", mismatch.description), mismatch
    except Declined as limit:
        return Outcome("unknown", str(limit)), None
    except GraphlintError:
        raise
    except Exception as error:
        raise GraphlintError(
            f"graphlint itself failed while it compared the {link.name} program: {first_line(error)}"
        ) from error
    return Outcome("agrees", proved=proved if isinstance(proved, bool) else None), None
