"""The run file: events appended by one writer, and read by any number of followers.

Nothing is ever rewritten. A search that is killed in mid-line leaves that line cut short; the next
search starts on a fresh line, and readers pass over a cut line wherever a search ended.
"""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ..errors import Error, FileError
from .events import FORMAT, VERSION, Event, RunCreated, SearchStarted
from .lines import MAX_FILE_BYTES, MAX_LINE_BYTES, damage, is_cut, is_gzip, read_lines, too_deep

with suppress(ImportError):  # Windows, where runs are only read
    import fcntl

HEADER = RunCreated(format=FORMAT, version=VERSION)
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_VERSIONS = range(1, VERSION + 1)
_HEADERS = [RunCreated(format=FORMAT, version=version) for version in _VERSIONS]
_DECODER = msgspec.json.Decoder(Event)
_SEARCH_STARTS = b'{"event":"search_started"'
_FINGERPRINT_BYTES = 256


def encode(event: Event) -> bytes:
    return msgspec.json.encode(event) + b"\n"


class Writer:
    """Appends events, each handed whole to the operating system before `append` returns.

    It locks the file against other writers until it is closed or its process ends.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.exists() and not path.is_file():
                raise FileError(f"Cannot write a run to {path}: it is not a plain file.")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b", buffering=0)
        except OSError as error:
            raise FileError(f"Cannot write {path}: {error.strerror}.") from None
        try:
            self._lock()
            if is_gzip(path):
                raise FileError(f"{path} is compressed. Unpack it with gunzip to go on from it.")
        except BaseException:
            self._file.close()
            raise
        self.size = os.fstat(self._file.fileno()).st_size
        last = os.pread(self._file.fileno(), 1, self.size - 1) if self.size else b"\n"
        self._fresh_line = b"" if last == b"\n" else b"\n"

    def append(self, event: Event, accept: Callable[[Event], None] = lambda _: None) -> None:
        """Write one event, then pass it to `accept`. If either fails, the file is as it was."""
        data = self._fresh_line + _readable_line(event)
        if self.size + len(data) > MAX_FILE_BYTES:
            raise FileError(
                f"{self.path} has reached the limit of {MAX_FILE_BYTES >> 30} GiB. "
                "Go on in a new file, with this one as warm_start."
            )
        try:
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
            accept(event)
        except (OSError, Error) as error:
            with suppress(OSError):
                self._file.truncate(self.size)
            raise FileError(
                f"Cannot write {self.path}: {_cause(error)}. The file is intact, and a search with "
                "the same path goes on from it."
            ) from None
        self.size += len(data)
        self._fresh_line = b""

    def close(self) -> None:
        if not self._file.closed:
            with suppress(OSError):
                os.fsync(self._file.fileno())
            with suppress(OSError):  # a forked child would otherwise keep the lock
                fcntl.flock(self._file, fcntl.LOCK_UN)
            self._file.close()

    def _lock(self) -> None:
        for _ in range(10):  # a reader that asks `is_being_written` holds the lock for an instant
            try:
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
            except OSError:
                return  # this file system has no locks
        raise FileError(f"Another search is writing {self.path}. Stop it, or choose another path.")


def is_being_written(path: Path) -> bool:
    if not hasattr(os, "fork"):
        return False
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Reader:
    """Reads a run file's events, and then those that have been appended since."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset, self._number = 0, 1
        self._passed: list[int] = []  # the cut lines that a later search has followed
        self._doubts: list[tuple[int, str]] = []  # unreadable lines with no event after them yet
        self._unfinished: list[int] = []  # the last line, if it may still be growing
        self._fingerprint = self._fingerprint_now()

    @property
    def cut_lines(self) -> list[int]:
        """The numbers of the lines that were cut short, and so left out."""
        return self._passed + [number for number, _ in self._doubts] + self._unfinished

    def replaced(self) -> bool:
        """Whether the file no longer starts with what has been read."""
        return self._offset > 0 and self._fingerprint != self._fingerprint_now()

    def read(self) -> Iterator[tuple[int, Event]]:
        """The new events, each with its line number."""
        self._unfinished = []
        try:
            for number, text, end, ended in read_lines(self.path, self._offset, self._number):
                try:
                    event = _DECODER.decode(text)
                except UNREADABLE as error:
                    self._doubt(number, text, error, ended)
                else:
                    if self._doubts or type(event) is RunCreated:
                        self._check_start(number, event)
                    yield number, event
                if not self._unfinished:
                    self._offset, self._number = end, number + ended
        finally:
            self._fingerprint = self._fingerprint_now()

    def _doubt(self, number: int, text: bytes, error: Exception, ended: bool) -> None:
        """Set an unreadable line aside if it can be one that was cut short, or else refuse it."""
        if self._doubts and not _SEARCH_STARTS.startswith(text[: len(_SEARCH_STARTS)]):
            raise damage(self.path, *self._doubts[0])
        if not is_cut(text):
            self._check_header_of(number, text)
            raise damage(self.path, number, f"it is not an event of a run ({error})")
        if ended:
            self._doubts.append((number, f"it is damaged ({error})"))
        else:
            self._unfinished = [number]

    def _check_start(self, number: int, event: Event) -> None:
        if self._doubts and not isinstance(event, RunCreated | SearchStarted):
            raise damage(self.path, *self._doubts[0])
        self._passed += [cut for cut, _ in self._doubts]
        self._doubts = []
        if isinstance(event, RunCreated) and event not in _HEADERS:
            raise damage(self.path, number, _other_format(event.format, event.version))

    def _check_header_of(self, number: int, text: bytes) -> None:
        """A later format may have a first line that this version cannot decode."""
        with suppress(*UNREADABLE):
            match msgspec.json.decode(text):
                case {"format": str(name), "version": version} if version not in _VERSIONS:
                    raise damage(self.path, number, _other_format(name, version))

    def _fingerprint_now(self) -> tuple[int, bytes] | None:
        """The file's identity and the bytes just before the offset; if compressed, its last."""
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                end = status.st_size if is_gzip(self.path) else self._offset
                start = max(0, end - _FINGERPRINT_BYTES)
                file.seek(start)
                return status.st_ino, file.read(end - start)
        except OSError:
            return None


def _readable_line(event: Event) -> bytes:
    """One line that no reader accepts, such as one with a NaN, would cost the whole file."""
    try:
        line = encode(event)
        _DECODER.decode(line)
    except (*UNREADABLE, TypeError, UnicodeEncodeError) as error:
        raise FileError(f"A {type(event).__name__} event cannot be stored: {error}") from None
    if len(line) > MAX_LINE_BYTES or too_deep(line):
        raise FileError(f"A {type(event).__name__} event is over the limits of a run file.")
    return line


def _cause(error: OSError | Error) -> str:
    if isinstance(error, Error):
        return str(error).rstrip(".")
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return f"the disk is full ({error.strerror})" if full else str(error.strerror)


def _other_format(name: str, version: object) -> str:
    if name != FORMAT:
        return f"its format is {name!r}, not {FORMAT!r}"
    newer = isinstance(version, int) and version > VERSION
    return (
        f"the run has format version {version!r}, and this Ansor Explorer reads 1 to {VERSION}"
        + (". A newer release wrote it: upgrade ansor-explorer" if newer else "")
    )
