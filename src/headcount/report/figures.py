"""Figures of final scores: against the swept value, as differences, against cost, and on a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from headcount.report import style, wording
from headcount.report.boards import BETTER, WORSE, Board, Entry
from headcount.report.measures import BLEU, METRICS, PERPLEXITY
from headcount.report.plotting import Album, label, legend, legend_height, look, rows_height
from headcount.report.records import Arm, Study

_MOST_TICKS = 7
_VERDICT_COLOURS = {BETTER: style.PALETTE[0], WORSE: style.PALETTE[1]}


def sweep(album: Album, study: Study, board: Board, suffix: str) -> None:
    arms = [entry.arm for entry in board.entries]
    values = _swept_values(study, arms)
    caption = f"Scores on {board.title}. Small points are seeds, and rings their mean; the baseline is black."
    panels: list[tuple[str, dict[Arm, np.ndarray], bool]] = []
    for metric in (BLEU, PERPLEXITY):
        ours = {entry.arm: entry.scores(metric) for entry in board.comparable(metric)}
        panels.append((f"{metric.label} on {board.title}", ours, True))
        figures = {} if suffix else study.published.get(metric.key, {})
        if theirs := {arm: np.array([figures[arm.name]]) for arm in arms if arm.name in figures}:
            panels.append((f"Published {metric.label}", theirs, False))
    if len(panels) > 2:
        caption += f" The published figures have their own scale ({study.published.get('source', 'source not given')})."
    rows, columns = (2, 2) if len(panels) == 4 else (1, len(panels))
    height = 2.4 if values else 0.8 + rows_height([arm.name for arm in arms])
    with album.draw(f"scores{suffix}", caption, rows * height) as figure:
        for number, (title, scores, is_ours) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, number + 1)
            if values:
                ticks = _against_value(axes, study, scores, values, title, columns)
                if is_ours and study.axes == ["model.heads"]:
                    _add_head_sizes(axes, {values[arm]: _head_size(arm) for arm in arms}, ticks)
            else:
                axes.set_xlabel(label(title, 36 // columns))
                _points(axes, study, scores, _list_arms(axes, arms, named=number % columns == 0), upright=False)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _swept_values(study: Study, arms: Sequence[Arm]) -> dict[Arm, float]:
    """Empty unless one number tells the arms apart."""
    values = [arm.settings.get(study.axes[0]) for arm in arms] if len(study.axes) == 1 else []
    usable = all(map(_is_number, values)) and len(set(values)) == len(arms) > 1
    return dict(zip(arms, values, strict=True)) if usable else {}  # type: ignore[arg-type]


def _points(axes: Axes, study: Study, scores: dict[Arm, np.ndarray], places: dict[Arm, float], upright: bool) -> None:
    for arm, seeds in scores.items():
        colour = style.INK if arm is study.baseline else style.PALETTE[0]
        for shown, marks in (
            (seeds, {"ms": 3.5, "alpha": 0.45, "mew": 0}),
            ([seeds.mean()], {"ms": 6.5, "mfc": "none", "mew": 1.3}),
        ):
            place = [places[arm]] * len(shown)
            axes.plot(*((place, shown) if upright else (shown, place)), "o", color=colour, **marks)
    axis = axes.yaxis if upright else axes.xaxis
    axis.set_major_locator(style.round_ticks(7 if upright else 4))
    low, high = axis.get_data_interval()
    if 0 < 20 * low < high and axis.get_label_text().startswith(PERPLEXITY.label):
        style.log_scale(axis)


def _against_value(
    axes: Axes, study: Study, scores: dict[Arm, np.ndarray], values: dict[Arm, float], title: str, columns: int
) -> np.ndarray:
    """Returns the values that have a tick."""
    axes.set(xlabel=label(study.axes[0], 60 // columns), ylabel=label(title, 34))
    order = sorted(scores, key=values.__getitem__)
    axes.plot([values[arm] for arm in order], [scores[arm].mean() for arm in order], color=style.PALETTE[0], lw=0.8)
    _points(axes, study, scores, values, upright=True)
    every = np.sort(list(values.values()))
    axes.update_datalim([(every[0], 0), (every[-1], 0)], updatey=False)
    # Logarithmic where that spaces the values more evenly, as for 1, 4, 16.
    places = every
    if every[0] > 0 and np.diff(np.log(every)).min() / np.log(every[-1] / every[0]) > np.diff(every).min() / np.ptp(
        every
    ):
        style.log_scale(axes.xaxis)
        places = np.log(every)
    room = np.ptp(places) * max(1 / _MOST_TICKS, 0.025 * columns * max(len(f"{value:g}") for value in every))
    kept = [0]
    for index in range(1, len(every)):
        if places[index] - places[kept[-1]] >= room:
            kept.append(index)
    axes.set_xticks(every[kept], [f"{value:g}" for value in every[kept]])
    axes.grid(axis="y")
    return every[kept]


def _add_head_sizes(axes: Axes, sizes: dict[float, int | None], ticks: np.ndarray) -> None:
    """At a fixed width, more heads are smaller heads, and either may be the cause."""
    if None not in sizes.values() and len(set(sizes.values())) > 1:
        top = axes.secondary_xaxis("top")
        top.set_xticks(ticks, [str(sizes[value]) for value in ticks])
        top.minorticks_off()
        top.tick_params(labelsize="small")
        top.set_xlabel("Head size, d_k")


def _head_size(arm: Arm) -> int | None:
    return next((run.setup["config"].get("model", {}).get("d_k") for run in arm.runs if run.setup), None)


def _list_arms(axes: Axes, arms: Sequence[Arm], named: bool) -> dict[Arm, float]:
    axes.set_yticks(range(len(arms)), [label(arm.name) if named else "" for arm in arms])
    axes.set_ylim(len(arms) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y")
    return {arm: row for row, arm in enumerate(arms)}


def forest(album: Album, board: Board, suffix: str) -> None:
    if not (arms := [arm for arm, _ in board.comparisons(BLEU)]):
        return
    caption = (
        f"Differences from {wording.names([board.reference.arm.name])} on {board.title}, with 95% intervals. "
        "A filled point is significant after Holm's correction: blue for better, orange for worse."
    )
    metrics = [metric for metric in METRICS if board.comparisons(metric)]
    with album.draw(f"differences{suffix}", caption, 1.1 + rows_height([arm.name for arm in arms])) as figure:
        figure.suptitle(label(f"Against {board.reference.arm.name}", 70), size="medium")
        for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
            rows = _list_arms(axes, arms, named=metric is BLEU)
            axes.spines.left.set_visible(False)
            axes.axvline(0, color=style.INK, lw=0.8)
            for arm, comparison in board.comparisons(metric):
                colour, inference = _VERDICT_COLOURS.get(comparison.verdict), comparison.inference
                if inference:
                    ends = [wording.shown(metric, end) for end in (inference.low, inference.high)]
                    axes.plot(ends, [rows[arm]] * 2, color=colour or style.GREY)
                estimate = wording.shown(metric, comparison.difference.estimate)
                axes.plot(estimate, rows[arm], "o", color=colour or style.GREY, mfc=colour or "white")
            axes.set_xlabel("Δ perplexity, %\n(lower is better)" if metric.is_perplexity else f"Δ {metric.label}")
            axes.xaxis.set_major_locator(style.round_ticks(4))


def cost(album: Album, study: Study, board: Board) -> None:
    arms = [entry.arm for entry in board.scored]
    titles = {"train_seconds": "Training time, s", "flops_per_token": "FLOPs per token", "parameters": "Parameters"}
    costs = {key: [[run.costs[key] for run in entry.runs] for entry in board.scored] for key in titles}
    keys = [key for key in titles if key == "train_seconds" or len({np.mean(each) for each in costs[key]}) > 1]
    caption = f"BLEU on {board.title} against the cost of training. Points are means over seeds, and bars their range."
    with album.draw("cost", caption, 2.1 + legend_height(arms)) as figure:
        for axes, key in zip(figure.subplots(1, len(keys), sharey=True, squeeze=False)[0], keys, strict=True):
            for entry, spent in zip(board.scored, costs[key], strict=True):
                marks, scores = look(study, entry.arm), entry.scores(BLEU)
                x, y = np.mean(spent), scores.mean()
                cross = [min(spent), max(spent), np.nan, x, x], [y, y, np.nan, scores.min(), scores.max()]
                axes.plot(*cross, color=marks["color"], lw=0.7, alpha=0.6)
                axes.plot(x, y, **marks)
            axes.set_xlabel(titles[key])
            axes.xaxis.set_major_locator(style.round_ticks(7 - len(keys)))
            axes.set_xlim(0, 1.08 * axes.get_xlim()[1])  # From zero, or timing noise would look like a difference.
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.amount(value)))
            axes.grid(axis="y")
        figure.axes[0].set_ylabel(label(f"BLEU on {board.title}"))
        legend(figure, study, arms, linestyle="none")


def heat_map(album: Album, study: Study, board: Board) -> None:
    if len(study.axes) != 2:
        return
    ticks = [_axis_values([arm.settings.get(key) for arm in study.arms]) for key in study.axes]
    # The longer axis goes down the page, where there is room.
    (down, rows), (across, columns) = sorted(zip(study.axes, ticks, strict=True), key=lambda pair: -len(pair[1]))
    cells = {
        (rows.index(str(entry.arm.settings.get(down))), columns.index(str(entry.arm.settings.get(across)))): entry
        for entry in board.entries
    }
    if len(cells) < len(board.entries):
        return  # Some arms differ in a third setting, so this is no grid.
    means = np.full((len(rows), len(columns)), np.nan)
    for cell, entry in cells.items():
        means[cell] = entry.scores(BLEU).mean() if entry.runs else np.nan
    caption = f"BLEU on {board.title} over the grid, mean ± SD. The baseline is in bold."
    with album.draw("grid", caption, 1 + max(0.4 * len(rows), rows_height(rows))) as figure:
        axes = figure.add_subplot(xlabel=label(across, 60), ylabel=label(down))
        mesh = axes.pcolormesh(means, edgecolors="white", linewidth=1)
        figure.colorbar(mesh, label="BLEU")
        shades = np.asarray(mesh.norm(means))
        for (row, column), entry in cells.items():
            colour = "white" if entry.runs and shades[row, column] < 0.55 else "black"
            text, weight = (
                _cell_text(entry, stacked=len(columns) > 4),
                "bold" if entry is board.baseline else "normal",
            )
            axes.text(
                column + 0.5, row + 0.5, text, color=colour, weight=weight, size="small", ha="center", va="center"
            )
        axes.set_xticks(np.arange(len(columns)) + 0.5, [label(value, 48 // len(columns) + 1) for value in columns])
        axes.set_yticks(np.arange(len(rows)) + 0.5, [label(value) for value in rows])
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)


def _axis_values(values: list[Any]) -> list[str]:
    return list(dict.fromkeys(map(str, sorted(values) if all(map(_is_number, values)) else values)))


def _cell_text(entry: Entry, stacked: bool) -> str:
    text = wording.mean_sd(entry.scores(BLEU))
    return text.replace(" ±", "\n±") if stacked else text
