"""The errors that we raise on purpose."""

import traceback


class Error(Exception):
    """Base of every error that Ansor Explorer raises on purpose."""


class DefinitionError(Error):
    """A workload cannot be tuned as it is written."""


class StepError(Error):
    """A transform step does not fit the loop nest that it was applied to."""


class FileError(Error):
    """A file cannot be read or written."""


def explain(error: BaseException) -> str:
    """Our own errors say it all. Of any other, the traceback is part of the reason."""
    return str(error) if isinstance(error, Error) else "".join(traceback.format_exception(error))
