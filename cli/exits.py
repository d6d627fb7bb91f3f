"""Ending a command with an exit code."""


class Exit(BaseException):
    """Ends a command with this code. It bypasses Typer, whose own 2 is always a wrong call."""

    def __init__(self, code: int) -> None:
        self.code = code
