"""Plot the data's curves over the band of the null catalogues' curves."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from popstudy.studies.audit.null.curves import Curve, Feature
from popstudy.studies.audit.subject import LEVEL
from popstudy.studies.figures.catalogues.rates import draw_band
from popstudy.studies.presentation.figure_style import DARK_GREY, GREY, get_colour, use_style
from popstudy.studies.presentation.formatting import format_p_statement

PANEL_SIZE_INCHES = (5.6, 3.8)
MAX_LABELLED_FEATURES = 4  # on each curve
LABEL_HEIGHT_FRACTION = 0.18  # of the panel


def draw_curves(
    curves: Sequence[Curve], features: Sequence[Feature], model: str, axes: Sequence[Axes] | None
) -> list[Axes]:
    """Draw each curve in one of `axes`, or in a new figure, and label its strongest features."""
    if axes is None:
        import matplotlib.pyplot as plt

        with use_style():
            size = PANEL_SIZE_INCHES[0], PANEL_SIZE_INCHES[1] * len(curves)
            figure = plt.figure(figsize=size, layout="constrained")
            axes = [figure.add_subplot(len(curves), 1, row + 1) for row in range(len(curves))]
    for ax, curve in zip(axes, curves, strict=True):
        draw_band(ax, curve.mocks, LEVEL, label=f"{LEVEL:.0%} of {model} mocks", colour=GREY)
        draw_band(ax, curve.data, 0, label="the data", colour=get_colour(1))
        low, high = ax.get_ylim()  # extend it for the labels
        ax.set_ylim((low, 4 * high) if ax.get_yscale() == "log" else (0, 1.25 * high))
        quantity = str(curve.data.dims[-1])
        curve_features = [f for f in features if f.coordinate == curve.coordinate]
        for feature in curve_features[:MAX_LABELLED_FEATURES]:
            x = feature.location if quantity == feature.coordinate else feature.value
            y = float(curve.data.median("draw").sel({quantity: x}, method="nearest"))
            y_fraction = (ax.transScale + ax.transLimits).transform((x, y))[1]
            is_above = feature.kind == "bump" or y_fraction < LABEL_HEIGHT_FRACTION
            ax.annotate(
                f"{feature.kind}\n{format_p_statement(feature.p_value)}",
                (x, y),
                xytext=(0, 14 if is_above else -14),
                textcoords="offset points",
                ha="center",
                va="bottom" if is_above else "top",
                fontsize=7,
                arrowprops={"arrowstyle": "-", "color": DARK_GREY, "linewidth": 0.6},
            )
    axes[0].legend(loc="best")
    return list(axes)
