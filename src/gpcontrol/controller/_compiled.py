"""A formula, compiled and callable on batches."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr, native
from gpcontrol.arrays import Array
from gpcontrol.controller._compiled_check import CompiledCheck
from gpcontrol.controller._compiled_guard import CompiledGuard
from gpcontrol.controller._entry_points import c_context
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._run import Run
from gpcontrol.controller._step import step_routine
from gpcontrol.controller._update import first_memory, first_state, update_code
from gpcontrol.errors import Error
from gpcontrol.loop import UPDATE, UPDATE_FLAGS, CompiledFeedback

_VECTORS, _UPDATES = 32, 16


class CompiledFormula:
    """Everything that is measured or claimed about a controller goes through this code.

    It is the shipped source, behind `one` (a call on scalars), `many` (a batch) and the closed loop's `update`.
    """

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        context, routines = c_context(formula, "controller"), [step_routine(formula), *update_code(formula)]
        source = "#include <stdint.h>\n" + context["state"] + expr.c_source(routines, "controller", formula.precision)
        source += native.render("gpcontrol.controller", "binding.c.j2", update=UPDATE, **context)
        scalars = "double, " * len(formula.box)
        declarations = f"void many(int64_t, double *, double *, int *); int one({scalars}void *); {UPDATE};"
        self.library = native.load(source, declarations, flags=UPDATE_FLAGS)
        self.feedback = CompiledFeedback(formula.interface, source, memory=np.concatenate(first_state(formula)[1:]))

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledFormula, (self.formula,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "CompiledFormula":
        return self  # Nothing in it ever changes.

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

    @functools.cached_property
    def check(self) -> CompiledCheck:
        if self.formula.check is None:
            cause = (
                "comes from a file of format 1, which holds no model"
                if self.formula.version == 1
                else "has no check: its certificate says why"
            )
            raise Error(f"This controller {cause}. To get a check, distil its problem again.")
        return CompiledCheck(self.formula, self.formula.check)

    @functools.cached_property
    def guard(self) -> CompiledGuard:
        if self.formula.guard is None:
            raise Error("This controller has no guard. Only one that is certified with guard=True gets one.")
        return CompiledGuard(self.formula)

    def start(self) -> Run:
        return Run(self)

    def record(self) -> dict[str, Any]:
        """Known cases for self-tests. Most are where no input saturates, since a saturated one hides rounding."""
        box = self.formula.box
        rng = np.random.default_rng(0)
        candidates = np.vstack([box.low - box.radius, box.high + box.radius, box.sample(rng, 200 * _VECTORS)])
        if (signature := self.formula.signature).preview:  # So does a preview that is far from its present value.
            blocks = signature.blocks(candidates[2:])
            still = signature.argument(blocks.states, blocks.parameters, blocks.previous)
            candidates[2:] = still + 10 ** rng.uniform(-3, 0, (len(still), 1)) * (candidates[2:] - still)
        candidates = candidates.astype(self.formula.precision).astype(np.float64)
        inputs = self(candidates)
        sensitive = np.sum(inputs != self(candidates + 1e-3 * box.radius * rng.normal(size=len(box))), axis=1)
        sensitive[:2] = sensitive.max()
        arguments = candidates[np.argsort(-sensitive, kind="stable")[:_VECTORS]]
        inputs, statuses = self.run(arguments)
        vectors: dict[str, Any] = {
            "arguments": arguments.tolist(),
            "inputs": inputs.tolist(),
            "statuses": statuses.tolist(),
        }
        if self.formula.observer is not None:
            signals = self.formula.interface.arguments
            wandering = signals.centre + signals.radius * np.cumsum(
                rng.normal(0, 0.01, (_UPDATES, len(signals))), axis=0
            )
            vectors["updates"] = self._updates(wandering.astype(self.formula.precision).astype(float))
        if self.formula.check is not None:
            vectors["checks"] = self.check.record()
        return vectors

    def _updates(self, given: Array) -> dict[str, Any]:
        """What one run makes of each row of `given`: the readings, then the parameters."""
        run, cases = self.start(), []
        for row in given:
            u = run(*np.split(row, [len(self.formula.interface.states)]))
            cases.append((row.tolist(), run.argument.tolist(), u.tolist(), run.status))
        return dict(zip(("given", "arguments", "inputs", "statuses"), map(list, zip(*cases, strict=True)), strict=True))

    def reproduces(self, vectors: dict[str, Any]) -> bool:
        inputs, statuses = self.run(np.array(vectors["arguments"]))
        if "updates" in vectors and self._updates(np.array(vectors["updates"]["given"])) != vectors["updates"]:
            return False
        return bool(inputs.tolist() == vectors["inputs"] and statuses.tolist() == vectors["statuses"])


def read_vectors(content: dict[str, Any], formula: Formula) -> dict[str, Any]:
    """Known cases from a file, with the shapes that the self-test indexes them by."""

    def cases(known: dict[str, Any], **widths: int) -> dict[str, Any]:
        statuses = [int(status) for status in known["statuses"]]
        if not statuses:
            raise ValueError("it has no known cases")
        widths |= {"arguments": len(formula.box), "inputs": len(formula.rest)}
        tables = {key: np.reshape(known[key], (len(statuses), width)) for key, width in widths.items()}
        return {key: table.astype(float).tolist() for key, table in tables.items()} | {"statuses": statuses}

    vectors = cases(content)
    if formula.observer is not None:
        vectors["updates"] = cases(content["updates"], given=len(formula.interface.arguments))
    if formula.check is not None:
        codes = [int(code) for code in content["checks"]["codes"]]
        arguments = np.reshape(content["checks"]["arguments"], (len(codes), len(formula.box)))
        vectors["checks"] = {"arguments": arguments.astype(float).tolist(), "codes": codes}
    if formula.guard is not None:
        known, inputs = content["guards"], len(formula.rest)
        numbers = {key: [int(value) for value in known[key]] for key in ("statuses", "interventions")}
        (count,) = {len(values) for values in numbers.values()} - {0}
        given = len(formula.interface.states) + len(formula.interface.given)
        widths = {"cases": len(first_memory(formula)) + given + inputs, "inputs": inputs}
        tables = {key: np.reshape(known[key], (count, width)).astype(float).tolist() for key, width in widths.items()}
        vectors["guards"] = tables | numbers
    return vectors
