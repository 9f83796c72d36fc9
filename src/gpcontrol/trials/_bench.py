"""Where a controller's closed loops are tried: which starts are drawn, on what plant, and when a run has arrived.

`Bench` is the teacher's own model, whose state is read exactly and at once. `_model_bench.ModelBench` is an uncertain
plant behind its sensors and its delay. Every run that a claim counts goes through one of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.controller import CompiledFormula, Formula
from gpcontrol.loop import ClosedLoop, scenario_at
from gpcontrol.model import UncertainPlant, Worlds
from gpcontrol.parallel import Workers
from gpcontrol.teachers import AbstractTeacher


@dataclass(frozen=True)
class Starts:
    """How runs begin: the true `arguments` (n, n_args) of the law, at which the teacher is asked.

    On a model, each also has its `worlds` and the true value of every parameter, `parameters` (n, n_names).
    """

    arguments: Array
    parameters: Array | None = None
    worlds: Worlds | None = None

    def __len__(self) -> int:
        return len(self.arguments)

    def __getitem__(self, rows: Any) -> Starts:
        if self.worlds is None or self.parameters is None:
            return Starts(self.arguments[rows])
        worlds = Worlds(*(values[rows] for values in vars(self.worlds).values()))
        return Starts(self.arguments[rows], self.parameters[rows], worlds)


class Bench:
    """The teacher's own model, under its disturbance.

    Attributes:
        model: What each run's plant is drawn from.
        slack: By how much (n_args,) the goal is enlarged. It is fixed before training begins.
        key: A digest of all that the runs depend on besides the teacher.
    """

    def __init__(self, law: AbstractTeacher) -> None:
        self.law, self.model, self.slack, self.key = law, UncertainPlant(law.plant), np.zeros(len(law.start)), ""

    def draw(self, rng: np.random.Generator, count: int) -> Starts:
        """Independent starts."""
        return Starts(self.law.draw(rng, count))

    def compile(self, formula: Formula) -> CompiledFormula:
        """The code that is tested and shipped for a law."""
        return CompiledFormula(formula)

    def failures(
        self, compiled: CompiledFormula, starts: Starts, steps: int, seed: int, pool: Workers
    ) -> NDArray[np.bool_]:
        """Which runs of `steps` steps break a limit, or have not arrived at their end."""
        signature = self.law.signature
        runs = self.loop(compiled, starts, steps, seed, verdicts_only=True).run(len(starts), pool)
        last = signature.join(runs.states[:, -1], signature.split(starts.arguments)[1], runs.inputs[:, -1])
        return runs.failed | ~self.arrived(np.where(runs.failed[:, None], starts.arguments, last))

    def loop(self, compiled: CompiledFormula, starts: Starts, steps: int, seed: int, **options: Any) -> ClosedLoop:
        law = self.law
        scenario = scenario_at(law.signature, starts.arguments, steps, law.disturbance)
        return ClosedLoop(self.model, compiled.feedback, scenario, seed=(seed,), **options)

    def arrived(self, arguments: Array) -> NDArray[np.bool_]:
        """Whether each of the true `arguments` (n, n_args) is in the goal."""
        return self.law.settled(arguments)

    def facts(self, steps: int) -> dict[str, Any]:
        """The fields of a certificate that say what the runs of `steps` steps were."""
        return {"start": self.law.start.limits, "goal": self.law.goal}

    def record(self) -> dict[str, Any]:
        """What a controller's file must keep, for `verify` to set this bench up again."""
        return {}
