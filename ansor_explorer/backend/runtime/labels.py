"""The label in an exported library, which says what it computes and on which machine.

It is read from the file's bytes, so a library that is not ours is refused without being run.
"""

import base64
import re
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ...errors import FileError
from ...ir.graph import Graph, Node
from ..targets.target import Machine

_MARK = "ansor-explorer label 1:"


class Label(msgspec.Struct, frozen=True, omit_defaults=True):
    machine: Machine
    graph: Graph | None = None  # of a single kernel
    inputs: tuple[Node, ...] = ()  # of a network
    outputs: tuple[Node, ...] = ()
    index_ranges: dict[int, tuple[int, int]] = {}


def label_source(label: Label) -> str:
    """C++ that puts it in a library."""
    text = base64.b64encode(zlib.compress(msgspec.json.encode(label))).decode()
    return f'__attribute__((used)) static const char label[] = "{_MARK}{text}";\n'


def read_label(code: bytes, path: Path) -> Label:
    found: Any = re.search(_MARK.encode() + rb"([\w+/=]+)\0", code)
    if not found:
        raise FileError(
            f"{path} is not a library that Ansor Explorer exported, or is from a release that did "
            "not label them. Export it again from its run, which ax.load opens."
        )
    with suppress(ValueError, zlib.error, msgspec.DecodeError, struct.error):
        if _is_whole(code):
            return msgspec.json.decode(zlib.decompress(base64.b64decode(found[1])), type=Label)
    raise FileError(f"{path} is damaged or cut short. Export it again.")


def _is_whole(code: bytes) -> bool:
    """The system's loader ends the process on an ELF file that is cut short."""
    if not code.startswith(b"\x7fELF\x02\x01"):  # 64 bits, little-endian
        return True
    sections, size, count = struct.unpack_from("<Q10xHH", code, 0x28)
    return sections + size * count <= len(code)
