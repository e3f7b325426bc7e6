"""The user's configuration file for Vela, in a form that ExecuTorch and Vela can take."""

from __future__ import annotations

import atexit
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

from ..errors import GraphlintError
from ..text_files import read_text


def usable_config(config: str | None) -> str | None:
    """ExecuTorch splits Vela's flags at spaces, and Vela reads no byte order mark. Such a file is copied."""
    if not config or not (path := Path(config)).is_absolute() or not path.is_file():
        return config
    try:
        text = read_text(path)
    except GraphlintError as error:
        raise GraphlintError(f"{config}: {error}") from error
    is_plain = path.suffix == ".ini" and not re.search(r"\s", config)
    return (
        config
        if is_plain and text.encode() == path.read_bytes()
        else _copy(public_name(config), text)
    )


def public_name(config: str) -> str:
    """What a `.pte` calls the file, which says nothing of this machine."""
    return re.sub(r"\s", "_", Path(config).stem) + ".ini"


@cache
def _copy(name: str, text: str) -> str:
    folder = tempfile.mkdtemp(prefix="graphlint-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (path := Path(folder, name)).write_bytes(text.encode())
    return str(path)
