"""The heads as grids of layers by heads, and the pruning curve."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from headcount.analysis.importance import BY_IMPORTANCE
from headcount.analysis.terminal import signed
from headcount.report.style import GREY, INK, PALETTE, WIDTH, drawing, round_ticks

SITE_TITLES = {"encoder": "Encoder self-attention", "decoder": "Decoder self-attention", "cross": "Cross-attention"}
MEASURES = {
    "importance": "Importance",
    "confidence": "Confidence",
    "entropy": "Entropy (nats)",
    "offset_share": "Commonest offset\n(colour: its share)",
}
CELL_WIDTH, CELL_HEIGHT = 0.28, 0.22  # inches: the least that holds a number


def draw_heads(heads: pd.DataFrame, paths: Sequence[Path]) -> None:
    sites = dict(list(heads.groupby("site", sort=False)))
    across = [max(4, rows["head"].max()) for rows in sites.values()]  # a site's title is about four cells wide
    width = max(WIDTH, 2 + CELL_WIDTH * sum(across))
    height = 0.6 + len(MEASURES) * (0.2 + CELL_HEIGHT * max(4, heads["layer"].max()))
    with drawing(paths, height, width) as figure:
        grid = figure.subplots(len(MEASURES), len(sites), squeeze=False, sharex="col", width_ratios=across)
        for panels, (measure, title) in zip(grid, MEASURES.items(), strict=True):
            highest = heads[measure].max() if measure == "entropy" else 1.0
            images = [cells(axes, rows, measure, highest) for axes, rows in zip(panels, sites.values(), strict=True)]
            figure.colorbar(images[0], ax=panels, label=title, aspect=10, pad=0.02, ticks=round_ticks(3))
            panels[0].set_ylabel("Layer")
        for top, bottom, site in zip(grid[0], grid[-1], sites, strict=True):
            top.set_title(SITE_TITLES[site])
            bottom.set_xlabel("Head")


def cells(axes: Axes, rows: pd.DataFrame, measure: str, highest: float) -> AxesImage:
    values = rows.pivot(index="layer", columns="head", values=measure)
    layers = {layer: place for place, layer in enumerate(values.index)}
    for row in rows.to_dict("records"):
        value = row[measure]
        text = signed(row["offset"]).replace("-", "−") if measure == "offset_share" else f"{value:.2f}"
        colour = INK if value > 0.55 * highest else "white"
        axes.text(row["head"] - 1, layers[row["layer"]], text, ha="center", va="center", size=6.5, color=colour)
    image = axes.imshow(values, vmin=0, vmax=highest, aspect="auto", interpolation="nearest")
    axes.set_xticks(range(values.shape[1]), values.columns)
    axes.set_yticks(range(len(values)), values.index)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def draw_pruning(pruning: pd.DataFrame, paths: Sequence[Path]) -> None:
    pruning = pruning.assign(share=pruning["pruned"] / pruning["heads"])
    ranked, shuffled = (pruning[(pruning["order"] == BY_IMPORTANCE) == wanted] for wanted in (True, False))
    with drawing(paths, height=3.0) as figure:
        axes = figure.subplots()
        axes.plot(ranked["share"], ranked["bleu"], "o-", color=PALETTE[0], label="Least important first", zorder=3)
        if orders := shuffled["order"].nunique():
            bleu = shuffled.groupby("share")["bleu"].agg(["mean", "min", "max"])
            label = "At random" + f" (mean and range of {orders} orders)" * (orders > 1)
            axes.plot(bleu.index, bleu["mean"], "s--", color=GREY, label=label)
            axes.fill_between(bleu.index, bleu["min"], bleu["max"], color=GREY, alpha=0.2, linewidth=0)
        axes.set(xlabel=f"Share of the {pruning['heads'].iloc[0]} heads pruned", ylabel="BLEU", ylim=(0, None))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(axis="y")
        figure.legend(loc="outside upper center", ncols=2)
