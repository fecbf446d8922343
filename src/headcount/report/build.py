"""Write every form of a study's report."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from headcount.errors import UserError
from headcount.report import curves, figures, frame, latex, pages, shipped
from headcount.report.findings import Findings, analyse, locate, read_study
from headcount.report.merge import merged
from headcount.report.plotting import Album, Picture
from headcount.storage import write_bytes, write_json

# Not beside shipped results: those are under version control, or inside an installed package.
SHIPPED_REPORTS = Path("runs", "reports")
NUMBERS = "report.json"
_LOCK = ".report.lock"


@dataclass(frozen=True)
class Report:
    findings: Findings
    folder: Path
    pictures: list[Picture]  # The main one first.

    @property
    def page(self) -> Path:
        return self.folder / "report.html"


def write_report(folder: Path, out: Path | None = None) -> Report:
    """Report on the study in `folder`: a study's own folder, or one with shipped results."""
    folder = locate(folder)
    if out and out.exists() and not (out / NUMBERS).exists() and any(path.name != _LOCK for path in out.iterdir()):
        raise UserError(f"{out} holds other files, which the report might replace; give --out a new or empty folder")
    out = out or (SHIPPED_REPORTS / folder.resolve().name if shipped.has_results(folder) else folder / "report")
    out.mkdir(parents=True, exist_ok=True)
    # Two launches of one study end at about the same time.
    with FileLock(out / _LOCK):
        findings = analyse(read_study(folder))
        numbers = frame.numbers(findings)
        write_json(out / NUMBERS, numbers)
        write_bytes(out / "runs.csv", frame.as_csv(numbers["runs"]))
        write_bytes(out / "summary.csv", frame.as_csv(numbers["summary"]))
        write_bytes(out / "table.tex", latex.render(findings).encode())
        pictures = _draw(findings, out / "figures")
        for name, text in pages.render(findings, pictures).items():
            write_bytes(out / name, text.encode())
    return Report(findings, out, pictures)


def _draw(findings: Findings, folder: Path) -> list[Picture]:
    if folder.exists():
        shutil.rmtree(folder)
    study, main, album = findings.study, findings.boards[0], Album(folder)
    if main.scored:
        figures.sweep(album, study, main, "")
        figures.heat_map(album, study, main)
        figures.forest(album, main, "")
        figures.cost(album, study, main)
        curves.lengths(album, study, main, "")
    curves.learning(album, study, main)
    for number, board in enumerate(findings.tests[1:], 2):
        # A board with one arm of several is that arm's own test set, and has nothing to compare.
        if len(board.scored) >= min(2, len(study.arms)):
            figures.sweep(album, study, board, f"-{number}")
            figures.forest(album, board, f"-{number}")
            curves.lengths(album, study, board, f"-{number}")
    curves.diagnostics(album, study)
    return album.pictures


def with_exported(report: Report, destination: Path) -> Report:
    """The report on a study's runs together with those that `destination` holds."""
    if not shipped.has_results(destination):
        return report
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shipped.write(report.findings.study, folder)
        shipped.write(merged(shipped.read(destination), shipped.read(folder)), folder)
        return write_report(folder, SHIPPED_REPORTS / destination.resolve().name)


def export(report: Report, destination: Path) -> Path:
    """Write the shipped form of a report's study, and return its folder."""
    if not report.findings.boards[0].scored:
        raise UserError("no run of this study has finished, so there is nothing to export")
    shipped.write(report.findings.study, destination)
    results = destination / shipped.RESULTS
    # From the exported study and not the original, so that no path can reach this file either.
    write_json(results / NUMBERS, frame.numbers(analyse(shipped.read(destination))))
    write_bytes(results / "figure.png", report.pictures[0].png.read_bytes())
    for picture in report.pictures:
        if picture.is_diagnostic:
            write_bytes(results / picture.png.name, picture.png.read_bytes())
    return results
