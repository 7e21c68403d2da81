"""The cropping of a report's panels."""

import base64
import io

import numpy as np
from PIL import Image

from jaxgen.plot.axes import annotate_rows, label_categories, prepare_axes
from jaxgen.report.pictures import draw_panels


def render_labels(label):
    def draw_labels(ax):
        prepare_axes(ax, "x", "y")
        return annotate_rows(label_categories(ax, [label] * 3), [label] * 3)

    png = base64.b64decode(draw_panels({"First": draw_labels, "Second": draw_labels}).partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("L"))


def test_the_longest_labels_enlarge_a_picture_and_stay_inside_it():
    short, long = render_labels("a"), render_labels("M" * 24)
    assert np.greater(long.shape, short.shape).all()
    for pixels in short, long:
        assert min(pixels[[0, -1]].min(), pixels[:, [0, -1]].min()) > 250
