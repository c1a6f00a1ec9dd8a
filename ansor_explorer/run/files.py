"""Paths that users give, and files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import Error, FileError


def as_path(path: object, what: str = "path") -> Path:
    """An absolute path, so that a later change of directory does not move it."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise Error(f"{what} must be a file's path, not {path!r}.")
    return Path(os.path.realpath(os.path.expanduser(text)))


def suffix_of(path: object, known: Sequence[str]) -> str:
    suffix = as_path(path).suffix.lower()
    if suffix not in known:
        raise Error(f"The suffix of {path} chooses the format. It can be {', '.join(known)}.")
    return suffix


@contextmanager
def replacing(path: object) -> Iterator[Path]:
    """A temporary file of the same name, which takes its place only if the block succeeds."""
    final = as_path(path)
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=final.parent, prefix=".export-") as folder:
            yield Path(folder, final.name)
            Path(folder, final.name).replace(final)
    except OSError as error:
        raise FileError(f"Cannot write {final}: {error.strerror or error}.") from None
