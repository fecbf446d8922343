"""Attention maps as one figure. All are drawn on one pair of axes whose unit is a cell, so that every label fits."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from rich.cells import cell_len

from headcount.analysis.figures import SITE_TITLES
from headcount.analysis.maps import EXPLANATIONS, SiteMaps
from headcount.errors import UserError
from headcount.report.style import GREY, WIDTH, drawing

# Most weights are near zero, and a map that is white there is easier to read beside its labels.
COLOURS = matplotlib.colormaps["Blues"].with_extremes(bad="#dddddd")
CELL = 0.115  # inches
LABEL_POINTS = 6.5
MAPS_ACROSS = 4
LARGEST_AREA = 1000  # square inches, which is 40 million pixels
SCALE_ROOM, SITE_ROOM, TITLE_ROOM = 4, 4, 2  # cells


@dataclass
class Layout:
    """One site's maps, in cells."""

    maps: SiteMaps

    def __post_init__(self) -> None:
        self.left, self.below = (1.2 + 0.5 * max(map(cell_len, side)) for side in (self.maps.queries, self.maps.keys))
        self.pitch = max(len(self.maps.keys), 10) + 1  # a title is about ten cells wide
        self.row_height = TITLE_ROOM + len(self.maps.queries) + self.below
        self.rows = [
            (layer, first, heads[first : first + MAPS_ACROSS])
            for layer, heads in self.maps.layers.items()
            for first in range(0, len(heads), MAPS_ACROSS)
        ]
        self.width = self.left + self.pitch * max(len(heads) for _, _, heads in self.rows)
        self.height = SITE_ROOM + self.row_height * len(self.rows)

    def draw(self, axes: Axes, top: float) -> None:
        queries, keys, _ = self.maps
        for layer, first, heads in self.rows:
            y = top + TITLE_ROOM
            for place, label in enumerate(queries):
                axes.text(self.left - 0.3, y + place + 0.5, label, ha="right", va="center", size=LABEL_POINTS)
            for column, weights in enumerate(heads):
                x, bottom = self.left + column * self.pitch, y + len(queries)
                axes.text(x, y - 0.4, f"Layer {layer}, head {first + column + 1}", size=7.5)
                extent = (x, x + len(keys), bottom, y)
                axes.imshow(weights, COLOURS, vmin=0, vmax=1, extent=extent, interpolation="nearest", aspect="auto")
                axes.add_patch(Rectangle((x, y), len(keys), len(queries), fill=False, color=GREY, linewidth=0.4))
                for place, label in enumerate(keys):
                    axes.text(
                        x + place + 0.5, bottom + 0.3, label, ha="center", va="top", rotation=90, size=LABEL_POINTS
                    )
            top += self.row_height


def draw_maps(sites: dict[str, SiteMaps], path: Path) -> None:
    layouts = {site: Layout(maps) for site, maps in sites.items()}
    width = max(WIDTH / CELL, *(layout.width for layout in layouts.values()))
    height = SCALE_ROOM + sum(layout.height for layout in layouts.values())
    if width * height * CELL**2 > LARGEST_AREA:
        raise UserError("these maps are too many for one figure; choose some with --site and --layer, or write .html")
    with drawing([path], height * CELL, width * CELL) as figure:
        figure.set_layout_engine(None)
        axes, top = figure.add_axes((0, 0, 1, 1)), float(SCALE_ROOM)
        for site, layout in layouts.items():
            axes.text(1, top + 1.8, SITE_TITLES[site], size=10, weight="bold")
            axes.text(1, top + 3.3, EXPLANATIONS[site], size=7.5)
            layout.draw(axes, top + SITE_ROOM)
            top += layout.height
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        axes.text(1, 1.5, "Attention weight; grey is masked", size=7.5, va="center")
        scale = axes.inset_axes((18, 1, 14, 1), transform=axes.transData)
        figure.colorbar(axes.images[0], scale, orientation="horizontal", ticks=[0, 0.5, 1])
        scale.tick_params(labelsize=LABEL_POINTS)
