"""What the report's figures share: their files, and how an arm is drawn and named."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from rich.cells import cell_len, chop_cells

from headcount.report import style
from headcount.report.records import Arm, Study
from headcount.report.wording import one_line

_MARKERS = "os^Dv<P"
_LABEL_CELLS = 26
_CELLS_ACROSS = 88
_LINE_HEIGHT = 0.16  # Inches.


@dataclass(frozen=True)
class Picture:
    png: Path
    caption: str
    is_diagnostic: bool = False

    @property
    def pdf(self) -> Path:
        return self.png.with_suffix(".pdf")


@dataclass
class Album:
    folder: Path
    pictures: list[Picture] = field(default_factory=list)

    @contextmanager
    def draw(self, name: str, caption: str, height: float, is_diagnostic: bool = False) -> Iterator[Figure]:
        picture = Picture(self.folder / f"{name}.png", caption, is_diagnostic)
        with style.drawing([picture.png, picture.pdf], height) as figure:
            yield figure
        self.pictures.append(picture)


def look(study: Study, arm: Arm) -> dict[str, Any]:
    """The same in every figure. The baseline is black, and no two of the first 42 other arms look alike."""
    if arm is study.baseline:
        return {"color": style.INK, "marker": "X"}
    number = [each for each in study.arms if each is not study.baseline].index(arm)
    return {"color": style.PALETTE[number % len(style.PALETTE)], "marker": _MARKERS[number % len(_MARKERS)]}


def label(name: object, cells: int = _LABEL_CELLS) -> str:
    # A Chinese character is two cells wide, which textwrap does not know.
    return "\n".join(part for line in textwrap.wrap(one_line(name), cells) for part in chop_cells(line, cells))


def rows_height(names: Sequence[object]) -> float:
    """Inches for an axis that lists these names."""
    return len(names) * (0.07 + _LINE_HEIGHT * max(label(name).count("\n") + 1 for name in names))


def _legend_columns(arms: Sequence[Arm]) -> int:
    widest = min(_LABEL_CELLS, max(cell_len(arm.name) for arm in arms))
    rows = math.ceil(len(arms) / (_CELLS_ACROSS // (widest + 7)))
    return math.ceil(len(arms) / rows)


def legend_height(arms: Sequence[Arm]) -> float:
    return 0.1 + rows_height([arm.name for arm in arms]) / len(arms) * math.ceil(len(arms) / _legend_columns(arms))


def legend(figure: FigureBase, study: Study, arms: Sequence[Arm], **line: Any) -> None:
    handles = [Line2D([], [], **(look(study, arm) | line)) for arm in arms]
    labels = [label(arm.name) for arm in arms]
    figure.legend(
        handles, labels, loc="outside upper center", ncols=_legend_columns(arms), columnspacing=1.2, handletextpad=0.5
    )
