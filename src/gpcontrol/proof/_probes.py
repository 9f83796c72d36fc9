"""Plain simulation of single starts. It says where a proof is worth trying, and proves nothing."""

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.controller import Controller
from gpcontrol.loop import ClosedLoop, scenario_at
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.teachers import AbstractTeacher


class Probes:
    """Runs of the compiled controller on the model of `law`."""

    def __init__(self, controller: Controller, law: AbstractTeacher, pool: Workers) -> None:
        self._feedback, self._law, self._pool = controller.feedback(), law, pool

    def ends(self, starts: Array, steps: int, *, disturbed: bool) -> tuple[Array, NDArray[np.bool_]]:
        """Where runs from `starts` (n, n_args) end, and whether each kept its limits. One that did not stays put."""
        law, signature = self._law, self._law.signature
        scenario = scenario_at(signature, starts, steps, law.disturbance * disturbed)
        loop = ClosedLoop(UncertainPlant(law.plant), self._feedback, scenario, seed=(0,), verdicts_only=True)
        runs = loop.run(len(starts), self._pool)
        last = signature.join(runs.states[:, -1], signature.split(starts)[1], runs.inputs[:, -1])
        return np.where(runs.failed[:, None], starts, last), ~runs.failed
