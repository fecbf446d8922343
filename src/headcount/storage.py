"""Files that are either whole or absent, and that say which format they are in."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from headcount.errors import UserError

FORMAT = 1


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename, so that a crash or a full disk leaves the old file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as file:
        file.write(content)


def write_json(path: Path, record: dict[str, Any]) -> None:
    write_bytes(path, json.dumps({**record, "format": FORMAT}, indent=1, ensure_ascii=False).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    check_format(record.get("format") if isinstance(record, dict) else None, path)
    return record


def check_format(version: object, path: Path) -> None:
    if str(version) != str(FORMAT):
        raise UserError(f"{path} has format {version}, and this version of headcount reads format {FORMAT}")


def digest(value: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
