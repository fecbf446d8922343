"""JSON Lines, Parquet and Arrow: rows with named columns, flat or nested as in Hugging Face's `translation`."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from headcount.data.config import DataConfig
from headcount.data.splits import Row
from headcount.data.store import BATCH_PAIRS
from headcount.data.text import one_line, open_bytes, raw_lines
from headcount.errors import UserError


@lru_cache(maxsize=256)
def _matches(wanted: str, names: tuple[str, ...]) -> list[str]:
    """`de` finds a column `de`, or failing that ` DE` or `translation.de`."""
    loose = "." + wanted.strip().casefold()
    return [wanted] if wanted in names else [name for name in names if f".{name.strip().casefold()}".endswith(loose)]


def _column(wanted: str, names: tuple[str, ...], where: str) -> str:
    matches = _matches(wanted, names)
    if len(matches) != 1:
        raise UserError(
            f"{where} has {'several columns' if matches else 'no column'} called {wanted}; "
            f"set data.source and data.target to two of {list(names[:20])}"
        )
    return matches[0]


def _text(value: Any, column: str, origin: object, number: int) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise UserError(f"{origin}, line {number}: {column} holds a {type(value).__name__}; it must hold text")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UserError(f"{origin}, line {number}: {column} holds half of a \\u escape pair; remove it") from None
    return one_line(value)


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def json_rows(path: Path, config: DataConfig) -> Iterator[Row]:
    # A number keeps its spelling. NaN is how pandas writes an empty cell.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    for number, line in enumerate(raw_lines(path, config.encoding, "data.encoding"), 1):
        if not line.strip():
            continue
        try:
            if not isinstance(record := decoder.decode(line), dict):
                raise json.JSONDecodeError("Expecting '{'", line, 0)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {number} is not one whole JSON object ({error.msg}); put one object on each line"
            ) from None
        flat = _flatten(record)
        columns = [_column(name, tuple(flat), f"{path}, line {number}") for name in (config.source, config.target)]
        source, target = (_text(flat[column], column, path, number) for column in columns)
        yield number, source, target


def arrow_rows(tables: Iterable[Any], origin: str, config: DataConfig) -> Iterator[Row]:
    number = 0
    for table in tables:
        table = table.flatten()
        source, target = (_column(name, tuple(table.column_names), origin) for name in (config.source, config.target))
        for left, right in zip(table[source].to_pylist(), table[target].to_pylist(), strict=True):
            number += 1
            yield number, _text(left, source, origin, number), _text(right, target, origin, number)


def parquet_rows(path: Path, config: DataConfig) -> Iterator[Row]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with open_bytes(path) as file:
        try:
            batches = ParquetFile(file).iter_batches(BATCH_PAIRS)
            yield from arrow_rows((pyarrow.Table.from_batches([batch]) for batch in batches), str(path), config)
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"{path} is not a whole Parquet file: {one_line(str(error))}") from None
