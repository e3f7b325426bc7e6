"""Where in the user's code a node came from."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

_FRAME = re.compile(
    r'^ *File "(.{1,1000}?)", line (\d{1,9})[^\n]*(?:\n {4}([^\n]*))?', re.MULTILINE
)
_FRAMEWORK = re.compile(r"(?:^|-packages[/\\])(?:torch|torchao|executorch)[/\\]")
_PASS = re.compile(r"executorch[/\\](?:backends|exir)[/\\]|torch[/\\]fx[/\\]passes")


@dataclass(frozen=True, slots=True)
class Source:
    """A line of the model's Python, and the path of the module that ran it."""

    file: str | None
    line: int | None
    code: str
    module: str
    #: Whether a toolchain pass made the node out of a larger operator on that line.
    _generated: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else ""
        return f"{place}  {self.module}".strip()


@lru_cache(maxsize=8192)
def locate(stack_trace: str, module: str) -> Source | None:
    """The innermost frame that is not the framework's own."""
    frames = [
        frame for frame in _FRAME.findall(stack_trace) if not frame[0].startswith("<eval_with_key")
    ]
    not_passes = [frame for frame in frames if not _PASS.search(frame[0])]
    chosen = [frame for frame in frames if not _FRAMEWORK.search(frame[0])]
    module = module.removeprefix("L['self']").removeprefix(".")
    generated = len(not_passes) < len(frames)
    if not chosen:
        return Source(None, None, "", module, generated) if module or generated else None
    file, line, code = chosen[-1]
    return Source(file, int(line), code.strip(), module, generated)
