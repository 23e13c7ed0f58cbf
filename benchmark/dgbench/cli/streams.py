"""Makes stdout and stderr safe to write to, so that a problem with output stops no work."""

import io
import sys
from typing import Any, TextIO


class _Output(io.FileIO):
    """A file or pipe. After its first error, it drops what is written."""

    error: OSError | None = None

    def write(self, content: Any, /) -> int:
        if self.error is None:
            try:
                return super().write(content)
            except OSError as error:
                self.error = error
        return len(content)


def guard() -> None:
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)


def output_error() -> OSError | None:
    """The reason why some of stdout was lost, if it was."""
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if not isinstance(raw, _Output):
        return None
    sys.stdout.flush()
    return raw.error


def _guarded(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):  # such as None, for a closed one
        return stream
    if stream.errors == "strict":  # a character that the encoding lacks is written as \u6771
        stream.reconfigure(errors="backslashreplace")
    if stream.isatty():
        return stream
    return io.TextIOWrapper(
        io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False)),
        stream.encoding,
        stream.errors,
        line_buffering=stream.line_buffering or stream.write_through,
    )
