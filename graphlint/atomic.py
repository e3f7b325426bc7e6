"""Writing a file so that it is either complete or untouched."""

from __future__ import annotations

import contextlib
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from .errors import GraphlintError

Version = tuple[int, int, int]
_ABSENT = 0, 0, 0


class _Changed(GraphlintError):
    pass


def version_of(path: Path) -> Version | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def replacing(path: Path, expected: Version | None = None) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` when the block ends well.

    A link keeps pointing at the new contents. With `expected`, a file that someone else has
    changed since is left as they wrote it.
    """
    real = Path(os.path.realpath(path))
    scratch = real.with_name(f".graphlint-{uuid.uuid4().hex[:12]}.tmp")
    try:
        if real.exists() and not real.is_file():
            with real.open("wb") as device:
                yield device
            return
        mode = stat.S_IMODE(real.stat().st_mode) if real.exists() else None
        if mode is not None and not (mode & 0o222 and os.access(real, os.W_OK)):
            raise GraphlintError(f"{path}: the file is read-only")
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            # Only root may give a file away, and only root takes one over by replacing it.
            with contextlib.suppress(PermissionError, AttributeError):
                os.chown(scratch, real.stat().st_uid, real.stat().st_gid)
            scratch.chmod(mode)
        with _folder_lock(real.parent):
            if expected is not None and (version_of(real) or _ABSENT) != expected:
                raise _Changed(
                    f"{path}: the file changed while it was being fixed, and was left alone"
                )
            scratch.replace(real)
    except OSError as error:
        raise GraphlintError(
            f"{path}: cannot be written: {(error.strerror or str(error)).lower()}"
        ) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


@contextlib.contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Makes the comparison and the rename one step among graphlint's own processes."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def update(path: Path, contents: Callable[[], bytes]) -> None:
    """Write what `contents` makes of the file, and again if another process wrote it meanwhile."""
    while True:
        version = version_of(path) or _ABSENT
        with contextlib.suppress(_Changed):
            with replacing(path, version) as file:
                file.write(contents())
            return


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
