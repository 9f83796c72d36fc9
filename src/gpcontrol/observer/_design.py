"""Designing an observer from a model: an extended Kalman filter with nothing to tune.

The estimate holds the model's states, and each parameter that the model draws and the law takes, as a slow random walk
within its limits. It is in the user's units; its covariance is in half-ranges of the limits, so that float32 holds it.

Every number in the filter stays finite by construction, whatever it is fed. A reading that is not finite or far out of
range is skipped. The model is evaluated only within the limits, where it is known to be finite, and is continued along
its slope beyond them. The estimate, the slopes and the variances are all bounded.
"""

from __future__ import annotations

from collections.abc import Collection

import casadi as ca
import numpy as np
from scipy.sparse.csgraph import connected_components

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.model import UncertainPlant
from gpcontrol.observer._expected import expected
from gpcontrol.observer._factors import Factors, advanced, measured
from gpcontrol.observer._observability import unobservable
from gpcontrol.observer._observer import Observer
from gpcontrol.plant import Past, Plant, Signals, Signature

MAX_ESTIMATES = 32

# A parameter's step, in half-ranges. A longer one follows a changing load sooner, and lets more noise through.
_WALK = 0.004
# The least noise of a step and of a reading, in half-ranges, so that a filter of exact signals keeps listening.
_LEAST_PROCESS_NOISE, _LEAST_SENSOR_NOISE = 1e-6, 1e-5
# An estimate stays within this many half-ranges of the middle of its limits. A reading beyond that, by more than so
# many standard deviations of its error, is taken for a fault.
_REACH, _DEVIATIONS = 3.0, 6.0
# A scaled slope beyond this is that of a singularity, such as a root at zero, and is taken as zero.
_STEEPEST = 1e6
_PLACES = 16
_MOVING = 0.1  # Of the spread of a start. By about so much its past values differ from each other.


def design_observer(
    model: UncertainPlant,
    signature: Signature,
    *,
    start: Signals | None = None,
    starts: Array | None = None,
    disturbance: Array | None = None,
    told: Collection[str] = (),
) -> Observer:
    """The observer for a law with this `signature`, whose signals are matched to the model's by name.

    Args:
        start: The box in which runs start. A state that it does not name may start anywhere within its limits.
        starts: Drawn starts (n, n_states) of the model's states, which say more than a box.
        disturbance: A bound (n_states,) on what is added to each of the model's states, besides its noise.
        told: Parameters that the user sets although the model would draw them.

    Raises:
        Error: The outputs cannot tell a state or a parameter that the law takes.
    """
    plant = model.plant
    for name in signature.states.names:
        if name not in plant.states.names:
            raise Error(f"The controller reads {name!r}, but the plant's states are {list(plant.states.names)}.")
    if set(signature.inputs.names) != set(plant.inputs.names):
        raise Error(
            f"The controller drives {list(signature.inputs.names)}, but the plant's inputs are "
            f"{list(plant.inputs.names)}. Signals are matched by name."
        )
    taken = signature.parameters.names
    estimated = [name for name in taken if name in model.drawn and name not in told]
    parameters = signature.parameters.only([name for name in taken if name not in estimated])
    parameters += plant.parameters.only([n for n in plant.parameters.names if n not in (*taken, *model.drawn)])
    box = plant.states + plant.parameters.only(estimated)
    if len(box) > MAX_ESTIMATES:
        raise Error(
            f"The observer would estimate {len(box)} states and parameters, but the limit is {MAX_ESTIMATES}. "
            "Use a smaller model."
        )

    mean_step, variance, parameter_variance = expected(model, taken)
    kalman = _Filter(model, mean_step, box, parameters, signature.inputs)
    kalman.refuse_unobservable(signature.arguments.names)
    variance = variance + (0 if disturbance is None else disturbance**2)
    noise = np.append(variance / plant.states.radius**2, np.full(len(estimated), _WALK**2))

    bounds = plant.states.limits | ({} if start is None else start.limits)
    prior = Signals(plant.states.names, *np.transpose([bounds[name] for name in plant.states.names]))
    spread = model.start_std**2 + (0 if model.start_factor is None else np.sum(model.start_factor**2, axis=1))
    first = np.append(prior.centre if starts is None else starts.mean(axis=0), [model.typical_parameters[name] for name in estimated])
    drawn = [model.drawn.index(name) for name in estimated]
    doubt, links = _starting_doubt(plant, prior)
    doubt = np.append(doubt + spread, parameter_variance[drawn])
    linked = [links.get(pair, 0.0) for pair in kalman.pairs]
    idle = plant.idle_input[[plant.inputs.index(name) for name in signature.inputs.names]]
    initial = np.concatenate([first, doubt / box.radius**2, linked, np.tile(idle, plant.delay)])
    graphs = kalman.correct(), kalman.predict(), kalman.advance(np.maximum(noise, _LEAST_PROCESS_NOISE**2))
    names = plant.states.names, tuple(estimated)
    return Observer(signature, plant.outputs, parameters, *names, plant.delay, initial, *graphs)


def _starting_doubt(plant: Plant, prior: Signals) -> tuple[Array, dict[tuple[int, int], float]]:
    """Factors of the covariance of a start in the box `prior`: `D` (n_states,) in the user's units, and entries of `U`.

    A signal and its past values are nearly one unknown, which the oldest carries. Taken as unrelated, they would be
    blamed for the first errors, and leave their limits.
    """
    doubt, links, states = prior.radius**2 / 3, dict[tuple[int, int], float](), plant.states
    for signal, count in plant.lags.items():
        ages = range(signal not in states.names, count + 1)
        *newer, oldest = chain = [states.index(Past(signal, age).name) for age in ages]
        shared = doubt[chain].min()
        doubt[newer], doubt[oldest] = _MOVING**2 * shared, shared
        links |= {(i, oldest): states.radius[oldest] / states.radius[i] for i in newer}
    return doubt, links


class _Filter:
    """The filter's steps as expressions of a belief: the estimate `z`, within the `box`, and its `factors`.

    Attributes:
        pairs: The entries of `U` that are kept. Those between parts of the plant that never meet stay zero.
    """

    def __init__(self, model: UncertainPlant, step: ca.Function, box: Signals, given: Signals, inputs: Signals) -> None:
        plant = model.plant
        self.model, self.box, self.given, self.inputs, self.n = model, box, given, inputs, len(plant.states)
        self.z, self.p, self.u = (ca.SX.sym("a", len(signals)) for signals in (box, given, inputs))
        named = dict(zip((box + given + inputs).names, ca.vertcat(self.z, self.p, self.u).elements(), strict=True))
        named = model.typical_parameters | named
        arguments = [
            ca.vertcat(ca.SX(0, 1), *map(named.get, s.names)) for s in (plant.states, plant.inputs, plant.parameters)
        ]
        self.following = ca.vertcat(step(*arguments), self.z[self.n :, :])
        self.readings = plant.sensors(arguments[0], plant.idle_input)

        uses = np.array(ca.DM(ca.jacobian_sparsity(ca.vertcat(self.following, self.readings), self.z), 1))
        uses[: len(box)] += np.eye(len(box))
        part = connected_components(uses.T @ uses)[1]
        self.pairs = [(i, j) for j in range(len(box)) for i in range(j) if part[i] == part[j]]
        self.factors = Factors(ca.densify(ca.SX.eye(len(box))), ca.SX.sym("d", len(box)))
        for pair in self.pairs:
            self.factors.u[pair] = ca.SX.sym("u")
        self.belief = self._packed(self.z, self.factors)

    def correct(self) -> expr.Graph:
        outputs, z, factors, skipped = self.model.plant.outputs, self.z, self.factors, ca.SX(0)
        y = ca.SX.sym("y", len(outputs))
        errors = np.hypot(self.model.measurement_std, self.model.sensor_offset_std) / outputs.radius
        for k, error in enumerate(np.maximum(errors, _LEAST_SENSOR_NOISE)):
            value, slope = self._linearised(self.readings[k], outputs.radius[k : k + 1], z)
            used = ca.fabs(y[k] - outputs.centre[k]) <= (_REACH + _DEVIATIONS * error) * outputs.radius[k]
            factors, gain = measured(factors, slope, error**2, used)
            z = z + self.box.radius * gain * ca.if_else(used, (y[k] - value) * (1 / outputs.radius[k]), 0)
            skipped += 1 - used
        z[self.n :, :] = _clipped(z, self.box.low, self.box.high)[self.n :, :]
        return _graph([self.belief, y], [self._packed(z, factors), skipped])

    def predict(self) -> expr.Graph:
        inside = self._inside(self.following, self.z)
        following = ca.substitute(self.following, self.z, inside) + (self.z - inside)
        return _graph([self.z, self.p, self.u], [self._within_reach(following)])

    def advance(self, noise: Array) -> expr.Graph:
        following, transition = self._linearised(self.following, self.box.radius, self.z)
        factors = advanced(self.factors, transition, noise, _REACH**2)
        return _graph([self.belief, self.p, self.u], [self._packed(self._within_reach(following), factors)])

    def refuse_unobservable(self, wanted: Collection[str]) -> None:
        box, outputs, rng = self.box, self.model.plant.outputs, np.random.default_rng(0)
        points = [signals.sample(rng, _PLACES) for signals in (box, self.given, self.inputs)]
        points[0][:, self.n :] = points[0][0, self.n :]  # A run has one value of each, which hides their products.
        slopes = [
            self._linearised(values, signals.radius, self.z)[1].T
            for values, signals in ((self.following, box), (self.readings, outputs))
        ]
        found = expr.evaluate(ca.Function("slopes", [self.z, self.p, self.u], slopes), *points)
        unknown = unobservable(*(values.reshape(_PLACES, -1, len(box)) for values in found))
        if names := [name for name, hidden in zip(box.names, unknown, strict=True) if hidden and name in wanted]:
            drawn = [name for name in names if name in self.model.drawn]
            remedy = f", or take one of {drawn} out of the controller with plant.fix({{...}})" if drawn else ""
            raise Error(
                f"The controller takes {names}, which cannot be observed from the outputs {list(outputs.names)}: "
                f"other values would give the same readings. Add a sensor to outputs={remedy}."
            )

    def _linearised(self, values: ca.SX, radius: Array, at: ca.SX) -> tuple[ca.SX, ca.SX]:
        """An expression of `z` at another estimate, and its Jacobian there in half-ranges."""
        inside, scale = self._inside(values, at), self.box.radius / radius[:, None]
        slope = ca.densify(ca.jacobian(values, self.z))
        for i, j in np.ndindex(*scale.shape):
            if not slope[i, j].is_constant():
                slope[i, j] = ca.if_else(ca.fabs(slope[i, j]) < _STEEPEST / scale[i, j], slope[i, j], 0)
        value, slope = ca.substitute([values, slope], [self.z], [inside])
        return value + slope @ (at - inside), slope * scale

    def _inside(self, values: ca.SX, at: ca.SX) -> ca.SX:
        """`at`, moved within the limits of each state in which `values` are not linear."""
        curved = ca.which_depends(ca.vec(ca.jacobian(values, self.z[: self.n])), self.z[: self.n], 1, False)
        moved, columns = ca.SX(at), np.flatnonzero(curved).tolist()
        moved[columns, :] = _clipped(at, self.box.low, self.box.high)[columns, :]
        return moved

    def _within_reach(self, z: ca.SX) -> ca.SX:
        states = self.model.plant.states
        reach = _REACH * states.radius
        return ca.vertcat(_clipped(z[: self.n], states.centre - reach, states.centre + reach), self.z[self.n :, :])

    def _packed(self, z: ca.SX, factors: Factors) -> ca.SX:
        return ca.vertcat(z, factors.d, *(factors.u[pair] for pair in self.pairs))


def _clipped(values: ca.SX, low: Array, high: Array) -> ca.SX:
    """A value that is not a number becomes `low`."""
    return ca.fmin(ca.fmax(values, low), high)


def _graph(arguments: list[ca.SX], results: list[ca.SX]) -> expr.Graph:
    return expr.to_graph(ca.Function("observer", arguments, ca.cse([ca.densify(result) for result in results])))
