"""The report's tables for a paper, in booktabs style."""

import re

from headcount.report import tables
from headcount.report.findings import Findings
from headcount.report.measures import BLEU, METRICS
from headcount.report.tables import Table
from headcount.report.wording import one_line

HEADER = r"""% Needs \usepackage{booktabs}. Use it with \input{table}, or copy the tables you want.
% Names in other scripts need a font that has them. For Chinese, with LuaLaTeX:
% \usepackage{fontspec}\setmainfont{WenQuanYi Micro Hei}
"""

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    # At the start of a row, [ and * would be read as arguments of the \\ before them.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "–": "--",
        "“": "``",
        "”": "''",
    }
    # Signs that this field's arm names hold, and that pdfLaTeX does not know as text.
    | {
        sign: f"$\\{name}$"
        for sign, name in zip(
            "√≤≥≈∞αβγδελμστΔ",
            "surd leq geq approx infty alpha beta gamma delta epsilon lambda mu sigma tau Delta".split(),  # noqa: SIM905
            strict=True,
        )
    }
)


def escape(text: str) -> str:
    # Two hyphens would become a dash.
    return r"-\kern0pt".join(part.translate(_ESCAPES) for part in re.split("-(?=-)", one_line(text)))


def render(findings: Findings) -> str:
    chosen: list[Table | None] = []
    for board in findings.tests:
        chosen.append(tables.scores(board, findings.boards, beside=[BLEU]))
        chosen += [tables.differences(board, metric, planning=False) for metric in METRICS]
    chosen += [tables.costs(findings.study), *findings.beside]
    return "\n".join([HEADER, *map(_float, filter(None, chosen))])


def _float(table: Table) -> str:
    def line(cells: list[str], numeric: list[bool]) -> str:
        escaped = [escape(cell) for cell in cells]
        signed = [
            re.sub(r"-(?=\d)", "$-$", cell) if number else cell for cell, number in zip(escaped, numeric, strict=True)
        ]
        return "    " + " & ".join(signed) + r" \\"

    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"  \centering\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{4pt}",
            rf"  \caption{{{escape(f'{table.title}. {table.note}'.strip())}}}",
            rf"  \begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
            r"    \toprule",
            line(table.header, [False] * len(table.header)),
            r"    \midrule",
            *(line(row, table.numeric) for row in table.rows),
            r"    \bottomrule",
            r"  \end{tabular}",
            "\\end{table}\n",
        ]
    )
