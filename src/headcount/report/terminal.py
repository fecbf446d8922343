"""The report in a terminal or a pipe."""

from itertools import chain

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from headcount.report import diagnostics, tables
from headcount.report.build import Report
from headcount.report.measures import BLEU, PERPLEXITY
from headcount.report.tables import Table
from headcount.report.wording import one_line

PROSE_WIDTH = 100
_UNLIMITED = 10_000
_NARROWEST_NAME = 8
_WIDEST_DIAGNOSTICS = 64  # Wider tables, such as those with a column for each layer, are only on the page.


def show(report: Report) -> None:
    findings = report.findings
    screen = Console()
    # A pipe has no width, and whoever reads it wants each row and each sentence on one line.
    width = screen.width if screen.is_terminal else _UNLIMITED
    console = Console(width=_UNLIMITED)

    def say(text: str, style: str = "") -> None:
        wrapped = Text(one_line(text), style).wrap(console, min(width, PROSE_WIDTH) if screen.is_terminal else width)
        for line in wrapped:
            line.rstrip()
            console.print(line)

    chosen: list[Table | None] = []
    for board in findings.tests:
        chosen.append(tables.scores(board, findings.boards, beside=[BLEU]))
        chosen += [tables.differences(board, metric, planning=False) for metric in (BLEU, PERPLEXITY)]
    measured = chain(*diagnostics.tables(findings.study))
    chosen += [table for table in measured if _number_width(table) <= _WIDEST_DIAGNOSTICS]
    say(findings.study.title, "bold")
    for table in filter(None, [*chosen, tables.costs(findings.study), tables.chosen(findings.study), *findings.beside]):
        console.print()
        say(table.title, "italic")
        console.print(_layout(table, width))
        if table.note:
            say(table.note, "dim")
    console.print()
    say(findings.answer, "bold")
    for line in filter(None, [findings.sensitivity, *(f"Note: {confound}" for confound in findings.confounds)]):
        say(line)
    console.print(Text(f"Report: {report.page}"))


def _number_width(table: Table) -> int:
    _, *columns = zip(table.header, *table.rows, strict=True)
    return sum(max(cell_len(one_line(cell)) for cell in column) + 2 for column in columns)


def _layout(table: Table, width: int) -> RichTable:
    """Numbers never wrap. Names fold into the room that is left, and a very narrow terminal wraps whole rows."""
    cells = [[Text(one_line(cell)) for cell in row] for row in [table.header, *table.rows]]
    layout = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    layout.add_column(cells[0][0], overflow="fold", max_width=max(_NARROWEST_NAME, width - _number_width(table)))
    for heading, numeric in zip(cells[0][1:], table.numeric[1:], strict=True):
        layout.add_column(heading, justify="right" if numeric else "left")
    for row in cells[1:]:
        layout.add_row(*row)
    return layout
