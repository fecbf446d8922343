"""`data=files`: a user's own corpus, as two aligned text files or one table."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from headcount.data.cache import file_hash
from headcount.data.config import DataConfig, refuse_if_set
from headcount.data.delimited import delimited_rows
from headcount.data.records import json_rows, parquet_rows
from headcount.data.splits import Row, Split, Splits, check_test_names
from headcount.data.text import aligned_lines
from headcount.errors import UserError

TABLE_READERS: dict[str, Callable[[Path, DataConfig], Iterator[Row]]] = {
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".json": json_rows,
    ".parquet": parquet_rows,
}
_UNREADABLE = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "save the sheet as CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"), "unpack it first"),
    **dict.fromkeys((".tmx", ".xml", ".sgm"), "convert it to aligned text files or a table"),
}


def suffix(path: str | Path) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def locate(config: DataConfig) -> Splits:
    if config.train is None:
        raise UserError("data=files needs data.train=TABLE or data.train=[SOURCE_FILE,TARGET_FILE]")
    if config.columns is not None and (len(config.columns) != 2 or min(config.columns) < 1):
        raise UserError("data.columns is the source's and the target's position, counted from 1, as in [1,2]")
    tests = _named_tests(config.test)
    given = [value for value in (config.train, config.val, *tests.values()) if value is not None]
    if all(map(_is_aligned_pair, given)):
        refuse_if_set(config, ["columns", "quoted"], "without a CSV or TSV file")
    return Splits(
        _split(config.train, "train", config),
        None if config.val is None else _split(config.val, "val", config),
        {name: None if value is None else _split(value, "test", config) for name, value in tests.items()},
    )


def _is_aligned_pair(value: Any) -> bool:
    if not isinstance(value, list) or len(value) != 2:
        return False
    return all(isinstance(path, str) and suffix(path) not in TABLE_READERS for path in value)


def _named_tests(value: Any) -> dict[str, Any]:
    """One set, a list of sets that are named after their files, or a mapping from names to sets."""
    if isinstance(value, dict):
        named = [(str(name), files) for name, files in value.items()]
    elif isinstance(value, list) and not _is_aligned_pair(value):
        firsts = [files[0] if isinstance(files, list) and files else files for files in value]
        named = [(Path(str(path).removesuffix(".gz")).stem, files) for path, files in zip(firsts, value, strict=True)]
    else:
        named = [("test", value)]
    check_test_names([name for name, _ in named])
    return dict(named)


def _split(value: Any, key: str, config: DataConfig) -> Split:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        path = _existing(value, key)
        # Any other file on its own is taken for delimited text, as a spreadsheet's .txt export is.
        reader = TABLE_READERS.get(suffix(path), delimited_rows)
        settings = [config.encoding, config.source, config.target, config.columns, config.quoted]
        return Split(str(path), [file_hash(path), suffix(path), settings], partial(reader, path, config))
    if not _is_aligned_pair(value):
        raise UserError(f"data.{key}={value} is neither one table nor two text files as [SOURCE_FILE,TARGET_FILE]")
    source, target = (_existing(path, key) for path in value)
    if [suffix(source), suffix(target)] == [f".{config.target.lower()}", f".{config.source.lower()}"]:
        raise UserError(f"data.{key} has the {config.target} file first, but data.source={config.source}; swap them")
    rows = partial(aligned_lines, source, target, config.encoding, "data.encoding")
    return Split(f"{source} and {target}", [file_hash(source), file_hash(target), config.encoding], rows)


def _existing(name: str, key: str) -> Path:
    path = Path(name).expanduser()
    if path.is_dir():
        raise UserError(f"data.{key}: {path} is a folder; name a file, or use data=hub data.id=FOLDER")
    if not path.is_file():
        raise UserError(f"data.{key}: there is no file {path.absolute()}")
    if advice := _UNREADABLE.get(suffix(path)):
        raise UserError(f"data.{key}: headcount does not read {suffix(path)} files such as {path}; {advice}")
    return path
