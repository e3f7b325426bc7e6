"""Making a model's text safe to show."""

from __future__ import annotations

import unicodedata

_HIDDEN = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")


def printable(text: object, keep_lines: bool = False) -> str:
    """Control characters, which could drive a terminal or break a line, become visible escapes."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        char.encode("unicode_escape").decode()
        if unicodedata.category(char) in _HIDDEN and not (keep_lines and char == "\n")
        else char
        for char in text
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_bytes(count: int) -> str:
    if count < 2**10:
        return f"{count} B"
    return f"{count / 2**10:,.1f} KiB" if count < 2**20 else f"{count / 2**20:,.2f} MiB"
