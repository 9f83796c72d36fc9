"""The network of a ridge law. Its operations and their order are part of the file format.

A layer reads its inputs in *groups* of equal width. A group stays in registers while every unit adds a balanced tree of
its products, and the weights lie in the order in which they are read. So a product takes one load, one multiplication
and one addition, and the code does not grow with the network. Units are independent, so their loops vectorise with no
change to the order of additions.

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
_GROUP, _IN_REGISTERS = 12, 22
# The units of one block, where a layer has a multiple of so many. They fill the widest vector of any processor.
_BLOCK = 16
# So many groups are written out. The first then shares a loop with what comes before, and the last with what follows.
_WRITTEN_OUT = 2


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
        sums = _Sums(r, cases, expr.table(f"{name}_bias", layer[:, d].astype(float)))
        sums.add(f"{name}_shared", layer[:, shared], [shared_features])
        if law.anchored:
            sums.split()
            sums.add(f"{name}_moving", layer[:, moving], [moving_features])
        return sums

    direct = of_features("output", law.layers[-1])
    direct.store()
    for k, layer in enumerate(law.layers[:-1]):
        sums, first = of_features(f"layer{k}", layer), sum(law.units[:k])
        if first:
            width = max(n for n in range(1, min(_GROUP, _IN_REGISTERS // cases) + 1) if first % n == 0)
            earlier = [units[case, :first].reshape(first // width, width) for case in range(cases)]
            sums.add(f"layer{k}_units", layer[:, d + 1 :], earlier)
        for j, values in sums.each():
            for case, value in enumerate(values):
                t = r.let("t", value)
                units[case, first + j] = t + (t * t + ROUNDING).sqrt()

    weights = expr.table("output_units", law.layers[-1][:, d + 1 :].astype(float))
    parts, starts = r.local("parts", (*h.shape, VECTOR)), range(0, law.size, VECTOR)
    for i in r.loop(h.shape[1]):
        for j in r.lanes(VECTOR):
            for case in range(cases):
                parts[case, i, j] = expr.total([weights[i, n + j] * units[case, n + j] for n in starts])
    for i in r.loop(h.shape[1]):
        for case in range(cases):
            h[case, i] = direct.stored[case, i] + expr.total(parts.row(case).row(i))
    return r


def _in_groups(r: Routine, name: str, values: list[Term]) -> View:
    """The values with a row for each group. Zeros fill up the last."""
    groups = math.ceil(len(values) / _GROUP)
    array = r.local(name, (groups, math.ceil(len(values) / max(groups, 1))))
    array[:] = [*values, *[0.0] * (array.size - len(values))]
    return array


class _Sums:
    """The sums of some units, which start at their `bias`, while their code is written.

    A group that is written out waits, so that it may share the next loop.

    Attributes:
        stored: (cases, units) the sums, as far as `store` has brought them.
    """

    def __init__(self, r: Routine, cases: int, bias: View) -> None:
        self._bias, units = bias, len(bias)
        self._r, self._lanes = r, units if units % VECTOR else math.gcd(units, _BLOCK)
        self.stored, self._stored_cases = r.local("sums", (cases, units)), 0
        # The weights of a group and its entries in each case, or None where the cases part.
        self._waiting: list[tuple[View, list[list[Term]]] | None] = []

    def add(self, name: str, matrix: Array, values: Sequence[View]) -> None:
        """Add the `matrix` times the `values` of the first cases, which have a row for each group."""
        r, (groups, width) = self._r, values[0].shape
        padded = np.pad(matrix.astype(float), [(0, 0), (0, groups * width - matrix.shape[1])])
        laid_out = padded.reshape(-1, self._lanes, groups, width).transpose(2, 0, 3, 1)
        weights = expr.table(name, laid_out, "By group, block of units, entry of the group, and unit.")
        if looped := groups > _WRITTEN_OUT:
            self.store()
        for g in r.loop(groups) if looped else range(groups):
            held = sum(len(entries) for group in self._waiting if group for entries in group[1])
            if held + width * len(values) > _IN_REGISTERS:
                self.store()
            self._waiting.append((weights.row(g), [[r.let("x", x) for x in case.row(g)] for case in values]))
            if looped:
                self.store()

    def split(self) -> None:
        """What has been added so far is the beginning of both cases."""
        self._waiting.append(None)

    def each(self) -> Iterator[tuple[Term, list[Term]]]:
        """A loop over the units, which gives the index of each and its sum in each case."""
        for block in self._r.loop(self.stored.shape[1] // self._lanes):
            for j in self._r.lanes(self._lanes):
                unit = block * self._lanes + j
                sums = [self.stored[case, unit] for case in range(self._stored_cases)] or [self._bias[unit]]
                for group in self._waiting:
                    if group is None:
                        sums = [self._r.let("both", sums[0])] * 2
                        continue
                    weights, cases = group
                    for case, entries in enumerate(cases):
                        sums[case] = sums[case] + expr.total([weights[block, i, j] * x for i, x in enumerate(entries)])
                yield unit, sums

    def store(self) -> None:
        """Bring `stored` up to date."""
        # A group for the first case alone leaves the second as it is.
        changed = max((len(group[1]) if group else 2 for group in self._waiting), default=int(not self._stored_cases))
        for unit, sums in self.each() if changed else ():
            for case in range(changed):
                self.stored[case, unit] = sums[case]
        self._stored_cases, self._waiting = max(self._stored_cases, changed), []
