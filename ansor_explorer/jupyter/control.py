"""The way from the page to a kernel that is busy.

A widget's own messages wait behind a running cell, so Pause would too. The kernel's control channel
has a thread of its own, and the page sends its messages there instead.
"""

from collections.abc import Callable, Mapping
from typing import Any

MESSAGE_TYPE = "ansor_explorer_request"


def listen(deliver: Callable[[str, Mapping[str, Any]], None]) -> bool:
    """Have `deliver` called with an explorer's key and a message. False if this kernel cannot."""
    from IPython import get_ipython  # the server wants only the name above

    handlers = getattr(getattr(get_ipython(), "kernel", None), "control_handlers", None)
    if handlers is None:
        return False

    async def handle(_stream: object, _sender: object, message: Mapping[str, Any]) -> None:
        deliver(message["content"]["to"], message["content"]["content"])

    handlers[MESSAGE_TYPE] = handle
    return True
