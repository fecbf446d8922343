"""The report's tables and figures in Weights & Biases."""

from typing import TYPE_CHECKING, Any

from headcount.report import frame, tables
from headcount.report.build import Report

if TYPE_CHECKING:
    import wandb


def log_report(report: Report, run: "wandb.Run") -> None:
    """Log to a run that the caller starts and finishes. No sentence of the corpus is sent."""
    import wandb

    findings = report.findings
    scores, rows = tables.scores(findings.boards[0], findings.boards), frame.summary_rows(findings)
    logged: dict[str, Any] = {
        "report/answer": findings.answer,
        "report/scores": wandb.Table(columns=[*scores.header], data=[*scores.rows]),
        "report/summary": wandb.Table(columns=[*rows[0]], data=[list(row.values()) for row in rows]),
    }
    logged |= {f"figures/{each.png.stem}": wandb.Image(str(each.png), caption=each.caption) for each in report.pictures}
    run.log(logged)
