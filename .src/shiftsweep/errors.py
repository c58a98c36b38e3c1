"""The errors that reach a user as one message instead of a traceback."""


class InputError(ValueError):
    """A spec, a data file or an argument cannot be used. The command exits with status 2."""


class SettingError(InputError):
    """One setting is wrong. Whoever knows the file that it came from adds the place."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key = key
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}"


class SweepError(RuntimeError):
    """The sweep could not go on, as on a full disk. Finished trials are safe. Exit status 1."""


def one_line(error: BaseException) -> str:
    """An error's cause for a status line. Our own messages need no class name."""
    first = next(iter(str(error).strip().splitlines()), "")[:400]
    if isinstance(error, InputError):
        return first
    return f"{type(error).__name__}: {first}" if first else type(error).__name__
