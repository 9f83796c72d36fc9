"""The colours and the layout that the pictures of a distillation share."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

TEACHER, CONTROLLER, LIMIT, INFEASIBLE = "#e69f00", "#0b5cad", "#c62828", "#c9ced6"
ACROSS = 3


def new_panels(count: int, across: int = ACROSS, height: float = 3.0, *, tall: bool = True) -> tuple[Figure, list[Any]]:
    """Rows of `height` inches. With `tall`, a single panel is higher, as a map of two signals should be."""
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(9, 4.6 if count == 1 and tall else height * down + 0.3), layout="constrained")
    return figure, [figure.add_subplot(down, across, i + 1) for i in range(count)]


def even_panels(count: int, across: int = ACROSS, height: float = 3.0) -> tuple[Figure, list[Any]]:
    """For many panels with short labels. Their margins are fixed, since fitting them takes longer than drawing."""
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(9, total := height * down + 0.3))
    wide, panels = 9 / across, []
    for row, column in (divmod(i, across) for i in range(count)):
        left, bottom = column * wide + 0.85, (down - 1 - row) * height + 0.55
        panels.append(figure.add_axes((left / 9, bottom / total, (wide - 1) / 9, (height - 0.75) / total)))
        panels[-1].ticklabel_format(scilimits=(-3, 5))
        panels[-1].locator_params(nbins=5)
    return figure, panels


def label(axes: Any, x: str, y: str) -> None:
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)


def legend(figure: Figure, **entries: dict[str, Any]) -> None:
    handles = [Line2D([], [], label=name, **style) for name, style in entries.items()]
    place: Any = "outside upper center" if figure.get_layout_engine() else "upper center"
    figure.legend(handles=handles, loc=place, ncols=len(handles), frameon=False)
