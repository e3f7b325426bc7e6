"""Text files as users save them."""

from __future__ import annotations

import codecs
from pathlib import Path

from .errors import GraphlintError


def read_text(path: Path) -> str:
    """A text file as editors save it: with or without a byte order mark, in UTF-8 or UTF-16."""
    try:
        data = path.read_bytes()
        return data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except OSError as error:
        raise GraphlintError((error.strerror or "cannot be read").lower()) from error
    except UnicodeError as error:
        raise GraphlintError("the file is not UTF-8 text") from error
