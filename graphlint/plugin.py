"""What a third party's rules and fixers import."""

from .editor import Editor
from .errors import Declined
from .ir.mirror import Mirror, Node
from .rules import Context, Fault, fixer, rule

__all__ = ["Context", "Declined", "Editor", "Fault", "Mirror", "Node", "fixer", "rule"]
