"""An explorer's two outputs in a cell: the widget, and a picture for readers with no kernel.

The picture is an output of its own because a trusted notebook never falls back from a widget that
it cannot load. It is replaced as the search goes on, and the live app hides it.
"""

from collections.abc import Callable
from typing import Any

from IPython import get_ipython
from IPython.display import DisplayHandle, display

_MARK = "ansor_explorer_picture"  # by which JupyterLab finds the output again after a reload


class Outputs:
    def __init__(self, key: str, picture: Callable[[], str]) -> None:
        self._key, self._picture = key, picture
        self._handle = DisplayHandle()
        self._shown = False
        self._revision: object = None
        self._early = False  # it was shown by the running cell, which may yet end in its name

    def show_early(self, widget: Any) -> None:
        """Show now, and not again if the explorer proves to be this cell's value."""
        shell = get_ipython()
        if shell is None or not hasattr(shell, "kernel"):
            return

        def cell_ended(_: object) -> None:
            self._early = False
            shell.events.unregister("post_run_cell", cell_ended)

        self.show(widget)
        self._early = True
        shell.events.register("post_run_cell", cell_ended)

    def show(self, widget: Any) -> None:
        if self._early:
            return
        data, metadata = widget
        display(data, metadata=metadata, raw=True)
        self._draw(self._handle.display)
        self._shown = True

    def refresh(self, revision: object) -> None:
        if self._shown and revision != self._revision:
            self._revision = revision
            self._draw(self._handle.update)

    def forget(self) -> None:
        """A page has just opened, and may hold an older picture."""
        self._revision = None

    def _draw(self, show: Callable[..., None]) -> None:
        html = f'<div class="ax-picture-{self._key}">{self._picture()}</div>'
        show({"text/html": html, "text/plain": ""}, metadata={_MARK: self._key}, raw=True)
