"""CSV and TSV as spreadsheets and scripts save them. Every cell is text, and a doubtful row is refused by its line."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from headcount.data.config import DataConfig
from headcount.data.splits import Row
from headcount.data.text import one_line, raw_lines
from headcount.errors import UserError

_DELIMITERS = "\t,;|"
# The header is looked for in this many lines, since a title and notes may stand above it.
_HEAD_LINES = 50

Record = tuple[int, list[str]]


def delimited_rows(path: Path, config: DataConfig) -> Iterator[Row]:
    head = list(islice(_lines(path, config), _HEAD_LINES))
    if not any(map(str.strip, head)):
        return
    names = [config.source.strip().casefold(), config.target.strip().casefold()]
    delimiter, header_line, header = _find_header(head, names) or (_delimiter(head), 0, [])
    quoted = config.quoted
    if quoted is None:
        quoted = delimiter in ",;" or _quotes_enclose_cells(_lines(path, config), delimiter)
    records = (
        (number, cells)
        for number, cells in _records(path, config, delimiter, quoted, skip=header_line)
        # Files that were joined end to end repeat their header.
        if any(cells) and not (header and cells[0].casefold() == header[0] and _names(cells) == header)
    )
    first = list(islice(records, _HEAD_LINES))
    if config.columns:
        columns, width = [number - 1 for number in config.columns], None
    elif header:
        if repeated := [name for name in names if header.count(name) > 1]:
            raise UserError(f"{path} has two columns called {repeated[0]}; rename one, or set data.columns")
        columns, width = [header.index(name) for name in names], len(header)
    else:
        _require_sentences(path, config, [cells for _, cells in first])
        columns, width = [0, 1], len(first[0][1])
    needed = max(columns) + 1
    for part in (first, records):
        for number, cells in part:
            if len(cells) < needed or (width and any(cells[width:])):
                raise UserError(
                    f"{path}, line {number} has {len(cells)} cells where {width or needed} were expected; "
                    f"look for a missing {delimiter!r}, or a {delimiter!r} or line break in a cell that is not quoted"
                )
            yield number, cells[columns[0]], cells[columns[1]]


def _lines(path: Path, config: DataConfig) -> Iterator[str]:
    # The csv module would end a row at a stray carriage return.
    return (line.replace("\r", " ") + "\n" for line in raw_lines(path, config.encoding, "data.encoding"))


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(head: list[str], names: list[str]) -> tuple[str, int, list[str]] | None:
    for number, line in enumerate(head, 1):
        for delimiter in _DELIMITERS:
            # A script may write its header as a comment.
            header = _names(_cells(line.removeprefix("#"), delimiter))
            if all(name in header for name in names):
                below = [_names(_cells(line, delimiter)) for line in head[number : number + 1]]
                # Columns of language codes look like a header, but on every row.
                codes = any(a == b and a in names for row in below for a, b in zip(header, row, strict=False))
                return None if codes and below != [header] else (delimiter, number, header)
    return None


def _delimiter(head: list[str]) -> str:
    """Without a header: a tab if lines have one, since sentences do not, or else what splits them most evenly."""
    lines = [line for line in head if line.strip()]

    def even_lines(delimiter: str) -> int:
        widths = [len(_cells(line, delimiter)) for line in lines]
        return max((widths.count(width) for width in widths if width > 1), default=0)

    if sum("\t" in line for line in lines) > len(lines) / 2:
        return "\t"
    return max(_DELIMITERS, key=even_lines)


def _quotes_enclose_cells(lines: Iterable[str], delimiter: str) -> bool:
    """Most TSV has no quoting, and a sentence may begin with a quote; but spreadsheets quote TSV as they do CSV.

    Quotes enclose cells if all of them are where a CSV writer would put them, and some of them had to be there.
    """
    raw: list[str] = []
    needed, everywhere = False, True

    def remembered() -> Iterator[str]:
        for line in lines:
            raw.append(line)
            yield line

    with suppress(csv.Error):
        for cells in csv.reader(remembered(), delimiter=delimiter, strict=True):
            text = "".join(raw)
            raw.clear()
            if '"' not in text:
                everywhere = everywhere and not "".join(cells).strip()
                continue
            for cell in cells:
                enclosed = '"' + cell.replace('"', '""') + '"' in text
                # A quotation that opens on one line and closes on a later one looks like a cell with both of these.
                if ('"' in cell and not enclosed) or (delimiter in cell and "\n" in cell):
                    return False
                needed = needed or any(mark in cell for mark in ('"', "\n", delimiter))
                everywhere = everywhere and (enclosed or not any(map(str.isalpha, cell)))
        return needed or everywhere
    return False


def _records(path: Path, config: DataConfig, delimiter: str, quoted: bool, skip: int) -> Iterator[Record]:
    """The cells of each row after line `skip`, and the line on which the row starts."""
    reader = csv.reader(
        islice(_lines(path, config), skip, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    start = skip + 1
    try:
        for cells in reader:
            _refuse_swallowed_rows(cells, delimiter)
            yield start, [one_line(cell) for cell in cells]
            start = skip + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start} has a quote that does not enclose a cell ({error}); "
            "double the quotes inside a quoted cell, or set data.quoted=false if all quotes are text"
        ) from None


def _refuse_swallowed_rows(cells: list[str], delimiter: str) -> None:
    # An unclosed quote takes in whole rows, up to the next quote that happens to end a cell. In them, unlike in
    # prose, a word follows the delimiter directly.
    for cell in cells:
        if "\n" in cell and re.search(rf"\D{re.escape(delimiter)}[^\s\d]", cell):
            raise csv.Error("it runs on into the next row")


def _require_sentences(path: Path, config: DataConfig, rows: list[list[str]]) -> None:
    """With no header of the given names, the first two columns are used only if they plainly hold sentences."""

    def is_prose(cell: str) -> bool:
        ends_a_sentence = re.search(r"\w\W*[.!?。！？؟।]\W*$", cell)
        return any(map(str.isalpha, cell)) and bool(ends_a_sentence or len(cell.split()) > 3)

    def is_label(column: int) -> bool:
        # Ids, dates and scores have no spaces. Nor has a word list, but in ASCII and beside sentences it is rare.
        return all(re.fullmatch(r"[!-~]*(?<![.!?])", "".join(row[column : column + 1])) for row in rows)

    first = rows[0] if rows else []
    if len(first) < 2 or not (all(first[:2]) and any(map(is_prose, first[:2]))) or is_label(0) or is_label(1):
        shown = next((row for row in rows if sum(map(bool, row)) > 1), first)
        raise UserError(
            f"{path} has no columns called {config.source} and {config.target}; its first row "
            f"{'is' if shown is first else 'below the title is'} {[cell[:40] for cell in shown[:12]]}. "
            "Set data.source and data.target to the columns' names, "
            "or data.columns=[1,2] to their positions if there is no header"
        )
