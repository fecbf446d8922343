"""Where corpora are kept, and folders that are built once, whole or not at all."""

import hashlib
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import sentencepiece
from filelock import FileLock
from platformdirs import user_cache_path

from headcount.errors import UserError
from headcount.limits import MAX_INPUT_PIECES, MAX_TRAIN_PIECES
from headcount.storage import digest

# A generated corpus counts these among its inputs. Other corpora do not depend on them.
GENERATORS = ("generated.py", "grammar.py")
# Settings count by their values, and the other two only read a prepared corpus.
_NO_EFFECT = ("config.py", "batching.py", "audit.py")


def cache_folder() -> Path:
    return Path(os.environ.get("HEADCOUNT_CACHE") or user_cache_path("headcount")).expanduser().absolute()


def data_folder() -> Path:
    """Where corpora are looked for and downloaded to. It is written to only when one is missing."""
    return Path(os.environ.get("HEADCOUNT_DATA") or cache_folder() / "downloads").expanduser().absolute()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_version() -> str:
    modules = sorted(path for path in Path(__file__).parent.glob("*.py") if path.name not in GENERATORS + _NO_EFFECT)
    return digest([sentencepiece.__version__, MAX_TRAIN_PIECES, MAX_INPUT_PIECES, *map(file_hash, modules)])


def cached(kind: str, inputs: Any, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills. `inputs` is JSON that covers everything but the code that it depends on."""
    folder = cache_folder() / kind / digest([code_version(), inputs])
    if folder.is_dir():
        return folder
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise UserError(f"cannot write to {cache_folder()} ({error.strerror}); set HEADCOUNT_CACHE") from None
    try:
        if not folder.is_dir():
            _build_and_rename(folder, build)
    finally:
        lock.release()
    return folder


def _build_and_rename(folder: Path, build: Callable[[Path], None]) -> None:
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
    partial.mkdir()
    try:
        build(partial)
        for path in partial.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
