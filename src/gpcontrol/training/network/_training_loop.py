"""The closed loop around the network, as expressions that can be differentiated.

It is the loop's `Period`, with the observer and the network between its two halves. The engine knows it only as:

- a *state*, as it stands when the law is about to act, whose first entries are the network's features;
- *constants*, which differ from run to run;
- a *schedule* of the parameters that move, with a row for each step;
- *noise*, which differs from step to step.

The features are those of the observer's estimate, while costs, limits and the goal are those of the true state. Slopes
pass through the estimate, but not through the filter's gain, which inputs hardly change. For the sake of slopes a run's
GP is its mean plus a constant, drawn for that run. Validation and tests draw it in full.
"""

from __future__ import annotations

from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.loop import Period
from gpcontrol.observer import expected, never_undefined
from gpcontrol.training.network._aims import Aims
from gpcontrol.training.network._implicit import ImplicitStep
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._settings import NetworkSettings
from gpcontrol.training.network._slopes import Step
from gpcontrol.trials import Starts, TrialSetup

_NONE = ca.SX(0, 1)
# Which parameters move, and for how long, is read off this many starts.
_TYPICAL_STARTS = 1000


class TrainingLoop:
    """A run is one row of numbers: its state, its constants, its urgency, its clock, and then its whole schedule.

    The urgency weighs missing the goal at the end of a window. The clock is the step of the schedule that the run has
    reached, so a run can be taken up again from any state that it has visited.

    Attributes:
        graphs: What the engine compiles, by name. `Step.graphs` describes all but `begin`, which makes the first
            state and the constants from a row of `draws`.
        callees: What those graphs call.
        states, sloped, constants, noises, nodes, kept: The sizes of their arguments.
        iterations: How often the nodes are refined.
        moving, length: The places among `setup.names` of the parameters that move, and the rows of their schedule.
        anchor_moves: Whether the law's parameters change during a run, and with them its value at rest.
    """

    def __init__(self, setup: TrialSetup, aims: Aims, plans: Plans, settings: NetworkSettings) -> None:
        self.setup, self.aims, self._settings = setup, aims, settings
        teacher, model, plant = setup.teacher, setup.model, setup.model.plant
        signature, self.delay = teacher.signature, plant.delay
        self.features, self.outputs = len(aims.normalisation.scale), len(plant.inputs)
        self._observer = None if setup.observer is None else setup.observer.healthy()
        self._mean = expected(model, model.drawn)
        self._plant_step = plant.looped_step(never_undefined)
        self._lasting = np.sqrt(np.maximum(self._mean.variance - model.noise_std**2, 0))

        self.moving, self.length = list[int](), 0
        if (schedule := setup.draw(np.random.default_rng(0), _TYPICAL_STARTS).schedule) is not None:
            varies = np.any(schedule != schedule[:, :1], axis=(0, 1)) | np.isin(setup.names, signature.preview)
            self.moving, self.length = np.flatnonzero(varies).tolist(), schedule.shape[1]
        self.anchor_moves = bool(self.moving or (setup.observer and setup.observer.estimated))

        self._units = self._state_units()
        self._edges = np.cumsum([0, *map(len, self._units.values())]).tolist()
        self.states = self._edges[-1]
        self._drawn = [ca.SX.sym("drawn", n) for n in (len(setup.names), len(plant.states), len(plant.outputs))]
        self._schedule = ca.SX.sym("schedule", len(self.moving), self.delay + 2)
        disturbed = self._observer is not None or teacher.disturbance.any()
        self.noises = len(plant.states) + 2 * len(plant.outputs) if disturbed else 0
        self._noise = ca.SX.sym("noise", self.noises)

        implicit = None if plant.collocation is None or self._observer is not None else ImplicitStep(plant)
        step, fixed = self._step(implicit).hoisted(ca.vertcat(*self._drawn))
        self.constants, self.nodes = fixed.numel(), 0 if implicit is None else implicit.nodes.numel()
        self.iterations = 0 if implicit is None else implicit.iterations(teacher.signature, *plans.visited)
        self.sloped = step.sloped
        self.graphs = step.graphs(plant.inputs.radius, settings.leak) | {"begin": self._beginning(fixed)}
        self.kept = len(self.graphs["advance"]["outputs"][-1])
        self.callees = [] if implicit else [self._plant_step, *(self._observer.callees if self._observer else ())]

    def _state_units(self) -> dict[str, Array]:
        """The parts of the state, each with the size of its entries. The engine holds them in these units."""
        normalisation, plant, observer = self.aims.normalisation, self.setup.model.plant, self._observer
        usual, inputs = normalisation.usual, plant.inputs.radius
        units = {"features": np.ones(self.features), "x": usual.states, "acted": inputs, "steady": inputs}
        if observer is None or self.setup.observer is None:
            return units
        estimated = (plant.states + plant.parameters.only(self.setup.observer.estimated)).radius
        return units | {
            "seen": np.append(usual.states, usual.parameters),
            "waiting": np.tile(inputs, self.delay),
            "memory": np.append(estimated, np.ones(len(observer.memory) - observer.entries)),
        }

    def _unpacked(self, state: ca.SX) -> dict[str, ca.SX]:
        parts = ca.vertsplit(state * np.concatenate(list(self._units.values())), self._edges)
        return {"waiting": _NONE} | dict(zip(self._units, parts, strict=True))

    def _parameters(self, names: tuple[str, ...], step: int, ahead: int = 0) -> ca.SX:
        """Their true values, `step` steps after the present one. Those with a preview are seen `ahead` of that."""

        def value(name: str) -> ca.SX:
            if (j := self.setup.names.index(name)) not in self.moving:
                return self._drawn[0][j]
            return self._schedule[self.moving.index(j), step + ahead * (name in self.setup.teacher.signature.preview)]

        return ca.vertcat(_NONE, *map(value, names))

    def _noises(self) -> tuple[Any, Any, Any]:
        """What is added to the state and to the readings, and which readings are new."""
        if not self.noises:
            return 0, 0, 1
        plant = self.setup.model.plant
        upset, error, fresh = ca.vertsplit(self._noise, np.cumsum([0, len(plant.states), *[len(plant.outputs)] * 2]))
        fresh = ca.vertcat(*(fresh[k] if every > 1 else 1 for k, every in enumerate(plant.sample_every)))
        return upset + self._drawn[1] * ca.sparsify(ca.DM(self._lasting > 0)), error + self._drawn[2], fresh

    def _mean_step(self, x: ca.SX, u: ca.SX, p: ca.SX) -> ca.SX:
        return self._plant_step(x, u, p) + self._mean.addition(x, u)

    def _step(self, implicit: ImplicitStep | None) -> Step:
        setup, aims, observer = self.setup, self.aims, self._observer
        plant, signature, names = setup.model.plant, setup.teacher.signature, setup.teacher.signature.parameters.names
        state, outputs, u = ca.SX.sym("state", self.states), *(ca.SX.sym(n, self.outputs) for n in ("outputs", "u"))
        now, (upset, error, fresh) = self._unpacked(state), self._noises()
        p, then = (self._parameters(plant.parameters.names, step) for step in (0, 1))

        seen = now["x"], self._parameters(names, 0)
        if observer is not None:
            seen = tuple(ca.vertsplit(now["seen"], [0, len(plant.states), now["seen"].numel()]))
        wanted = now["steady"] + outputs * plant.inputs.radius
        allowed = aims.saturation.applied(wanted, *seen, ca.vertcat(now["acted"], now["waiting"])[-self.outputs :])

        period = Period(plant, implicit or self._mean_step)
        action = period.act(now["x"], now["acted"], now["waiting"], u, p)
        fence = self._settings.fence * plant.states.radius  # A state that is NaN lands on it too, and breaks a limit.
        x = ca.fmin(ca.fmax(action.following + upset, plant.states.centre - fence), plant.states.centre + fence)
        arrival = period.arrive(x, action.acting, then, error)

        held, memory = (_NONE, _NONE) if implicit is None else implicit.held, _NONE
        if observer is not None and setup.observer is not None:
            told = self._parameters(setup.observer.parameters.names, 0)
            estimate, gain = ca.vertsplit(
                observer.advance(now["memory"], told, action.acting), [0, observer.entries, len(observer.memory)]
            )
            held = ca.SX.sym("held", gain.numel()), gain
            memory = ca.vertcat(estimate, held[0])
            memory = observer.correct(memory, arrival.readings, action.acting, fresh)

        argument = signature.argument(now["x"], self._parameters(names, 0), now["acted"])
        reached = signature.argument(x, self._parameters(names, 1), action.acting)
        return Step(
            symbols=[state, outputs, _NONE, ca.vec(self._schedule), self._noise, implicit.nodes if implicit else _NONE],
            u=u,
            wanted=wanted,
            allowed=allowed,
            held=held,
            sloped=self.states - (0 if observer is None else len(observer.memory) - observer.entries),
            next_state=self._state(x, action.acting, action.waiting, memory, 1),
            nodes=_NONE if implicit is None else implicit.better,
            cost=aims.costs.stage(argument, action.acting),
            terminal=aims.costs.terminal(argument),
            excess=aims.margins.excess(action, arrival) / aims.margins.widths,
            margins=aims.margins.widths,
            arrivals=(setup.arrival(argument), setup.arrival(reached)),
        )

    def _state(self, x: ca.SX, acted: ca.SX, waiting: ca.SX, memory: ca.SX, step: int) -> ca.SX:
        """The state once the observer has predicted over the delay. The engine fills in the preview's components."""
        normalisation, shipped = self.aims.normalisation, self.setup.observer
        signature = normalisation.signature
        states, parameters = x, self._parameters(signature.parameters.names, step, self.delay)
        if self._observer is not None and shipped is not None:
            estimate = memory[: self._observer.entries]
            for ahead in range(self.delay):
                u = waiting[ahead * self.outputs : (ahead + 1) * self.outputs]
                estimate = self._observer.predict(estimate, self._parameters(shipped.parameters.names, step, ahead), u)
            known = dict(zip(signature.parameters.names, parameters.elements(), strict=True))
            known |= dict(zip(shipped.states + shipped.estimated, estimate.elements(), strict=True))
            states, parameters = (
                ca.vertcat(
                    _NONE, *(ca.fmin(ca.fmax(known[name], low), high) for name, (low, high) in box.limits.items())
                )
                for box in (signature.states, signature.parameters)
            )
        resting = normalisation.rest(parameters)
        offsets = normalisation.offsets(states, parameters, ca.vertcat(acted, waiting)[-self.outputs :], resting)
        parts = {
            "features": ca.vertcat(offsets, ca.SX.zeros(self.features - offsets.numel())) * normalisation.scale,
            "x": x,
            "acted": acted,
            "steady": normalisation.parts(resting)[1],
            "seen": ca.vertcat(states, parameters),
            "waiting": waiting,
            "memory": memory,
        }
        return ca.vertcat(*(parts[name] / units for name, units in self._units.items() if len(units)))

    def _beginning(self, constants: ca.SX) -> expr.Graph:
        """From a start, the input before it, what was drawn, the schedule and noise, to the state and the constants."""
        plant = self.setup.model.plant
        x, before, memory = ca.SX.sym("x", len(plant.states)), ca.SX.sym("before", self.outputs), _NONE
        if self._observer is not None:
            readings = Period(plant).arrive(x, before, self._parameters(plant.parameters.names, 0), self._noises()[1])[
                0
            ]
            memory = self._observer.correct(self._observer.memory, readings, before, np.ones(readings.numel()))
        first = ca.vertcat(self._state(x, before, ca.repmat(before, self.delay), memory, 0), constants)
        draws = ca.vertcat(x, before, *self._drawn, ca.vec(self._schedule), self._noise)
        return expr.to_graph(ca.Function("begin", [draws], [ca.densify(first)]), calls=True)

    @property
    def urgency(self) -> int:
        """Its column in a row. The clock's is the next."""
        return self.states + self.constants

    def draws(self, starts: Starts, rng: np.random.Generator) -> Array:
        """What `begin` takes for each of these starts."""
        signature, count = self.setup.teacher.signature, len(starts)
        first = signature.blocks(starts.arguments)
        before = first.previous if signature.previous else np.tile(self.setup.model.plant.idle_input, (count, 1))
        offsets = self._lasting * rng.standard_normal((count, len(self._lasting)))
        opening = starts.over(self.delay + 2)[:, :, self.moving].reshape(count, self._schedule.numel())
        drawn = starts.parameters, offsets, starts.realisations.sensor_offset
        return np.hstack([first.states, before, *drawn, opening, self.draw_noise(rng, 1, count)[0]])

    def rows(self, starts: Starts, begun: Array) -> Array:
        """The runs from these starts, for which `begin` gave `begun`."""
        rows = np.zeros((len(starts), self.urgency + 2 + self.length * len(self.moving)), begun.dtype)
        rows[:, : self.urgency] = begun
        if (schedule := starts.schedule) is None or schedule.shape[1] != self.length:
            schedule = starts.over(self.length)
        for k, j in enumerate(self.moving):
            rows[:, self.urgency + 2 + k :: len(self.moving)] = schedule[:, :, j]
        return rows

    def resumed(self, rows: Array, states: Array, steps: Any) -> Array:
        """The same runs, from the `states` (n, states) that they had reached so many `steps` (n,) later."""
        rows = rows.copy()
        rows[:, : self.states] = states
        rows[:, self.urgency + 1] += steps
        return rows

    def arguments(self, rows: Array) -> Array:
        """What the law is given (n, n_args) as these runs stand."""
        normalisation, names = self.aims.normalisation, self.setup.names
        signature, plain, rows = normalisation.signature, normalisation.plain, rows.astype(float)
        offsets = plain.blocks((rows[:, : self.features] / normalisation.scale)[:, : len(plain.arguments)])
        parameters, preview = offsets.parameters + signature.parameters.centre, None
        if signature.preview:
            schedule = np.zeros((len(rows), self.length, len(signature.parameters)))
            columns = [self.moving.index(names.index(name)) for name in signature.preview]
            whole = rows[:, self.urgency + 2 :].reshape(len(rows), self.length, len(self.moving))
            schedule[:, :, signature.previewed] = whole[:, :, columns]
            preview = signature.window(schedule, rows[:, self.urgency + 1].astype(np.intp) + self.delay)["preview"]
        x, u = normalisation.parts(expr.evaluate(normalisation.rest, parameters)[0])
        previous = u + offsets.previous if signature.previous else None
        return np.asarray(signature.argument(x + offsets.states, parameters, previous, preview))

    @property
    def components(self) -> Array:
        """The matrix that makes the last features from the rows of the schedule that the law's preview covers."""
        normalisation = self.aims.normalisation
        signature, projection = normalisation.signature, normalisation.projection
        if projection is None:
            return np.empty((0, 0))
        weights = normalisation.scale[-len(projection.basis) :, None] * projection.basis / projection.units
        weights = weights.reshape(len(weights), len(signature.preview), signature.ahead).transpose(0, 2, 1)
        matrix = np.zeros((len(weights), signature.ahead + 1, len(self.moving)))
        columns = [self.moving.index(self.setup.names.index(name)) for name in signature.preview]
        matrix[:, :, columns] = np.concatenate([-weights.sum(axis=1, keepdims=True), weights], axis=1)
        return matrix.reshape(len(matrix), -1)

    def draw_noise(self, rng: np.random.Generator, steps: int, runs: int) -> Array:
        """Shape (steps, runs, noises). The teacher's disturbance sits at corners of its bound, as in the trials."""
        model, size = self.setup.model, len(self.setup.model.plant.states)
        if not self.noises:
            return np.empty((steps, runs, 0))
        sizes = np.append(model.noise_std, model.measurement_std)
        values = sizes * rng.standard_normal((steps, runs, len(sizes)))
        flips = rng.random((steps, runs, size)) < rng.choice([0, 0.01, 0.1, 0.5], (runs, 1))
        signs = rng.choice([-1.0, 1.0], (runs, size)) * (1 - 2 * (np.cumsum(flips, axis=0) % 2))
        values[..., :size] += self.setup.teacher.disturbance * signs
        fresh = np.arange(1, steps + 1)[:, None, None] % model.plant.sample_every == 0
        return np.concatenate([values, np.repeat(fresh, runs, axis=1)], axis=2)
