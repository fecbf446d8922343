"""Attention maps as one self-contained page. Labels are text, so the browser's fonts serve every script."""

import base64
import io

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.image import imsave

from headcount.analysis.figures import SITE_TITLES
from headcount.analysis.map_figure import COLOURS
from headcount.analysis.maps import EXPLANATIONS, SiteMaps


def picture(weights: np.ndarray) -> str:
    """One pixel for each weight."""
    png = io.BytesIO()
    imsave(png, weights, vmin=0, vmax=1, cmap=COLOURS, format="png", origin="upper")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def render_page(sites: dict[str, SiteMaps], source: str, target: str) -> str:
    environment = Environment(loader=PackageLoader("headcount.analysis"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("attention.html.jinja").render(
        sites=sites,
        source=source,
        target=target,
        titles=SITE_TITLES,
        explanations=EXPLANATIONS,
        picture=picture,
        scale=np.linspace(0, 1, 64)[None],
    )
