"""What went wrong? Failed trials, grouped by their reason, each group with one whole error."""

import re

from . import Json, Scene, view

_LONGEST_REASON = 160
_NUMBER = re.compile(r"0x[0-9a-f]+|-?\d[\d.,]*(e[+-]?\d+)?")


@view
def failures(scene: Scene, task: int) -> list[Json]:
    groups: dict[tuple[str, str], Json] = {}
    for trial in scene.track(task).trials:
        if trial.status != "ok":
            reason = _reason(trial.error)
            new = {"status": trial.status, "reason": reason, "error": trial.error, "trials": []}
            # Errors that differ only in their numbers have one cause.
            group = groups.setdefault((trial.status, _NUMBER.sub("", reason)), new)
            group["trials"].append(trial.trial)
    return sorted(groups.values(), key=lambda group: -len(group["trials"]))


def _reason(error: str) -> str:
    """The line that says what happened: the first, or a traceback's last."""
    lines = error.strip().splitlines() or [""]
    line = lines[-1 if lines[0].startswith("Traceback") else 0].strip()
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "…"
