"""Signs of life from work that is usually over before anyone would want one."""

from typing import Any

from tqdm.auto import tqdm

_PATIENCE_S = 1.0


def counting(title: str, unit: str, total: int | None = None, shown: bool = True) -> Any:
    """A progress bar that appears after a second, and leaves nothing behind."""
    count = "{n_fmt}" if total is None else "{n_fmt} of {total_fmt}"
    form = f"{{desc}}: {count} {unit}, {{elapsed}}"
    return tqdm(
        desc=title,
        total=total,
        bar_format=form,
        delay=_PATIENCE_S,
        mininterval=0.5,
        leave=False,
        disable=not shown,
    )
