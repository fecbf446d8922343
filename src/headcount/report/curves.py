"""Figures with a line and a band over seeds for each arm: learning curves, diagnostics and BLEU by length."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from headcount.report import measures, style, wording
from headcount.report.boards import Board
from headcount.report.diagnostics import families
from headcount.report.measures import PERPLEXITY
from headcount.report.plotting import Album, label, legend, legend_height, look
from headcount.report.records import DIAGNOSTICS, Arm, Study

LENGTH_BINS = 5
_BANDS = "Lines are means over seeds, and bands their range."


@dataclass(frozen=True)
class Panel:
    quantity: str
    draw: Callable[[Axes, Sequence[Arm]], None]
    title: str = ""


def _draw(
    album: Album,
    study: Study,
    arms: list[Arm],
    panels: list[Panel],
    name: str,
    caption: str,
    is_diagnostic: bool = False,
) -> None:
    """Each group of arms that the palette can tell apart gets its own panels, with the baseline again."""
    others, size = [arm for arm in study.arms if arm is not study.baseline], len(style.PALETTE)
    chunks = [others[start : start + size] for start in range(0, len(others), size)]
    groups = [
        [arm for arm in arms if arm is study.baseline or arm in chunk] for chunk in chunks if set(chunk) & set(arms)
    ] or [arms]
    columns = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    heights = [(2.1 if columns < 3 else 1.8) * rows + legend_height(group) for group in groups]
    with album.draw(name, caption, sum(heights), is_diagnostic) as figure:
        parts = figure.subfigures(len(groups), height_ratios=heights, squeeze=False).flat
        by_panel: list[list[Axes]] = [[] for _ in panels]
        for part, group in zip(parts, groups, strict=True):
            for number, panel in enumerate(panels):
                axes = part.add_subplot(
                    rows, columns, number + 1, ylabel=label(panel.quantity, 26 if columns < 3 else 18)
                )
                axes.set_title(label(panel.title, 60 // columns))
                axes.grid(axis="y")
                axes.xaxis.set_major_locator(style.round_ticks(7 - columns, integer=True))
                axes.yaxis.set_major_locator(style.round_ticks(6))
                panel.draw(axes, group)
                by_panel[number].append(axes)
            legend(part, study, group, marker="none", linewidth=2)
        for same in by_panel:
            for axes in same:
                axes.set_ylim(min(each.get_ylim()[0] for each in same), max(each.get_ylim()[1] for each in same))


def _band(axes: Axes, x: np.ndarray, seeds: np.ndarray, colour: str) -> None:
    axes.fill_between(x, seeds.min(0), seeds.max(0), color=colour, alpha=0.18, lw=0)
    axes.plot(x, seeds.mean(0), color=colour, marker="o" if len(x) <= LENGTH_BINS else "none", ms=3)


def _history(study: Study, key: str, among: Sequence[Arm], axes: Axes, arms: Sequence[Arm]) -> None:
    arms = [arm for arm in arms if arm in among]
    for arm in arms:
        if curves := [run.curves[key] for run in arm.done if key in run.curves]:
            steps = max(curves, key=lambda curve: curve.shape[1])[0]
            _band(axes, steps, np.array([np.interp(steps, *curve) for curve in curves]), look(study, arm)["color"])
    has_bands = bool(axes.lines)
    low, high = axes.yaxis.get_data_interval()
    if has_bands and 0 < (30 if key.startswith(DIAGNOSTICS) else 3) * low < high:
        style.log_scale(axes.yaxis)
    if has_bands:
        axes.set_ylim(axes.get_ylim())  # A run that blew up must not flatten the others.
    for arm in arms:
        for run in arm.runs:
            if run.status != "done" and key in run.curves:
                axes.plot(*run.curves[key], ":", color=look(study, arm)["color"], lw=1)
    axes.set_xlabel("Update")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.amount(value)))


def _with_curve(arms: Sequence[Arm], keys: Sequence[str]) -> list[Arm]:
    return [arm for arm in arms if any(key in run.curves for run in arm.runs for key in keys)]


def _history_caption(study: Study, subject: str) -> str:
    unfinished = any(run.curves and run.status != "done" for arm in study.arms for run in arm.runs)
    return f"{subject} {_BANDS}" + " Dotted lines are runs that did not finish." * unfinished


def learning(album: Album, study: Study, main: Board) -> None:
    foreign = {entry.arm for entry in main.scored} - {entry.arm for entry in main.comparable(PERPLEXITY)}
    candidates = {
        "train/loss": ("Training loss", study.arms),
        "val/perplexity": ("Validation perplexity", [arm for arm in study.arms if arm not in foreign]),
    }
    panels = [
        Panel(title, partial(_history, study, key, arms))
        for key, (title, arms) in candidates.items()
        if _with_curve(arms, [key])
    ]
    if panels:
        caption = _history_caption(study, "Learning curves.")
        caption += " Perplexity is left out for arms with another tokenizer." * bool(foreign)
        _draw(album, study, _with_curve(study.arms, list(candidates)), panels, "learning", caption)


def diagnostics(album: Album, study: Study) -> None:
    for number, (family, members) in enumerate(families(study).items(), 1):
        panels = [
            Panel(family, partial(_history, study, key, study.arms), member * (member != family))
            for member, key in members.items()
        ]
        arms, caption = (
            _with_curve(study.arms, list(members.values())),
            _history_caption(study, f"Diagnostics: {family}."),
        )
        _draw(album, study, arms, panels, f"diagnostics-{number}", caption, is_diagnostic=True)


def lengths(album: Album, study: Study, board: Board, suffix: str) -> None:
    statistics = board.reference.evaluations[0].statistics
    side, words, reference_words = "source", statistics["source_words"], statistics["bleu"][:, 1]
    if 3 * words.sum() < reference_words.sum():  # The source is written without spaces.
        side, words = "reference", reference_words
    # About equally many sentences in each bin, since BLEU on a handful is noise.
    longest = np.unique(np.quantile(words, np.linspace(0, 1, LENGTH_BINS + 1)[1:], method="lower"))
    bins = np.searchsorted(longest, words)
    if len(longest) < 2:
        return
    members = (bins == np.arange(len(longest))[:, None]).astype(float)
    ticks = [
        "–".join(dict.fromkeys(map(str, (words[bins == index].min(), high)))) for index, high in enumerate(longest)
    ]

    def draw(axes: Axes, arms: Sequence[Arm]) -> None:
        for entry in board.scored:
            if entry.arm in arms:
                seeds = np.array([measures.bleu(members @ each.statistics["bleu"]) for each in entry.evaluations])
                _band(axes, np.arange(len(ticks)), seeds, look(study, entry.arm)["color"])
        axes.set_xticks(
            range(len(ticks)), [f"{tick}\n({int(size):,})" for tick, size in zip(ticks, members.sum(1), strict=True)]
        )
        axes.set_xlabel(f"Words in the {side} (sentences)")

    panels, arms = [Panel(f"BLEU on {board.title}", draw)], [entry.arm for entry in board.scored]
    _draw(album, study, arms, panels, f"length{suffix}", f"BLEU on {board.title} by sentence length. {_BANDS}")
