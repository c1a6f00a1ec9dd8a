"""C++ with which an exported kernel asks the processor for its instructions, before it runs any."""

from collections.abc import Iterable

from ...ir.hardware import Hardware
from ...ir.instructions import Instruction

_X86 = """#include <cpuid.h>
#include <unistd.h>
static bool has(unsigned leaf, int which, int bit) {
  unsigned got[4] = {};
  return __get_cpuid_count(7, leaf, got, got + 1, got + 2, got + 3) && got[which] >> bit & 1;
}
static bool granted() { return syscall(158, 0x1023L, 18L) == 0; }"""
_ARM = "#include <sys/auxv.h>"
_TESTS = {
    "avx2": (_X86, "has(0, 1, 5)"),
    "avx512f": (_X86, "has(0, 1, 16)"),
    "avx512vnni": (_X86, "has(0, 2, 11)"),
    "avxvnni": (_X86, "has(1, 0, 4)"),
    "avx512bf16": (_X86, "has(1, 0, 5)"),
    "amx-bf16": (_X86, "has(0, 3, 22) && granted()"),
    "amx-int8": (_X86, "has(0, 3, 25) && granted()"),
    "dotprod": (_ARM, "getauxval(AT_HWCAP) >> 20 & 1"),
    "i8mm": (_ARM, "getauxval(AT_HWCAP2) >> 13 & 1"),
}


def guard(entries: Iterable[Instruction], hardware: Hardware) -> tuple[list[str], list[str]]:
    """Lines for the head of the file, and for that of `main`. They are for Linux alone."""
    needed = {name for entry in entries for name in entry.needs}
    names = [n for n in _TESTS if n in hardware.features and n in (*needed, "avx2", "avx512f")]
    if not (needed and names):
        return [], []
    lacking = "".join(f'!({_TESTS[name][1]}) ? "{_message(name)}" : ' for name in reversed(names))
    checks = [
        f"static const char* lacking = {lacking}nullptr;",
        'if (lacking) { TVMFFIErrorSetRaisedFromCStr("RuntimeError", lacking); return -1; }',
    ]
    head = [*dict.fromkeys(_TESTS[name][0] for name in names)]
    return ["#ifdef __linux__", *head, "#endif"], ["#ifdef __linux__", *checks, "#endif"]


def _message(feature: str) -> str:
    return f"This library needs a processor with {feature}. Tune and export it for this one."
