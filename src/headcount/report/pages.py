"""The report as one self-contained HTML page, and as Markdown."""

import base64
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from headcount.report import appendix, diagnostics, tables
from headcount.report.examples import examples
from headcount.report.findings import Findings
from headcount.report.measures import METRICS
from headcount.report.plotting import Picture
from headcount.report.statistics import POWER
from headcount.report.wording import one_line

METHOD = (
    "Scores are means over seeds. An interval carries seed noise (Welch's t) and test-set noise (one bootstrap over "
    "sentences, shared by all runs). p-values are Holm-corrected over the arms for each metric, and decide the verdict "
    "at the 5% level; intervals are not corrected. Perplexity is compared on its logarithm. "
    f"Detectable is the true gap that would be found {POWER:.0%} of the time, and seeds needed is the number for each "
    "arm that would find the gap seen, if it is the true one."
)
EXAMPLES_NOTE = (
    "For each arm, the sentences on which its chrF, averaged over seeds, is furthest above and below the baseline's. "
    "The translation shown is that of the seed nearest the average."
)


def render(findings: Findings, pictures: list[Picture]) -> dict[str, str]:
    """The text of each page, by file name."""
    study = findings.study
    results = {
        board: [
            tables.scores(board, findings.boards),
            *filter(None, (tables.differences(board, metric) for metric in METRICS)),
        ]
        for board in findings.boards
    }
    context = {
        "findings": findings,
        "method": METHOD,
        "results": [table for board in findings.tests for table in results[board]]
        + list(filter(None, [tables.costs(study), tables.chosen(study), *findings.beside])),
        "validation": [
            table
            for board in findings.boards
            if board not in findings.tests and board.scored
            for table in results[board]
        ],
        "pictures": [picture for picture in pictures if not picture.is_diagnostic],
        "diagnostic_pictures": [picture for picture in pictures if picture.is_diagnostic],
        "diagnostics": diagnostics.tables(study),
        "examples": examples(findings.boards[0]),
        "examples_note": EXAMPLES_NOTE,
        "facts": appendix.facts(findings),
        "runs": appendix.runs(findings),
        "configs": appendix.configs(findings),
    }
    html = Environment(autoescape=True)
    markdown = Environment(finalize=escape_markdown)
    pages = {}
    for name, environment in (("report.html", html), ("report.md", markdown)):
        environment.loader, environment.undefined = PackageLoader("headcount.report"), StrictUndefined
        environment.trim_blocks = environment.lstrip_blocks = environment.keep_trailing_newline = True
        environment.filters |= {"embedded": _embedded, "verbatim": _Verbatim}
        pages[name] = environment.get_template(f"{name}.jinja").render(context)
    return pages


class _Verbatim(str):
    """Markdown that must not be escaped."""


def escape_markdown(value: object) -> str:
    if isinstance(value, _Verbatim):
        return value
    # Besides the inline marks, whatever would open a list or underline a heading at the start of a line.
    return re.sub(r"[\\`*_\[\]<>#|&~$]|^[-+=](?![\d.])|(?<=\d)[.)](?= |$)", r"\\\g<0>", one_line(value).strip())


def _embedded(png: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(png.read_bytes()).decode()
