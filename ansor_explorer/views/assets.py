"""The files that `labextension/build.mjs` puts into the package."""

from pathlib import Path

from ..errors import Error

_FOLDER = Path(__file__).parent.parent / "static"


def asset(name: str) -> str:
    try:
        return (_FOLDER / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise Error(
            "The explorer's app has not been built. Install the package, or run "
            "`npm ci && npm run build` in labextension/."
        ) from None
