"""The errors that we raise on purpose."""


class Error(Exception):
    """Base of every error that Ansor Explorer raises on purpose."""


class DefinitionError(Error):
    """A workload cannot be tuned as it is written."""


class StepError(Error):
    """A transform step does not fit the loop nest that it was applied to."""


class FileError(Error):
    """A file cannot be read or written."""
