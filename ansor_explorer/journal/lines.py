"""The lines of a JSON-lines file, as people really have them, within stated limits.

Every reader of ours gets its input here, so gzip, CRLF, byte-order marks, blank lines and comments
(`#` or `//`) are handled once.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np

from ..errors import FileError

MAX_FILE_BYTES = 1 << 30  # after decompression
MAX_LINE_BYTES = 16 << 20
MAX_LINES = 5_000_000
MAX_NESTING = 400  # JSON arrays and objects inside one another


class Line(NamedTuple):
    number: int  # counts from 1, blank lines and comments included
    text: bytes  # without the white space around it
    end: int  # the offset of the byte after it
    ended: bool  # by a line break; only the file's last line can lack one


def read_lines(path: Path, offset: int = 0, number: int = 1) -> Generator[Line, None, None]:
    """The lines that hold data, starting at byte `offset`, which lies in line `number`."""
    try:
        with _opened(path) as file:
            file.seek(offset)
            while raw := file.readline(MAX_LINE_BYTES + 1):
                offset += len(raw)
                if len(raw) > MAX_LINE_BYTES:
                    limit = MAX_LINE_BYTES >> 20
                    raise damage(path, number, f"it is over the limit of {limit} MiB")
                if offset > MAX_FILE_BYTES or number > MAX_LINES:
                    raise _too_large(path)
                text = raw.removeprefix(codecs.BOM_UTF8).strip()
                if text and not text.startswith((b"#", b"//")):
                    if too_deep(text):
                        raise damage(path, number, f"it nests over the limit of {MAX_NESTING} deep")
                    yield Line(number, text, offset, raw.endswith(b"\n"))
                if not raw.endswith(b"\n"):
                    return  # if the file has grown by now, the rest of this line is not a new one
                number += 1
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damage(path, number, f"the gzip data is damaged ({error})") from None
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None


def damage(path: Path, number: int, problem: object) -> FileError:
    """The error for a line that cannot be read."""
    return FileError(f"{path}, line {number}: {str(problem).rstrip('.')}.")


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def too_deep(text: bytes) -> bool:
    """Whether JSON text nests deeper than the limit."""
    if text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return False
    return bool(_depths(text).max(initial=0) > MAX_NESTING)


def is_cut(text: bytes) -> bool:
    """Whether JSON text stops before its brackets close, or in the zeros of a power cut."""
    return text.endswith(b"\0") or bool(_depths(text)[-1:].sum() > 0)


def _depths(text: bytes) -> np.ndarray:
    """How many brackets are open after each byte that is outside a string."""
    outside_strings = b"".join(re.sub(rb"\\.", b"", text).split(b'"')[::2])
    return np.frombuffer(outside_strings.translate(_MOVES), np.int8).cumsum(dtype=np.int32)


_MOVES = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))


def _opened(path: Path) -> IO[bytes]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _too_large(path)
    if not path.is_file():  # a pipe or a device would never end
        raise FileError(f"Cannot read {path}: it is not a plain file.")
    return cast(IO[bytes], gzip.open(path)) if is_gzip(path) else path.open("rb")


def _too_large(path: Path) -> FileError:
    return FileError(
        f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB or {MAX_LINES:,} lines."
    )
