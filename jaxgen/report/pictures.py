"""Drawing the panels of a report as PNG images.

Matplotlib's layout engines measure all text, which doubles the time of a figure. So each panel is drawn with wide
margins, and the blank pixels are cropped.
"""

import base64
import io
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

Panels = Mapping[str, Callable[..., Axes]]
"""The title of each panel, and a function of `ax` that draws it."""

_DPI = 150
# In inches: the height of the axes, the usual width of their labels, and the margins that hold the longest ones.
_AXES_HEIGHT = 2.45
_LABEL_WIDTH = 0.8
_SIDE_MARGIN = 2.4
_BOTTOM_MARGIN = 1.8
_TOP_MARGIN = 0.6
_PADDING_PIXELS = 20
_WHITE = 0xFFFFFFFF


def draw_panels(panels: Panels, width: float = 3.8) -> str:
    """Return a PNG of `panels` in a row, each about `width` inches wide, as a data URI."""
    axes_size = np.array([width - _LABEL_WIDTH, _AXES_HEIGHT])
    origin = np.array([_SIDE_MARGIN, _BOTTOM_MARGIN])
    total = origin + axes_size + np.array([_SIDE_MARGIN, _TOP_MARGIN])
    left, bottom = origin / total
    right, top = (origin + axes_size) / total
    margins = {"left": left, "right": right, "bottom": bottom, "top": top}
    images = [_crop_columns(_render_column({title: draw}, total, margins)) for title, draw in panels.items()]
    return _encode_png(_crop_columns(np.hstack(images).T).T)


def draw_stacked_panels(panels: Panels, width: float) -> str:
    """Return a PNG of `panels` in a column with one x axis, `width` inches wide, as a data URI."""
    margins = {"left": 0.1, "right": 0.85, "bottom": 0.12, "top": 0.93, "hspace": 0.25}
    return _encode_png(_render_column(panels, np.array([width, 2.2 * len(panels)]), margins))


def draw_panel_rows(panels: Panels, row_length: int, width: float = 3.8) -> list[str]:
    """Return an image of `draw_panels` for each `row_length` of the `panels`."""
    items = [*panels.items()]
    rows = (items[start : start + row_length] for start in range(0, len(items), row_length))
    return [draw_panels(dict(row), width) for row in rows]


def _render_column(panels: Panels, inches: np.ndarray, margins: dict[str, float]) -> np.ndarray:
    """Return the pixels of `panels` in a column, each as the 32 bits of its RGBA colour."""
    figure = Figure(tuple(inches), _DPI, facecolor="white")
    figure.set_layout_engine("none")  # whatever the user's matplotlibrc says
    axes = figure.subplots(len(panels), sharex=True, squeeze=False, gridspec_kw=margins)
    for ax, (title, draw) in zip(axes.flat, panels.items(), strict=True):
        ax.locator_params(nbins=6)
        draw(ax=ax).set_title(title, loc="left", fontsize=11, y=1)
        if len(panels) > 1:
            ax.label_outer()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba()).view(np.uint32)[..., 0]


def _crop_columns(pixels: np.ndarray) -> np.ndarray:
    """Remove the white columns at either side of `pixels`, apart from the padding."""
    columns = np.flatnonzero((pixels != _WHITE).any(0))
    return pixels[:, max(columns[0] - _PADDING_PIXELS, 0) : columns[-1] + _PADDING_PIXELS]


def _encode_png(pixels: np.ndarray) -> str:
    image = Image.frombytes("RGBA", pixels.shape[::-1], pixels.tobytes()).convert("RGB")
    # With a palette, a picture of many cells has under half the size.
    image.quantize(method=Image.Quantize.FASTOCTREE).save(png := io.BytesIO(), "png", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
