"""The run as a file for the browser to save."""

import re

from ..listing import Json
from ..registry import view
from ..scene import Scene
from .update import title


@view
def download(scene: Scene) -> Json:
    from ..export import page  # it asks the other views, so it is imported after them

    stem = re.sub(r"[^\w.-]+", "-", title(scene)).strip("-.")[:80] or "run"
    return {"name": f"{stem}.html", "text": page(scene)}
