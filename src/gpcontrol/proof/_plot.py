"""A picture of the proved starts."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from gpcontrol.errors import Error
from gpcontrol.plant import Signals
from gpcontrol.proof._cells import Cells

# The starts that are looked up for one picture, and the pixels a side where each needs only one of them.
_LOOKUPS, _PIXELS = 400_000, 600


def draw_proof(
    new: Callable[..., Figure], cells: Cells, start: Signals, x: str | None = None, y: str | None = None
) -> Figure:
    """`new` is `pyplot.figure` for a picture to show, and `Figure` for one to embed."""
    named = [name for name in (x, y) if name is not None]
    if len(set(map(start.index, named))) < len(named):
        raise Error(f"Plot two different arguments out of {list(start.names)}, not {x!r} twice.")
    others = (name for name in start.names if name not in named)
    shown = start.only([name for name in (x or next(others), y or next(others, None)) if name is not None])
    pixels = _PIXELS if len(start) <= 2 else _PIXELS // 8
    middles = shown.low + np.outer((np.arange(pixels) + 0.5) / pixels, shown.high - shown.low)
    grid = np.stack(np.meshgrid(*middles.T), axis=-1).reshape(-1, len(shown))
    repeats = 1 if len(start) <= 2 else _LOOKUPS // len(grid)
    points = start.sample(np.random.default_rng(0), repeats * len(grid))
    points[:, list(map(start.index, shown.names))] = np.tile(grid, (repeats, 1))
    proved = cells.contains(points).reshape(repeats, -1, pixels).mean(axis=0)

    figure = new(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    across, up = [*shown.limits.values(), (0, 1)][:2]
    image = axes.imshow(proved, cmap="Greens", vmin=0, vmax=1.3, origin="lower", aspect="auto", extent=across + up)
    axes.set_title("Proved starts, in green")
    axes.set_xlabel(shown.names[0], parse_math=False)
    if len(shown) == 2:
        axes.set_ylabel(shown.names[1], parse_math=False)
    else:
        axes.set_yticks([])
    if repeats > 1:
        figure.colorbar(image, label="Share proved, over the other arguments", boundaries=np.linspace(0, 1, 11))
    return figure
