"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from typing import Any, Self

# Without a bar, the stage is printed after so long a silence.
_QUIET_SECONDS = 8.0


class Progress:
    """Shows one stage of work at a time. With `enabled=None` it shows only on a terminal or in a notebook."""

    def __init__(self, enabled: bool | None = None) -> None:
        self._display: Any = None
        self._task: Any = None
        self._last_line, self._done = time.monotonic(), threading.Event()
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
        if self._display is not None and self._display.disable:
            self._done = threading.Event()
            threading.Thread(target=self._break_silences, args=[self._done], daemon=True).start()
        elif self._display is not None:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._display is not None and not self._display.disable:
            self._display.stop()

    def _break_silences(self, done: threading.Event) -> None:
        began = self._last_line = time.monotonic()
        while not done.wait(self._last_line + _QUIET_SECONDS - time.monotonic()):
            if (now := time.monotonic()) >= self._last_line + _QUIET_SECONDS:
                task = next(iter(self._display.tasks), None)
                share = f", {task.percentage:.0f}%" if task and task.total else ""
                self.say(f"After {now - began:.0f} s: {task.description if task else 'Preparing'}{share}")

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
            self._last_line = time.monotonic()
            self._display.console.print(line)
