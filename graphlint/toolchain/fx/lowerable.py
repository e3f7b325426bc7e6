"""A fix to an exported program must leave one that ExecuTorch still takes."""

from __future__ import annotations

from importlib.util import find_spec

from ...compat.patching import unhooked
from ...compat.programs import backup
from ...engine.prove import Proof
from ...errors import Declined, first_line
from ...ir.mirror import Mirror
from . import proof
from .programs import is_exported


def objection(old: Mirror, new: Mirror) -> str | None:
    """Why the new program does not reach the edge dialect, under a setting at which the old one does."""
    if new is old or not is_exported(new.origin) or find_spec("executorch") is None:
        return None
    for is_strict in (True, False):
        failure = new.analysis(_failure, is_strict)
        if failure is None or old.analysis(_failure, is_strict) is None:
            return failure and f"the result would not lower: {failure}"
    return None


def prove(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
    proven = proof.prove(old, edited, unsafe)
    if reason := objection(old, proven.mirror):
        raise Declined(reason)
    return proven


def _failure(mirror: Mirror, is_strict: bool) -> str | None:
    from ...compat.edge import edge_config, to_edge

    try:
        with unhooked():
            to_edge(backup(mirror.origin), compile_config=edge_config(is_strict))
    except Exception as error:
        return first_line(error)
    return None
