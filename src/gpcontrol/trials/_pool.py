"""Every label of a run that may be trained on."""

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher, Labels, Outcome


class LabelPool:
    """`arguments` (n, n_args), `inputs` (n, n_inputs) and `emphasis` (n,) are the solved ones.

    `infeasible` and `failed` are the other arguments, and `reason` is why the first of the latter failed.
    Of the `drawn` arguments that were uniform over the start box, `feasible` were solved.
    """

    def __init__(self, teacher: AbstractTeacher) -> None:
        self.arguments = self.infeasible = self.failed = np.empty((0, len(teacher.start)))
        self.inputs = np.empty((0, len(teacher.plant.inputs)))
        self.emphasis = np.empty(0)
        self.reason = ""
        self.drawn = self.feasible = 0

    @property
    def feasible_share(self) -> float:
        return self.feasible / self.drawn

    def add_uniform(self, arguments: Array, labels: Labels) -> None:
        self.drawn += len(arguments)
        self.feasible += int(np.sum(labels.outcomes == Outcome.SOLVED))
        self.add(arguments, labels)

    def add(self, arguments: Array, labels: Labels, emphasis: float = 1.0) -> None:
        solved = labels.outcomes == Outcome.SOLVED
        self.arguments = np.vstack([self.arguments, arguments[solved]])
        self.inputs = np.vstack([self.inputs, labels.inputs[solved]])
        self.emphasis = np.append(self.emphasis, np.full(solved.sum(), emphasis))
        self.infeasible = np.vstack([self.infeasible, arguments[labels.outcomes == Outcome.INFEASIBLE]])
        self.failed = np.vstack([self.failed, arguments[labels.outcomes == Outcome.FAILED]])
        self.reason = self.reason or labels.reason
