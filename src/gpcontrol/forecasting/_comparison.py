"""What learning buys: one controller with it and without it, on the same drawn plants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpcontrol.arrays import Array, floats
from gpcontrol.errors import Error
from gpcontrol.forecasting._forecast import forecast
from gpcontrol.forecasting._result import Forecast, Rate
from gpcontrol.forecasting._starts import Starts
from gpcontrol.learning import Regulator
from gpcontrol.logs import Log
from gpcontrol.model import UncertainPlant
from gpcontrol.plant import Plant

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Two forecasts whose rollouts of the same number share their plant and their noise. It prints as a table.

    Attributes:
        learning: The `Forecast` with learning.
        fixed: The `Forecast` without it.
        costs: Each run's cost with learning and without, `(rollouts, 2)`. The cost of a run that diverged is infinite.
            It is None if no cost is known.
    """

    learning: Forecast
    fixed: Forecast
    costs: Array | None

    @property
    def improved(self) -> Rate | None:
        """The `Rate` at which learning lowers the cost of a run, or None if no cost is known."""
        if self.costs is None:
            return None
        return Rate(int((self.costs[:, 0] < self.costs[:, 1]).sum()), len(self.costs), self.learning.confidence)

    def plot(self) -> Figure:
        """Draw the two tubes side by side.

        Returns:
            A Matplotlib figure.
        """
        from matplotlib import pyplot

        from gpcontrol.forecasting._plot import draw_side_by_side

        return draw_side_by_side(pyplot.figure, self._sides)

    def __repr__(self) -> str:
        return "\n".join([self.learning.verdict, self._table(), *self._closing()])

    def _repr_html_(self) -> str:
        from gpcontrol.forecasting._plot import draw_side_by_side, notebook_html

        sentences = [self.learning.verdict, *self._closing()]
        return notebook_html(sentences, draw_side_by_side, self._sides, self._table())

    @property
    def _sides(self) -> dict[str, Forecast]:
        return {"with learning": self.learning, "without": self.fixed}

    def _closing(self) -> list[str]:
        return [] if self.improved is None else [f"Plants on which learning lowered the cost: {self.improved}."]

    def _table(self) -> str:
        sides = self._sides.values()
        rows = {"": list(self._sides)}
        if self.costs is not None:
            for title, share in (("median cost", 0.5), ("95th percentile of cost", 0.95)):
                rows[title] = [f"{cost:.4g}" for cost in np.quantile(self.costs, share, axis=0, method="higher")]
        for column, name in enumerate(self.learning.states.names):
            rows[f"mean half-width of {name}"] = [f"{side.half_width[column]:.3g}" for side in sides]
        rows["runs that broke a limit or diverged"] = [f"{side.violation.count:,}" for side in sides]
        rows["runs that diverged"] = [f"{side.divergence.count:,}" for side in sides]
        width = max(map(len, rows))
        return "\n".join(f"{title:<{width}}{left:>16}{right:>12}" for title, (left, right) in rows.items())


def compare_learning(
    model: UncertainPlant,
    controller: Any,
    *,
    fixed: Any = None,
    cost: Callable[[Array, Array], float] | None = None,
    x0: Starts | None = None,
    history: Log | None = None,
    steps: int | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    previous_input: ArrayLike | None = None,
    observer: bool | None = None,
    risk: float = 0.05,
    confidence: float = 0.95,
    rollouts: int = 2000,
    seed: int = 0,
    true_plant: Plant | UncertainPlant | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Forecast a controller with and without learning, on the same drawn plants and the same noise.

    Two runs visit different states, so they share a plant only if it is drawn as a whole function. This therefore
    always uses the sampler `"features"`.

    Args:
        model: As for `forecast`.
        controller: The controller that learns, such as a `LearningLQR`.
        fixed: The controller that does not learn. By default it is `controller.without_learning()`.
        cost: A function that scores one run, from its states `(steps + 1, n_states)` and inputs `(steps, n_inputs)`. By
            default it is the quadratic cost of gpcontrol's own controllers, and other controllers are not scored.
        x0: As for `forecast`.
        history: As for `forecast`.
        steps: As for `forecast`.
        parameters: As for `forecast`.
        previous_input: As for `forecast`.
        observer: As for `forecast`.
        risk: As for `forecast`.
        confidence: As for `forecast`.
        rollouts: As for `forecast`.
        seed: As for `forecast`.
        true_plant: As for `forecast`.
        workers: As for `forecast`.
        executor: As for `forecast`.
        progress: As for `forecast`.

    Returns:
        The two forecasts, and the cost of each run in each.

    Examples:
        >>> leaky = gpc.UncertainPlant(plant, kernel=gpc.kernels.SquaredExponential(std=0.03), noise_std=0.002)
        >>> learner = gpc.LearningLQR(leaky, Q=1, R=1, target={"level": 1})
        >>> gpc.compare_learning(leaky, learner, x0=[1.0], steps=30, rollouts=100, workers=1).costs.shape
        (100, 2)
    """
    if not callable(cost) and cost is not None:
        raise Error(f"cost must be a function of a run's states and inputs, not {cost!r}.")
    if fixed is None:
        if not hasattr(controller, "without_learning"):
            raise Error("This controller has no method without_learning(). Pass the one that does not learn as fixed=.")
        fixed = controller.without_learning()
    sides = [
        forecast(
            model,
            each,
            x0=x0,
            history=history,
            steps=steps,
            parameters=parameters,
            previous_input=previous_input,
            observer=observer,
            risk=risk,
            confidence=confidence,
            rollouts=rollouts,
            seed=seed,
            sampler="features",
            true_plant=true_plant,
            workers=workers,
            executor=executor,
            progress=progress,
        )
        for each in (controller, fixed)
    ]
    regulator = getattr(controller, "regulator", None)
    states = [side.trajectories for side in sides]
    if cost is None and isinstance(regulator, Regulator):
        cost, states = _quadratic_cost(regulator, sides[0]), [side.runs.states for side in sides]
    costs = None if cost is None else np.column_stack([_costs(*each, cost) for each in zip(sides, states, strict=True)])
    return Comparison(sides[0], sides[1], costs)


def _costs(result: Forecast, trajectories: Array, cost: Callable[[Array, Array], float]) -> Array:
    def score(states: Array, inputs: Array) -> float:
        value = floats("The cost of a run", cost(states, inputs))
        if value.size != 1:
            raise Error(f"cost must return one number for a whole run, not shape {value.shape}. Sum over its steps.")
        return float(value.item())

    runs = zip(trajectories, result.inputs, result.runs.ended, strict=True)
    return np.array([score(states, inputs) if diverged < 0 else np.inf for states, inputs, diverged in runs])


def _quadratic_cost(regulator: Regulator, result: Forecast) -> Callable[[Array, Array], float]:
    plant, scenario, signature = result.model.plant, result.scenario, regulator.signature
    rest = regulator.rests(scenario.schedule[:, [scenario.names.index(name) for name in signature.parameters.names]])
    x_rest, u_rest = np.split(rest, [len(signature.states)], axis=1)
    read = [plant.states.index(name) for name in signature.states.names]
    driven = [plant.inputs.index(name) for name in signature.inputs.names]

    def cost(states: Array, inputs: Array) -> float:
        x, u = states[:-1, read] - x_rest, inputs[:, driven] - u_rest
        return float(np.sum(x @ regulator.Q * x) + np.sum(u @ regulator.R * u))

    return cost
