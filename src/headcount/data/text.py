"""Lines of text from files and streams. Only a line feed ends a line, so that two sides cannot drift apart."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any, BinaryIO

from headcount.errors import UserError

MAX_LINE_CHARACTERS = 100_000

# Text is decoded a block at a time. Marking bad bytes, with a character that no text holds, finds their line.
_UNDECODABLE = "\udcff"
codecs.register_error("headcount.mark", lambda error: (_UNDECODABLE, error.end))


def one_line(text: str) -> str:
    """A sentence without padding, and with a space for each character that some program takes for a line end."""
    return " ".join(text.splitlines()).strip()


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The content of a file, gzipped or not."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged or incomplete gzip file: {error}") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None


def raw_lines(file: Path | BinaryIO, encoding: str, option: str) -> Iterator[str]:
    """Each line as it stands, without its line end or byte-order mark."""
    if not isinstance(file, Path):
        yield from _decode(file, str(getattr(file, "name", "the input")), encoding, option, "\n")
        return
    with open_bytes(file) as stream:
        start = stream.peek(io.DEFAULT_BUFFER_SIZE)
        # Spreadsheets on a Mac end every line with a carriage return alone.
        newline = "\r" if start.count(b"\r") > 1 and b"\n" not in start else "\n"
        yield from _decode(stream, str(file), encoding, option, newline)


def _decode(stream: IO[bytes], name: str, encoding: str, option: str, newline: str) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(stream, encoding, errors="headcount.mark", newline=newline)
    except LookupError:
        raise UserError(f"{option}={encoding} is not a text encoding; try utf-8, cp1252 or utf-16") from None
    number = 0
    try:
        while line := text.readline(MAX_LINE_CHARACTERS + len("\ufeff\r\n")):
            number += 1
            # UTF-16 without a byte-order mark passes for UTF-8 with a NUL after each letter.
            if _UNDECODABLE in line or (number == 1 and line.count("\0") >= len(line) / 3):
                raise UserError(
                    f"{name}, line {number} is not {encoding} text; "
                    f"set {option} to the file's encoding, such as cp1252 or utf-16"
                )
            # Files that were joined with `cat` keep their byte-order marks.
            line = line.removesuffix("\n").rstrip("\r").removeprefix("\ufeff")
            if len(line) > MAX_LINE_CHARACTERS:
                raise UserError(
                    f"{name}, line {number} is longer than {MAX_LINE_CHARACTERS:,} characters; "
                    "put one sentence on each line"
                )
            yield line
    except UnicodeError as error:
        raise UserError(f"{name}, line {number + 1} is not {encoding} text ({error}); check {option}") from None
    finally:
        if not stream.closed:
            text.detach()  # The stream is the caller's to close.


def read_lines(file: Path | BinaryIO, encoding: str = "utf-8", option: str = "data.encoding") -> Iterator[str]:
    """One sentence for each line, blank ones included, as soon as it arrives. `option` is what sets `encoding`."""
    return map(one_line, raw_lines(file, encoding, option))


def aligned_lines(source: Path, target: Path, encoding: str, option: str) -> Iterator[tuple[int, str, str]]:
    """The line number and both sentences. Blank lines at the end of the longer file are not a mismatch."""
    lines = zip_longest(read_lines(source, encoding, option), read_lines(target, encoding, option))
    for number, (left, right) in enumerate(lines, 1):
        if left is not None and right is not None:
            yield number, left, right
        elif left or right:
            counts = [sum(1 for _ in raw_lines(path, encoding, option)) for path in (source, target)]
            raise UserError(
                f"{source} has {counts[0]} lines and {target} has {counts[1]}; they must match line for line"
            )


def read_aligned(
    source: Path, reference: Path, encoding: str = "utf-8", option: str = "data.encoding"
) -> tuple[list[str], list[str]]:
    rows = list(aligned_lines(source, reference, encoding, option))
    return [row[1] for row in rows], [row[2] for row in rows]
