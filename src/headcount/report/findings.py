"""A study's stored results turned into everything that the forms of the report say."""

from dataclasses import dataclass
from pathlib import Path

from headcount import locations
from headcount.errors import UserError
from headcount.report import boards, shipped, tables
from headcount.report.answer import answer, sensitivity
from headcount.report.boards import Board
from headcount.report.confounds import confounds
from headcount.report.records import VALIDATION, Study, read_manifest
from headcount.report.tables import Table


@dataclass(frozen=True)
class Findings:
    study: Study
    boards: list[Board]
    answer: str
    sensitivity: str
    confounds: list[str]
    beside: list[Table]  # Published and shipped figures.

    @property
    def tests(self) -> list[Board]:
        """The main board and the other test sets. Validation stands beside them."""
        return [board for board in self.boards if board.set != VALIDATION or board.set == self.boards[0].set]


def locate(folder: Path) -> Path:
    """The folder itself, or the package's copy for `experiments/<name>` typed outside a checkout."""
    if not folder.exists() and folder.parent == Path("experiments"):
        folder = locations.EXPERIMENTS / folder.name
    if (folder / "manifest.json").is_file() or shipped.has_results(folder):
        return folder
    if (folder / "study.yaml").is_file():
        raise UserError(f"{folder} has no stored results; `headcount study {folder / 'study.yaml'}` runs it")
    known = sorted(path.parent for pattern in ("*", "studies/*") for path in folder.glob(f"{pattern}/manifest.json"))
    example = known[0] if known else "runs/studies/<name> or experiments/<name>"
    raise UserError(f"{folder} is not a study's folder; give one such as {example}")


def read_study(folder: Path) -> Study:
    folder = locate(folder)
    return shipped.read(folder) if shipped.has_results(folder) else read_manifest(folder)


def analyse(study: Study) -> Findings:
    grouped = boards.group(study)
    for board in grouped:
        boards.compare(board)
    main = grouped[0]
    beside = [tables.published(study, main)]
    if study.shipped and shipped.has_results(locations.EXPERIMENTS / study.shipped):
        beside.append(tables.shipped(main, shipped.read(locations.EXPERIMENTS / study.shipped)))
    return Findings(
        study, grouped, answer(study, main), sensitivity(main), confounds(study, grouped), list(filter(None, beside))
    )
