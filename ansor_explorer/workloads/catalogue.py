"""Listing the catalogue, and reading an entry from text."""

import difflib
import re

from ..errors import DefinitionError
from .entry import OPERATORS, Argument, Entry, Operator


def operators() -> list[Operator]:
    """Every operator, matmul first and the rest by name."""
    return sorted(OPERATORS.values(), key=lambda op: (op.name != "matmul", op.name))


def parse(text: str) -> Entry:
    """`matmul:64,64,64`, `conv2d:1,56,56,64,64,padding=1`, or a preset: `C2D:paper3,batch=16`.

    Case does not matter, and spaces, `x` or `×` may stand for the commas between sizes.
    """
    name, rest = [*re.split(r"\s*:\s*|\s+", text.strip().lower(), maxsplit=1), ""][:2]
    operator = _find(name)
    rest = re.sub(r"\s*=\s*", "=", rest)
    words = re.split(r"\s*,\s*|(?<=\d)\s*[x×*]\s*(?=\d)|\s+", rest) if rest else []
    if padded := next((word for word in words if re.fullmatch(r"0\d+", word)), None):
        raise DefinitionError(
            f"In {text!r}, {padded!r} begins with a zero. Commas part the sizes, so write 1024, "
            "not 1,024."
        )
    if not words:
        raise DefinitionError(
            f"{operator.name} needs its sizes ({operator.usage}) or a preset "
            f"({', '.join(f'{operator.name}:{label}' for label in operator.shapes)})."
        )
    preset: dict[str, Argument] = {}
    if words[0] in operator.shapes:
        preset = dict(zip((p.name for p in operator.parameters), operator.shapes[words.pop(0)]))
    elif words[0][:1].isalpha() and "=" not in words[0]:
        raise DefinitionError(
            f"{words[0]!r} is neither a size nor a preset of {operator.name} "
            f"({', '.join(operator.shapes)}). It is written {operator.usage}"
        )
    positional: list[Argument] = []
    named: dict[str, Argument] = {}
    for word in words:
        key, equals, value = (part.strip() for part in word.partition("="))
        if equals and key in named:
            raise DefinitionError(f"{text!r} gives {key} twice.")
        if equals:
            named[key] = _value(value)
        elif named or preset:
            raise DefinitionError(f"In {text!r}, {word!r} needs a name, as in {operator.usage}")
        else:
            positional.append(_value(word))
    return operator.entry(*positional, **preset | named)


def _find(name: str) -> Operator:
    for operator in OPERATORS.values():
        if name and name.lower() in (operator.name, operator.paper_name.lower()):
            return operator
    close = difflib.get_close_matches(name.lower(), OPERATORS, n=1)
    raise DefinitionError(
        f"The catalogue has no workload {name!r}.{f' Did you mean {close[0]}?' if close else ''} "
        f"It has: {', '.join(op.name for op in operators())}."
    )


def _value(word: str) -> Argument:
    if re.fullmatch(r"[-+]?[0-9]{1,18}", word):
        return int(word)
    return {"true": True, "false": False}.get(word.lower(), word.lower())
