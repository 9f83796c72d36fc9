"""The safe learning MPC of Koller, Berkenkamp, Turchetta and Krause."""

from __future__ import annotations

import copy
from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.learning._belief import belief_of
from gpcontrol.learning._calls import Call
from gpcontrol.learning._regulator import ARGUMENT, Regulator, Target
from gpcontrol.learning.safe._memory import SymbolicPosterior, Transitions
from gpcontrol.learning.safe._planner import Planner, SafePlan, SafeProgram
from gpcontrol.loop import Feedback, PythonFeedback
from gpcontrol.model import UncertainPlant

MAX_HORIZON = 50
MAX_POINTS = 100


class SafeLearningMPC:
    """An MPC that learns the unknown dynamics as it runs, and tries to keep a plan back to a safe set.

    At each step it minimises the cost of the mean trajectory. The first input must also begin a second plan, whose tube
    of ellipsoids keeps the limits and ends in the safe set of a backup LQR. With no such plan it follows the last one,
    and then the backup. The tube is only as good as the model and `beta`, so use `forecast` to see how often limits are
    really broken.

    Args:
        model: The controller's own `UncertainPlant`, which need not be the one that it is forecast on. Its step is
            differentiated twice, which is slow for the implicit method `"radau"`.
        Q: As for `LQR`.
        R: As for `LQR`.
        target: As for `LQR`.
        horizon: The steps of the mean trajectory, at most 50.
        safety_horizon: The steps of the tube, at most 50. A longer tube reaches the safe set from further away.
        beta: How many standard deviations of the unknown dynamics the tube allows for.
        terminal_cost: Whether the last state costs the Riccati solution for `Q` and `R`. Otherwise it costs only `Q`.
        backup_Q: The weights on the states for the backup LQR, whose gain is also the tube's. By default they are `Q`.
        backup_R: The weights on the inputs for the backup LQR, by default `R`.
        safe_state: The equilibrium that the backup holds, given like a target but only in numbers, since it does not
            move. By default it is the part of the target that is given in numbers.
        safe_level: The size of the safe set, which is `(x - safe_state)' P (x - safe_state) ≤ safe_level` with
            `backup_cost` as `P`. By default it is the largest in which, on samples, the backup keeps the known plant
            within its limits.
        points: How many transitions the controller remembers, at most 100. It drops the one that the others predict
            best.

    Attributes:
        signature: The layout of the argument, as for `LQR`.
        safe_level: The size of the safe set.
        backup_gain: The gain of the backup LQR, `(n_inputs, n_states)`.
        backup_cost: The Riccati solution `P` of the backup LQR, `(n_states, n_states)`.

    Examples:
        >>> leaky = gpc.UncertainPlant(plant, kernel=gpc.kernels.SquaredExponential(std=0.03), noise_std=0.002)
        >>> run = gpc.SafeLearningMPC(leaky, Q=1, R=1, target={"level": 1}, horizon=3, points=3).start()
        >>> run([1.0]).round(2), run.mode
        (array([0.5]), 'free plan')
    """

    def __init__(
        self,
        model: UncertainPlant,
        *,
        Q: ArrayLike,
        R: ArrayLike,
        target: Target = None,
        horizon: int = 5,
        safety_horizon: int = 2,
        beta: float = 2.0,
        terminal_cost: bool = True,
        backup_Q: ArrayLike | None = None,
        backup_R: ArrayLike | None = None,
        safe_state: Target = None,
        safe_level: float | None = None,
        points: int = 15,
    ) -> None:
        belief = belief_of(model)
        if np.ndim(terminal_cost) or terminal_cost not in (True, False):
            raise Error(f"terminal_cost must be True for the Riccati solution or False for Q, not {terminal_cost!r}.")
        self.regulator = Regulator(belief.plant, Q, R, target)
        if safe_state is None:
            safe_state = self.regulator.fixed_target
        try:
            backup = Regulator(
                belief.plant, Q if backup_Q is None else backup_Q, R if backup_R is None else backup_R, safe_state
            )
        except Error as error:
            raise Error(f"backup_Q, backup_R and safe_state give no backup LQR. {error}") from error
        if len(backup.parameters) > len(belief.plant.parameters):
            raise Error("safe_state must be given in numbers: a safe set that jumps would not be safe.")
        self._posterior = SymbolicPosterior(belief, arrays.count("points", points, most=MAX_POINTS))
        self._problem = SafeProgram(
            self.regulator,
            backup,
            self._posterior,
            horizon=arrays.count("horizon", horizon, most=MAX_HORIZON),
            safety_horizon=arrays.count("safety_horizon", safety_horizon, most=MAX_HORIZON),
            beta=arrays.positive("beta", beta),
            terminal_cost=terminal_cost,
            level=None if safe_level is None else arrays.positive("safe_level", safe_level),
        )
        self.signature, self.safe_level = self._problem.signature, self._problem.level
        self.backup_gain, self.backup_cost = backup.gain, backup.P
        self.learns = True
        self._memory = Transitions(self._posterior)
        for observation in zip(belief.points, belief.values, belief.variances, strict=True):
            self._memory.add(*observation)

    def start(self, rng: np.random.Generator | None = None) -> SafeRun:
        """Begin a run, which knows only what the model knew.

        Args:
            rng: The random generator that `forecast` passes to every controller. This one does not use it.

        Returns:
            The run. Call it once at each step.
        """
        return SafeRun(
            self._problem, copy.deepcopy(self._memory), self._posterior.belief.noise if self.learns else None
        )

    def feedback(self) -> Feedback:
        return PythonFeedback(self.signature, self.start)

    def without_learning(self) -> SafeLearningMPC:
        """Switch learning off, for a comparison.

        Returns:
            A copy that never adds to its model.
        """
        frozen = copy.copy(self)
        frozen.learns = False
        return frozen


class SafeRun:
    """One run of a `SafeLearningMPC`, with what it has learnt so far.

    Attributes:
        mode: Where the last input came from: `"free plan"`, `"plan held back by safety"`, `"last plan"` or `"backup"`.
            Outside the safe set the backup guarantees nothing, so many steps in that mode call for a larger set or a
            longer `safety_horizon`.
        events: How many steps each mode has had.
        plan: The newest way back to the safe set that kept its constraints, or None. It has the nominal `inputs`, and
            the `centres` and `shapes` of its ellipsoids.
    """

    def __init__(self, problem: SafeProgram, memory: Transitions, noise: Array | None) -> None:
        self.mode = ""
        self.events: Counter[str] = Counter()
        self.plan: SafePlan | None = None
        self._problem, self._memory, self._noise = problem, memory, noise
        self._planner, self._finish, self._backup = Planner(problem), Call(problem.finish), Call(problem.backup)
        self._names = problem.signature.arguments.names
        self._age = 0
        self._last: tuple[Array, Array] | None = None

    def __call__(self, argument: ArrayLike) -> Array:
        """Learn from the last step, and compute the next input.

        Args:
            argument: The states, then any parameters, then the previous inputs if their rates are limited.

        Returns:
            The input, `(n_inputs,)`.
        """
        argument = arrays.vector(ARGUMENT, argument, self._names)
        x = self._problem.signature.blocks(argument).states
        if self._last is not None and self._noise is not None:
            self._memory.add(self._last[0], x - self._last[1], self._noise)
        plan = self._planner.solve(argument, self._memory.knowledge)
        self._age += 1
        if plan is not None:
            self.plan, self._age, u = plan, 0, plan.inputs[0]
            self.mode = "plan held back by safety" if plan.held_back else "free plan"
        elif self.plan is not None and self._age < len(self.plan.inputs):
            u = self.plan.inputs[self._age] - self._problem.gain @ (x - self.plan.centres[self._age])
            self.mode = "last plan"
        else:
            u, self.mode = self._backup(argument)[0], "backup"
        self.events[self.mode] += 1
        u, expected = self._finish(argument, u)
        self._last = np.concatenate([x, u]), expected.copy()
        return u.copy()
