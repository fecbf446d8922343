"""The look of every figure that headcount draws."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

WIDTH = 5.5  # Inches: the text width of a one-column paper, so that fonts are not scaled.
# Okabe and Ito's colours for colour-blind readers, less the yellow, which is faint on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
INK, GREY = "#1a1a1a", "#777777"
COLOUR_MAP = "viridis"

# The first that is installed draws what DejaVu Sans, which comes with matplotlib, cannot.
# TrueType fonts come first: matplotlib embeds the others as if they were TrueType, which some PDF readers object to.
_CJK_FONTS = (
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback", "Arial Unicode MS", "Microsoft YaHei"),
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC", "Hiragino Sans GB"),
)
_SETTINGS: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": "medium",
    "text.parse_math": False,  # A $ in a user's text is a dollar sign.
    "pdf.fonttype": 42,  # Venues refuse matplotlib's default, Type 3.
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "image.cmap": COLOUR_MAP,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "figure.dpi": 200,
}


@contextmanager
def drawing(paths: Sequence[Path], height: float, width: float = WIDTH) -> Iterator[Figure]:
    """A figure that is saved to each path (.pdf, .png or .svg) when the block ends.

    It needs no display, ignores the user's matplotlibrc and leaves pyplot and its settings alone.
    """
    with matplotlib.rc_context(), warnings.catch_warnings(record=True) as caught:
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS | {"font.family": _fonts()})
        warnings.filterwarnings("always", "Glyph .* missing from")
        figure = Figure((width, height), layout="constrained")
        FigureCanvasAgg(figure)
        yield figure
        # Laying out is half of the work, so it is done once for all formats.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path)
    for warning in caught:
        if "missing from" in str(warning.message):
            _say_that_a_font_is_missing()
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def round_ticks(most: int, integer: bool = False) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=integer)


def log_scale(axis: Axis) -> None:
    """Call it after plotting. matplotlib's own labels for a log axis are mathtext, which is off."""
    low, high = axis.get_data_interval()
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    ratio = high / low if low > 0 else 1e9
    axis.set_major_locator(
        round_ticks(6) if ratio < 6 else LogLocator(subs=(1, 2, 5) if ratio < 200 else (1,), numticks=6)
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


@cache
def _fonts() -> list[str]:
    # They log every table that subsetting drops, and every font that has no bold.
    for name in ("fontTools", "matplotlib.font_manager"):
        logging.getLogger(name).setLevel(logging.ERROR)
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and would never see one that the user installs on our advice.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # Such as a bitmap font.
            manager.addfont(path)
    installed = {font.name for font in manager.ttflist}
    return ["DejaVu Sans", *[name for name in _CJK_FONTS if name in installed][:1]]


@cache
def _say_that_a_font_is_missing() -> None:
    logging.getLogger(__name__).warning(
        "Figures show some characters as boxes. For Chinese, Japanese or Korean, install the font WenQuanYi Micro Hei."
    )
