"""Scores grouped so that everything on one board shares a test set and a scoring protocol, and compared there."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from headcount.report.measures import METRICS, Metric, resample
from headcount.report.records import VALIDATION, Arm, Evaluation, Run, Study
from headcount.report.statistics import ALPHA, Difference, Inference, Sample, difference, infer

BETTER, WORSE, UNCLEAR, UNTESTED = "better", "worse", "not distinguishable", "no verdict"


@dataclass(frozen=True)
class Comparison:
    """An arm minus the baseline."""

    metric: Metric
    difference: Difference
    inference: Inference | None

    @property
    def lost_to_correction(self) -> bool:
        """The interval excludes zero, and yet there is no finding."""
        return bool(self.inference and self.inference.p <= ALPHA < self.inference.p_holm)

    @property
    def verdict(self) -> str:
        if not self.inference:
            return UNTESTED
        if not self.inference.significant:
            return UNCLEAR
        return BETTER if (self.difference.estimate > 0) != self.metric.is_perplexity else WORSE


@dataclass(eq=False)
class Entry:
    """One arm on one board."""

    arm: Arm
    runs: list[Run]
    evaluations: list[Evaluation]
    comparisons: dict[Metric, Comparison] = field(default_factory=dict)

    def scores(self, metric: Metric) -> np.ndarray:
        return np.array([evaluation.scores[metric.key] for evaluation in self.evaluations], dtype=float)

    @property
    def tokenizers(self) -> set[str]:
        return {evaluation.scores["tokenizer_hash"] for evaluation in self.evaluations}


@dataclass(eq=False)
class Board:
    set: str
    label: str  # The set's name, numbered if the study holds several versions of it.
    entries: list[Entry]  # With those of arms that have no score yet.
    baseline: Entry | None

    @property
    def title(self) -> str:
        return "validation" + self.label.removeprefix(VALIDATION) if self.set == VALIDATION else self.label

    @property
    def scored(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.runs]

    @property
    def reference(self) -> Entry:
        """The entry whose protocol and tokenizer stand for the board's. There must be a score."""
        return self.baseline or self.scored[0]

    def comparable(self, metric: Metric) -> list[Entry]:
        if not metric.is_perplexity:
            return self.scored
        return [entry for entry in self.scored if entry.tokenizers == self.reference.tokenizers]

    def comparisons(self, metric: Metric) -> list[tuple[Arm, Comparison]]:
        return [(entry.arm, entry.comparisons[metric]) for entry in self.entries if metric in entry.comparisons]

    def entry(self, arm: Arm) -> Entry | None:
        return next((entry for entry in self.entries if entry.arm is arm), None)


def protocol(evaluation: Evaluation) -> tuple[str, str]:
    return evaluation.scores["set_hash"], evaluation.scores["signature"]


def group(study: Study) -> list[Board]:
    """The main board comes first, and validation last."""
    arms = [study.baseline, *study.arms]
    names = sorted(dict.fromkeys(name for arm in arms for name in arm.sets), key=lambda name: name == VALIDATION)
    return [board for name in names or [VALIDATION] for board in _boards_of_set(study, name)]


def _boards_of_set(study: Study, name: str) -> list[Board]:
    versions: dict[tuple[str, str], dict[Arm, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for arm in study.arms:
        for run in arm.done:
            if name in run.evaluations:
                versions[protocol(run.evaluations[name])][arm].append(run)
    waiting = [arm for arm in study.arms if not arm.done and (name in arm.sets or not arm.sets)]
    boards = []
    for number, runs in enumerate(sorted(versions.values(), key=lambda runs: study.baseline not in runs) or [{}], 1):
        arms = [arm for arm in study.arms if arm in runs or (number == 1 and arm in waiting)]
        entries = [Entry(arm, runs.get(arm, []), [run.evaluations[name] for run in runs.get(arm, [])]) for arm in arms]
        baseline = next((entry for entry in entries if entry.arm is study.baseline and entry.runs), None)
        boards.append(Board(name, name if number == 1 else f"{name} ({number})", entries, baseline))
    return boards


def compare(board: Board) -> None:
    """Fill in each entry's comparisons with the baseline. One metric on one board is one family of tests."""
    baseline = board.baseline
    if not baseline or len(board.scored) < 2:
        return
    evaluations = [evaluation for entry in board.scored for evaluation in entry.evaluations]
    resampled = resample([evaluation.statistics for evaluation in evaluations])
    row_of = {id(evaluation): row for row, evaluation in enumerate(evaluations)}
    sentences = len(evaluations[0].statistics["nll"])

    def sample(entry: Entry, metric: Metric, shared: set[str]) -> Sample:
        kept = [index for index, run in enumerate(entry.runs) if run.id in shared or not shared]
        if shared:
            kept.sort(key=lambda index: entry.runs[index].id)
        scores = entry.scores(metric)[kept]
        rows = [row_of[id(entry.evaluations[index])] for index in kept]
        return Sample(np.log(scores) if metric.is_perplexity else scores, resampled[metric][rows])

    for metric in METRICS:
        family = {}
        for entry in board.comparable(metric):
            if entry is not baseline and math.isfinite(entry.scores(metric).sum() + baseline.scores(metric).sum()):
                # Arms that differ only in decoding share their trained models.
                shared = {run.id for run in entry.runs} & {run.id for run in baseline.runs}
                samples = sample(entry, metric, shared), sample(baseline, metric, shared)
                family[entry] = difference(*samples, sentences, paired=bool(shared))
        for (entry, each), inference in zip(family.items(), infer(list(family.values())), strict=True):
            entry.comparisons[metric] = Comparison(metric, each, inference)
