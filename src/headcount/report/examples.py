"""The test sentences on which an arm and the baseline differ most."""

from dataclasses import dataclass

import numpy as np

from headcount.report import measures
from headcount.report.boards import Board, Entry

EACH_WAY = 2


@dataclass(frozen=True)
class Translation:
    arm: str
    seed: int
    text: str
    chrf: float  # The mean over seeds.


@dataclass(frozen=True)
class Example:
    line: int
    source: str
    reference: str
    translations: tuple[Translation, Translation]  # The baseline's, then the arm's.


def examples(board: Board) -> dict[str, list[Example]]:
    """By arm. Ranked by chrF averaged over seeds, so that one run's slip does not pass for the arm's habit."""
    baseline = board.baseline
    if not baseline or not baseline.evaluations[0].folder:
        return {}
    sources, references = (baseline.evaluations[0].lines(name) for name in ("sources", "references"))
    scores = {
        entry: np.array([measures.chrf(each.statistics["chrf"]) for each in entry.evaluations])
        for entry in board.scored
    }

    def typical(entry: Entry, line: int) -> Translation:
        seeds = scores[entry][:, line]
        index = np.abs(seeds - seeds.mean()).argmin()
        return Translation(
            entry.arm.name, entry.runs[index].seed, entry.evaluations[index].lines("hypotheses")[line], seeds.mean()
        )

    found = {}
    for entry in board.scored:
        gaps = scores[entry].mean(0) - scores[baseline].mean(0)
        lines = [
            int(line)
            for sign in (1, -1)
            for line in np.argsort(-sign * gaps, kind="stable")[:EACH_WAY]
            if sign * gaps[line] > 1e-9
        ]
        if lines:
            found[entry.arm.name] = [
                Example(line + 1, sources[line], references[line], (typical(baseline, line), typical(entry, line)))
                for line in lines
            ]
    return found
