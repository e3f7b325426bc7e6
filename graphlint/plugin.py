"""What a third party's rules and fixers import."""

from .errors import Declined
from .ir.mirror import Mirror, Node
from .rewrite.editor import Editor
from .rules import Context, Fault, fixer, rule

__all__ = ["Context", "Declined", "Editor", "Fault", "Mirror", "Node", "fixer", "rule"]
