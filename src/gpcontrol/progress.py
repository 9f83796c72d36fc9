"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import sys
from typing import Any, Self


class Progress:
    """Shows one stage of work at a time. With `enabled=None` it shows only on a terminal or in a notebook."""

    def __init__(self, enabled: bool | None = None) -> None:
        self._display: Any = None
        self._task: Any = None
        if enabled or (enabled is None and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
            from rich import progress
            from rich.console import Console

            console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=console,
                transient=True,
                redirect_stdout=False,
                disable=not (console.is_terminal or console.is_jupyter),
            )

    def __enter__(self) -> Self:
        if self._display is not None and not self._display.disable:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None and not self._display.disable:
            self._display.stop()

    def stage(self, description: str, total: int | None = None) -> None:
        """Replace the bar by one for `total` units of work, or for an unknown amount."""
        if self._display is not None:
            if self._task is not None:
                self._display.remove_task(self._task)
            self._task = self._display.add_task(description, total=total)

    def advance(self, amount: int = 1) -> None:
        if self._task is not None:
            self._display.advance(self._task, amount)

    def say(self, line: str) -> None:
        """Print a line that stays."""
        if self._display is not None:
            self._display.console.print(line)
