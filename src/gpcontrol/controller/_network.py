"""The network of a ridge law. Its operations and their order are part of the file format.

A unit's sum starts at its bias. A layer reads its inputs in *groups* of equal width. A group stays in registers while
every unit adds a balanced tree of its products, and the weights lie in the order in which they are read. So a product
takes one load, one multiplication and one addition, and the code does not grow with the network. Units are independent,
so their loops vectorise with no change to the order of additions.

An anchored law needs the network for two *cases*: at the argument, and at the steady state. One pass computes both.
They share the products of the parameters, and the second case leaves out the other features, which are zero there.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller._ridge import ROUNDING, VECTOR, RidgeLaw
from gpcontrol.expr import Routine, Term, View

# The most entries of a group, and the most that one loop keeps in registers for all its groups and cases.
_GROUP, _HELD = 12, 22
# The units of one block, where a layer has a multiple of so many. They fill the widest vector of any processor.
_BLOCK = 16
# So many groups are written out. The first then shares a loop with what comes before, and the last with what follows.
_WRITTEN_OUT = 2
_FEW = 48  # So few products of a lone output are written out, since a loop over them would spend a third on counting.
_FEW_SUMS = 4  # So are so few last sums. In a loop, compilers vectorise across them, with shuffles that take longer.


def network(law: RidgeLaw) -> Routine:
    """`(z, h)`, where `h` has a row for each case."""
    about = f"A network of {' and '.join(map(str, law.units))} ridge functions."
    r, d, cases = Routine("network", about, inline=True), len(law.scale), 1 + law.anchored
    z, h = r.input("z", d), r.output("h", (cases, len(law.layers[-1])))
    moving = np.flatnonzero(~law.is_parameter).tolist() if law.anchored else []
    shared = [i for i in range(d) if i not in moving]
    shared_features = _in_groups(r, "shared", [z[i] for i in shared])
    moving_features = _in_groups(r, "moving", [z[i] for i in moving])
    units = r.local("unit", (cases, law.size))

    def of_features(name: str, layer: Array) -> _Sums:
        sums = _Sums(r, name, cases, layer[:, d])
        sums.add(layer[:, shared], [shared_features])
        if law.anchored:
            sums.split()
            sums.add(layer[:, moving], [moving_features])
        return sums

    direct = of_features("output", law.layers[-1])
    direct.store()
    for k, layer in enumerate(law.layers[:-1]):
        sums, first = of_features(f"layer{k}", layer), sum(law.units[:k])
        if first:
            width = max(n for n in range(1, min(_GROUP, _HELD // cases) + 1) if first % n == 0)
            earlier = [units[case, :first].reshape(first // width, width) for case in range(cases)]
            sums.add(layer[:, d + 1 :], earlier)
        for j, values in sums.each():
            for case, value in enumerate(values):
                t = r.let("t", value)
                units[case, first + j] = t + (t * t + ROUNDING).sqrt()

    weights = expr.table("output_units", law.layers[-1][:, d + 1 :].astype(float))
    parts, starts = r.local("parts", (*h.shape, VECTOR)), range(0, law.size, VECTOR)
    for i in r.loop(h.shape[1]):
        for lane in range(VECTOR) if h.shape[1] == 1 and h.size * law.size <= _FEW else r.lanes(VECTOR):
            for case in range(cases):
                parts[case, i, lane] = expr.total([weights[i, n + lane] * units[case, n + lane] for n in starts])
    for output in range(h.shape[1]) if h.size <= _FEW_SUMS else r.loop(h.shape[1]):
        for case in range(cases):
            h[case, output] = direct.stored[case, output] + expr.total(parts.row(case).row(output))
    return r


def _in_groups(r: Routine, name: str, values: list[Term]) -> View:
    """The values with a row for each group. Zeros fill up the last."""
    groups = math.ceil(len(values) / _GROUP)
    array = r.local(name, (groups, math.ceil(len(values) / max(groups, 1))))
    array[:] = [*values, *[0.0] * (array.size - len(values))]
    return array


class _Sums:
    """The sums of a layer's units, which start at their `bias`, while their code is written.

    A group that is written out *waits*, so that it may share the next loop, and that loop's one table of weights.

    Attributes:
        stored: (cases, units) the sums, as far as `store` has brought them.
    """

    def __init__(self, r: Routine, name: str, cases: int, bias: Array) -> None:
        # A few outputs are filled up to a whole vector.
        self._spare = (1 << (len(bias) - 1).bit_length()) - len(bias) if len(bias) < VECTOR else 0
        units = len(bias := np.pad(bias, (0, self._spare)))
        self._r, self._name, self._lanes = r, name, units if units % VECTOR else math.gcd(units, _BLOCK)
        self.stored, self._stored_cases = r.local("sums", (cases, units)), 0
        # The entries of each waiting group in each case, or None where the cases part. Then the weights that wait.
        self._waiting: list[list[list[Term]] | None] = []
        self._weights = [bias[None, :, None]]

    def add(self, matrix: Array, values: Sequence[View]) -> None:
        """Add the `matrix` times the `values` of the first cases, which have a row for each group."""
        groups, width = values[0].shape
        padded = np.pad(matrix, [(0, self._spare), (0, groups * width - matrix.shape[1])])
        weights = padded.reshape(len(padded), groups, width).transpose(1, 0, 2)
        if groups > _WRITTEN_OUT:
            self.store()
            for g in self._r.loop(groups):
                self._wait(weights, values, g)
                self.store(g)
            return
        for n in range(groups):
            if sum(len(case) for group in self._waiting if group for case in group) + width * len(values) > _HELD:
                self.store()
            self._wait(weights[n : n + 1], values, n)

    def _wait(self, weights: Array, values: Sequence[View], group: Term | int) -> None:
        self._weights.append(weights)
        self._waiting.append([[self._r.let("x", x) for x in case.row(group)] for case in values])

    def split(self) -> None:
        """What has been added so far is the beginning of both cases."""
        self._waiting.append(None)

    def each(self, turn: Term | int = 0) -> Iterator[tuple[Term, list[Term]]]:
        """A loop over the units, which gives the index of each and its sum in each case.

        In a loop over groups, the weights of all of them wait, and it is the `turn` of one.
        """
        r, blocks = self._r, self.stored.shape[1] // self._lanes
        waiting = np.concatenate(self._weights or [np.zeros((1, self.stored.shape[1], 0))], axis=2)
        laid_out = waiting.reshape(len(waiting), blocks, self._lanes, waiting.shape[2]).swapaxes(2, 3)
        table = expr.table(self._name, laid_out.astype(float), "By block of units, by what it multiplies, and by unit.")
        for block in r.loop(blocks):
            for j in r.lanes(self._lanes - self._spare, spare=self._spare):
                unit, weights = block * self._lanes + j, iter(table.row(turn).row(block).column(j))
                sums = [self.stored[case, unit] for case in range(self._stored_cases)] or [next(weights)]
                for group in self._waiting:
                    if group is None:
                        sums = [r.let("both", sums[0])] * 2
                        continue
                    own = [next(weights) for _ in group[0]]
                    for case, entries in enumerate(group):
                        sums[case] = sums[case] + expr.total([w * x for w, x in zip(own, entries, strict=True)])
                yield unit, sums

    def store(self, turn: Term | int = 0) -> None:
        """Bring `stored` up to date."""
        # A group for the first case alone leaves the second as it is.
        changed = max((len(group) if group else 2 for group in self._waiting), default=int(not self._stored_cases))
        for unit, sums in self.each(turn) if changed else ():
            for case in range(changed):
                self.stored[case, unit] = sums[case]
        self._stored_cases, self._waiting, self._weights = max(self._stored_cases, changed), [], []
