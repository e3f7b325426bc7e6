"""The inputs of one call of a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

#: Arrays, tensors or numbers: flat, and in the program's order.
Call = Sequence[Any]
