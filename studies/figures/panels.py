"""Grids of panels sized for a report page."""

from collections.abc import Mapping
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from popstudy.studies.presentation.figure_style import make_method_handles, shorten_label

PAGE_WIDTH_INCHES = 8.7
_MAX_PANEL_WIDTH_INCHES = 4.6
_LEGEND_ROW_INCHES = 0.2


@dataclass(frozen=True)
class Panels:
    """A figure, with its axes in row-major order."""

    figure: Figure
    axes: list[Axes]
    columns: int

    @classmethod
    def create_grid(
        cls, count: int, *, columns: int | None = None, height: float = 2.3, wide: bool = False
    ) -> Panels:
        """Create `count` panels in rows of `height` inches. `wide` forces the full page width."""
        columns = columns or (count if count <= 3 else 2 if count == 4 else 3)
        rows = -(-count // columns)
        width = min(PAGE_WIDTH_INCHES, columns * _MAX_PANEL_WIDTH_INCHES)
        figure = Figure(figsize=(PAGE_WIDTH_INCHES if wide else width, rows * height + 0.3))
        axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
        return cls(figure, axes, columns)

    def set_title(self, ax: Axes, *parts: str) -> None:
        """Join `parts` with commas, wrapping them to the panel's width."""
        max_length = int(12.5 * (self.figure.get_figwidth() / self.columns - 0.55))
        lines: list[str] = []
        for part in filter(None, parts):
            if lines and len(f"{lines[-1]}, {part}") <= max_length:
                lines[-1] += f", {part}"
            else:
                lines.append(part)
        # A fixed `y` stops Matplotlib from measuring every axis again on each draw.
        ax.set_title("\n".join(shorten_label(line, max_length) for line in lines), loc="left", y=1)

    def finish(self, methods: Mapping[int, str] | None = None) -> Figure:
        """Remove redundant axis labels, add a legend of `methods`, and lay out the figure."""
        labels = [(ax.get_xlabel(), ax.get_ylabel()) for ax in self.axes]
        for index, ax in enumerate(self.axes):
            below = index + self.columns
            if below < len(labels) and labels[below][0] == labels[index][0]:
                ax.set_xlabel("")
            if index % self.columns and labels[index - 1][1] == labels[index][1]:
                ax.set_ylabel("")
        width, height = self.figure.get_size_inches()
        legend_height = 0.0
        if methods:
            names = [shorten_label(method, 50) for method in methods.values()]
            ncols = max(1, int(width / (0.8 + 0.065 * max(map(len, names)))))
            legend_height = _LEGEND_ROW_INCHES * -(-len(names) // ncols) + 0.08
            self.figure.set_figheight(height + legend_height)
            self.figure.legend(make_method_handles(methods), names, loc="upper center", ncols=ncols)
        top = height / (height + legend_height)
        self.figure.tight_layout(rect=(0, 0, 1, top), pad=0.8, h_pad=1.4, w_pad=1.4)
        self.figure.set_layout_engine("none")
        return self.figure
