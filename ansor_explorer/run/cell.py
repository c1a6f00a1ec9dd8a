"""Which notebook cell is running, so that running it again can replace the search that it began."""

import sys
from typing import NamedTuple


class Cell(NamedTuple):
    name: str  # its id or, in a front end that sends none, its text
    execution: str

    def repeats(self, earlier: "Cell | None") -> bool:
        return bool(earlier and earlier.name == self.name and earlier != self)


def running_cell() -> Cell | None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request = shell.get_parent() if hasattr(shell, "kernel") and shell else None
    if not request or "code" not in request.get("content", ()):
        return None
    name = request.get("metadata", {}).get("cellId") or request["content"]["code"]
    return Cell(name, request["header"]["msg_id"])
