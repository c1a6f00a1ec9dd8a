"""Hand-written records for a 64×16 by 16×32 product, and ways to damage them."""

import copy
import json
from functools import cache

from log_definitions import matmul

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.errors import Error
from ansor_explorer.ir.printing import text
from ansor_explorer.logs.source import Source

TILED = [
    ["CHW", 2, "local"], ["SP", 2, 0, 64, [2, 4, 2], 1], ["SP", 2, 4, 32, [1, 2, 8], 1],
    ["SP", 2, 8, 16, [4], 1], ["RE", 2, [0, 4, 1, 5, 8, 2, 6, 9, 3, 7]], ["FSP", 3, 0, 1, 1],
    ["FSP", 3, 2, 2, 1], ["RE", 3, [0, 2, 1, 3]], ["CA", 2, 3, 1], ["FU", 3, [0, 1]],
    ["AN", 3, 0, 3], ["PR", 2, 0, "auto_unroll_max_step$16"], ["AN", 2, 9, 2], ["AN", 3, 2, 2],
]  # fmt: skip
_ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    7,
    2**31,
    2**70,
    0.5,
    "",
    "%d\0",
    "l2",
    "b0",
    [],
    [0],
    {},
]


def record(
    steps=TILED, times=(0.001,), error=0, at=0, key=("mm", 64, 16, 32), target="llvm", fields=6
):
    task = [json.dumps(key), target, [2, 64, 64, 0, 0, 0, 0, 0], "", 1, []][:fields]
    return {"i": [task, [[], steps]], "r": [list(times), error, 0.5, at], "v": f"v0.{fields}"}


def write(folder, records, name="log.json"):
    (folder / name).write_text("".join(json.dumps(each) + "\n" for each in records))
    return folder / name


def damaged(sample, rng):
    """A copy in which one or two values are replaced, dropped, repeated or swapped."""
    sample = copy.deepcopy(sample)

    def places(value):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            if isinstance(value[key], list | dict):
                yield from places(value[key])

    for _ in range(rng.randint(1, 2)):
        (holder, key), luck = rng.choice(list(places(sample)) or [([0], 0)]), rng.random()
        if luck < 0.6 or isinstance(holder, dict):
            holder[key] = copy.deepcopy(rng.choice(_ODD_VALUES))
        elif luck < 0.75:
            del holder[key]
        elif luck < 0.9:
            holder.insert(key, copy.deepcopy(holder[key]))
        else:
            holder[key - 1], holder[key] = holder[key], holder[key - 1]
    return sample


@cache
def _graph():
    return to_graph(matmul(64, 16, 32))


def opens_or_refuses(path, defined):
    """Whether the file opens and its programs print. Any error but ours is let through."""
    try:
        state = Source(path, {"mm": _graph()} if defined else {}).state
        for trial in state.trials:
            list(map(str, state.steps_of(trial)))
            if defined:
                text(state.nest_of(trial))
    except Error:
        return False
    return True
