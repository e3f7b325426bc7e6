"""What a rule and a fixer are, what they may know, and how they are found."""

from .context import Context, Event
from .declarations import Fault, Fixer, Phase, Rule, fixer, rule
from .registry import all_fixers, all_rules, find_rule

__all__ = [
    "Context", "Event", "Fault", "Fixer", "Phase", "Rule", "all_fixers", "all_rules", "find_rule",
    "fixer", "rule",
]  # fmt: skip
