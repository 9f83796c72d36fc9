"""A formula, compiled and callable on batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import native
from gpcontrol.arrays import Array
from gpcontrol.controller._export import standalone_c
from gpcontrol.controller._formula import Formula
from gpcontrol.loop import UPDATE, CompiledFeedback

_VECTORS = 32


class CompiledFormula:
    """Everything that is measured or claimed about a controller goes through this code.

    It is the shipped source, behind `one` (a call on scalars), `many` (a batch) and the closed loop's `update`.
    """

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        source = standalone_c(formula, "controller", "binding.c.j2", update=UPDATE)
        scalars = "double, " * len(formula.box)
        declarations = f"void many(int64_t, double *, double *, int *); int one({scalars}void *); {UPDATE};"
        self.library = native.load(source, declarations)
        self.feedback = CompiledFeedback(formula.signature, source)

    def __call__(self, arguments: Array) -> Array:
        """The inputs (n, n_inputs) for `arguments` (n, n_args)."""
        return self.run(arguments)[0]

    def run(self, arguments: Array) -> tuple[Array, NDArray[np.int32]]:
        """The inputs, and the status (n,) that C returned for each."""
        arguments = np.ascontiguousarray(arguments, dtype=np.float64)
        inputs = np.empty((len(arguments), len(self.formula.signature.inputs)))
        statuses = np.empty(len(arguments), dtype=np.int32)
        self.library.lib.many(len(arguments), *map(self.library.pointer, (arguments, inputs, statuses)))
        return inputs, statuses

    def record(self) -> dict[str, Any]:
        """Known cases for self-tests. Most are where no input saturates, since a saturated one hides rounding."""
        box = self.formula.box
        rng = np.random.default_rng(0)
        candidates = np.vstack([box.low - box.radius, box.high + box.radius, box.sample(rng, 200 * _VECTORS)])
        candidates = candidates.astype(self.formula.precision).astype(np.float64)
        inputs = self(candidates)
        sensitive = np.sum(inputs != self(candidates + 1e-3 * box.radius * rng.normal(size=len(box))), axis=1)
        sensitive[:2] = sensitive.max()
        arguments = candidates[np.argsort(-sensitive, kind="stable")[:_VECTORS]]
        inputs, statuses = self.run(arguments)
        return {"arguments": arguments.tolist(), "inputs": inputs.tolist(), "statuses": statuses.tolist()}

    def reproduces(self, vectors: dict[str, Any]) -> bool:
        inputs, statuses = self.run(np.array(vectors["arguments"]))
        return bool(inputs.tolist() == vectors["inputs"] and statuses.tolist() == vectors["statuses"])
