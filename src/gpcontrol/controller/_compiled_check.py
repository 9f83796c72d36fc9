"""A formula's check, compiled and callable on batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.controller._check import MOST_STEPS, Check
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._look_ahead import LookAhead

_CANDIDATES, _PAIRS, _HALVINGS = 400, 6, 55


class CompiledCheck:
    """The shipped look-ahead. Checks that differ only in their margins and steps share one compiled library."""

    def __init__(self, formula: Formula, check: Check) -> None:
        self._formula, self.check, precision = formula, check, formula.precision
        self._bounds = check.bounds(precision).astype(precision)
        real, routine = native.C_TYPES[precision], LookAhead(formula, check, MOST_STEPS).routine
        binding = native.render(
            "gpcontrol.controller", "check_binding.c.j2", real=real, precision=precision, nx=len(formula.box)
        )
        source = expr.c_source([routine], "controller", precision) + binding
        self._library = native.load(source, f"void checks(int64_t, double *, {real} *, int, int, int, int *);")

    @property
    def by_address(self) -> dict[str, int]:
        """What other C needs to call `checks`, for as long as this object lives."""
        ffi, lib = self._library
        addresses = {"checks": int(ffi.cast("uintptr_t", lib.checks)), "bounds": self._bounds.ctypes.data}
        return addresses | {"stay": self.check.stay, "earliest": self.check.earliest, "latest": self.check.latest}

    def __call__(self, arguments: Array) -> NDArray[np.int32]:
        """The code (n,) for each of `arguments` (n, n_args). It is 0 where the check accepts."""
        arguments, codes = np.ascontiguousarray(arguments, dtype=np.float64), np.empty(len(arguments), np.int32)
        x, bounds, results = map(self._library.pointer, (arguments, self._bounds, codes))
        self._library.lib.checks(
            len(codes), x, bounds, self.check.stay, self.check.earliest, self.check.latest, results
        )
        return codes

    def record(self) -> dict[str, Any]:
        """Known cases for the self-test, at the edge of what is accepted. Only there does a code show rounding."""
        box, precision = self._formula.box, self._formula.precision
        offsets = np.random.default_rng(0).uniform(-1.05, 1.05, (_CANDIDATES, len(box)))
        offsets[1::2] *= np.linspace(0, 1, _CANDIDATES // 2)[:, None]  # In many dimensions, few others are accepted.
        points = self.check.signature.updated(box.centre + box.radius * offsets, preview=None)
        accepted = self(points) == 0
        # The refused ones within the box come first, since their runs are longer.
        refused = points[~accepted][np.argsort(~box.contains(points[~accepted]), kind="stable")]
        count = min(accepted.sum(), len(refused), _PAIRS)
        inner, outer = points[accepted][:count], refused[:count]
        for _ in range(_HALVINGS):
            middle = (inner + outer) / 2
            passes = (self(middle) == 0)[:, None]
            inner, outer = np.where(passes, middle, inner), np.where(passes, outer, middle)
        arguments = np.vstack([points[:2], inner, outer]).astype(precision).astype(float)
        return {"arguments": arguments.tolist(), "codes": self(arguments).tolist()}

    def reproduces(self, known: dict[str, Any]) -> bool:
        return bool(self(np.array(known["arguments"])).tolist() == known["codes"])
