"""A study's numbers as tidy records: the DataFrame, the CSV files and the JSON file."""

import csv
import io
import math
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headcount.report import boards, diagnostics
from headcount.report.boards import Board, Entry
from headcount.report.findings import Findings, read_study
from headcount.report.measures import METRICS, Metric
from headcount.report.records import Study
from headcount.report.statistics import Inference

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]


def results(folder: str | Path) -> "pd.DataFrame":
    """One row for each arm and seed of the study in `folder`, finished or not.

    `bleu`, `chrf` and `perplexity` are on the main test set. Other sets have their name in front, as in `val_bleu`.
    """
    import pandas as pd  # Reports do without it, and it is slow to import.

    study = read_study(Path(folder))
    return pd.DataFrame(run_rows(study, boards.group(study))).infer_objects()


def run_rows(study: Study, grouped: list[Board]) -> list[Row]:
    rows = []
    for arm in study.arms:
        for run in arm.runs:
            row = {"arm": arm.name, "seed": run.seed, "status": run.status, **arm.settings, **arm.chosen}
            for board in grouped:
                entry = board.entry(arm)
                scores = run.evaluations[board.set].scores if entry and any(run is each for each in entry.runs) else {}
                prefix = "" if board is grouped[0] else f"{board.label}_"
                row |= {prefix + metric.key: scores.get(metric.key, math.nan) for metric in METRICS}
            row |= run.costs if run.result else {}
            rows.append(row | run.diagnostics | {"run": run.id, "reused": run.reused, "cause": run.cause})
    return rows


def summary_rows(findings: Findings) -> list[Row]:
    """One row for each set, arm and metric."""
    return [
        _summary(board, entry, metric) for board in findings.boards for entry in board.entries for metric in METRICS
    ]


def _summary(board: Board, entry: Entry, metric: Metric) -> Row:
    scores, comparison = entry.scores(metric), entry.comparisons.get(metric)
    finite = math.isfinite(scores.sum())
    inference = comparison and comparison.inference
    return {
        "set": board.label,
        "arm": entry.arm.name,
        "metric": metric.key,
        "seeds": len(scores),
        "planned_seeds": len(entry.arm.runs),
        "mean": float(scores.mean()) if finite and len(scores) else None,
        "sd": float(scores.std(ddof=1)) if finite and len(scores) > 1 else None,
        "scale": "log" if metric.is_perplexity else "points",
        "difference": comparison and comparison.difference.estimate,
        **(asdict(inference) if inference else {field.name: None for field in fields(Inference)}),
        "paired": comparison and comparison.difference.paired,
        "verdict": "baseline" if entry is board.baseline else comparison and comparison.verdict,
    }


def numbers(findings: Findings) -> Row:
    """The JSON form. It holds no corpus text, so it is also what shipped results commit."""
    study = findings.study
    keys = [key for members in diagnostics.families(study).values() for key in members.values()]
    arms = [
        {"arm": arm.name, **arm.costs}
        | {key: float(values.mean()) for key in keys if len(values := diagnostics.final_values(arm, key))}
        for arm in study.arms
    ]
    return {
        "name": study.name,
        "question": study.question,
        "baseline": study.baseline_name,
        "answer": findings.answer,
        "sensitivity": findings.sensitivity,
        "confounds": findings.confounds,
        "summary": summary_rows(findings),
        "arms": [_finite(row) for row in arms],
        "runs": [_finite(row) for row in run_rows(study, findings.boards)],
    }


def _finite(row: Row) -> Row:
    """JSON has no NaN or infinity."""
    return {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in row.items()}


def as_csv(rows: list[Row]) -> bytes:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(key)) for key in columns] for row in rows)
    # Without the byte order mark, Excel does not read the file as UTF-8.
    return text.getvalue().encode("utf-8-sig")


def _cell(value: Any) -> Any:
    # A spreadsheet would run such a text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
