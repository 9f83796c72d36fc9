"""The tables that benchmarks return, and their Markdown."""

import time
from dataclasses import dataclass


@dataclass
class Table:
    title: str
    method: str
    columns: list[str]
    rows: list[list[str]]

    def __str__(self):
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return f"## {self.title}\n\n{self.method}\n\n" + "".join(
            f"| {' | '.join(map(str, line))} |\n" for line in lines
        )


def seconds(function, repeats=3):
    """The shortest of several timings of one call."""
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        timings.append(time.perf_counter() - start)
    return min(timings)


def duration(value):
    """Seconds in the unit that suits them."""
    unit, size = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if value >= s)
    value /= size or 1e-9
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def main(measure):
    print("\n".join(map(str, measure())))
