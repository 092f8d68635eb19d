"""The style shared by all figures. Start a plot with `ax = ensure_axes(ax)`."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# Okabe and Ito's palette, which is distinguishable under common colour-vision deficiencies.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
# Where lines coincide, the earlier ones are visible through the gaps in the later ones.
LINE_STYLES = ("-", (0, (5, 2)), (0, (2, 2)), (0, (1, 1.6)), (0, (5, 1.5, 1, 1.5)))
DARK_GREY = "#22272e"  # text and fitted curves
GREY = "#8a9099"  # reference lines and unassigned objects
LIGHT_GREY = "#e6e8eb"  # bands and grids
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
REFERENCE_BAND: dict[str, Any] = {"color": LIGHT_GREY, "linewidth": 0, "zorder": 0}

STYLE: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": DARK_GREY,
    "axes.linewidth": 0.7,
    "axes.prop_cycle": mpl.rcsetup.cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.labelsize": 9,
    "font.size": 9,
    "grid.color": LIGHT_GREY,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals reject the default, Type 3
    "savefig.dpi": 200,
    "text.color": DARK_GREY,
    "text.usetex": False,
    "xtick.color": GREY,
    "xtick.labelcolor": DARK_GREY,
    "xtick.labelsize": 8,
    "ytick.color": GREY,
    "ytick.labelcolor": DARK_GREY,
    "ytick.labelsize": 8,
}


def use_style() -> AbstractContextManager[None]:
    """Apply the style within a `with` block, without changing the user's settings."""
    return mpl.rc_context(STYLE)


def ensure_axes(ax: Axes | None = None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure."""
    return create_axes(1, (5.6, 4.2))[0] if ax is None else ax


def create_axes(count: int, size_inches: tuple[float, float]) -> list[Axes]:
    """Create a pyplot figure with a row of `count` axes, each of size `size_inches`."""
    import matplotlib.pyplot as plt

    size = count * size_inches[0], size_inches[1]
    with use_style():
        return list(plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0])


def get_colour(index: int) -> str:
    """Return the colour of a method or a cluster."""
    return PALETTE[index % len(PALETTE)]


def get_marker(index: int) -> str:
    """Return the marker of a method or a cluster."""
    return MARKERS[index % len(MARKERS)]


def get_method_style(index: int) -> dict[str, Any]:
    """Return a method's line style, with open markers so that equal scores all stay visible."""
    line = {"linestyle": LINE_STYLES[index % len(LINE_STYLES)], "color": get_colour(index)}
    return line | {"marker": get_marker(index), "markerfacecolor": "none", "markersize": 5}


def get_band_alpha(method_count: int) -> float:
    """Return the opacity of each method's band, which falls as more bands may overlap."""
    return min(0.16, 0.45 / method_count)


def make_method_handles(indices: Iterable[int]) -> list[Line2D]:
    """Return legend handles for the methods at `indices`."""
    return [Line2D([], [], **get_method_style(index)) for index in indices]


def add_method_legend(ax: Axes, labels: Sequence[str], **options: Any) -> None:
    """Add a legend with one entry per method."""
    handles = make_method_handles(range(len(labels)))
    ax.legend(handles, [shorten_label(label, 44) for label in labels], **options)


def escape_label(text: object) -> str:
    """Escape user-supplied text, so that Matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def shorten_label(text: object, max_length: int = 26) -> str:
    """Escape `text`, and elide its middle to fit. Similar labels usually differ at the end."""
    text = " ".join(str(text).split())
    elided = f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"
    return escape_label(text if len(text) <= max_length else elided)
